"""Makes a caller's aiosqlite connection look like sqlite3's, as far as we use one."""

from collections.abc import Sequence
from typing import Any, Self

from dispatcher.store.database.callers_connection import AsyncDriver


class AiosqliteConnection:
    """This is its own cursor."""

    row_factory = None

    def __init__(self, driver: AsyncDriver) -> None:
        self._connection, self._wait = driver.connection, driver.wait
        self._rows: list[Any] = []
        self.rowcount = -1

    @property
    def connection(self) -> Any:
        return self._connection

    @property
    def in_transaction(self) -> bool:
        return bool(self._connection.in_transaction)

    def cursor(self) -> Self:
        return self

    def execute(self, sql: str, arguments: Sequence[Any] = ()) -> Self:
        self._wait(self._execute(sql, arguments))
        return self

    def fetchall(self) -> list[Any]:
        return self._rows

    async def _execute(self, sql: str, arguments: Sequence[Any]) -> None:
        cursor = await self._connection.execute(sql, arguments)
        cursor.row_factory = None
        self._rows = await cursor.fetchall() if cursor.description else []
        self.rowcount = cursor.rowcount
