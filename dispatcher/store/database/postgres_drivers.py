"""Runs our statements on a caller's PostgreSQL connection, whichever driver it belongs to.

Each cursor here takes what we give to psycopg 3's, and returns plain tuples, whatever row
factories and adapters the caller has set.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any, Self

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from psycopg.types.array import ListBinaryDumper, ListDumper
from psycopg.types.numeric import IntLoader
from psycopg.types.string import ByteaLoader, TextLoader

from dispatcher.common.errors import InvalidInput
from dispatcher.store.database.callers_connection import AsyncDriver, described, kind_of
from dispatcher.store.database.postgres_arrays import array_text
from dispatcher.store.schema import history, runs

Arguments = Sequence[Any] | None

_PLACEHOLDER = re.compile("%[sb%]")
_WRITES = re.compile(r"\b(INSERT INTO|DELETE FROM|UPDATE \S+ SET)\b")
_READS_RUNS = re.compile(rf"\b(FROM|JOIN|UPDATE) [^(]*?({runs.name}|{history.name})")


class CallersCursor(ABC):
    # Whether the connection is in autocommit mode, with no transaction open.
    commits_each: bool
    rowcount = -1
    _rows: list[Any]

    def execute(self, sql: str, arguments: Arguments = None, prepare: object = False) -> Self:
        self._run(sql, arguments)
        return self

    def fetchall(self) -> list[Any]:
        return self._rows

    def fetchone(self) -> Any:
        return self._rows[0]

    @abstractmethod
    def _run(self, sql: str, arguments: Arguments) -> None:
        """Run a statement, and set `rowcount` and the rows."""


def cursor_for(connection: Any, address: str) -> CallersCursor:
    match kind_of(connection):
        case "psycopg":
            return _Psycopg(connection)
        case "async psycopg":
            return _AsyncPsycopg(connection)
        case "psycopg2":
            return _Psycopg2(connection)
        case "asyncpg":
            return _Asyncpg(connection)
    raise InvalidInput(
        f"connection has the type {described(connection)}, but the store is PostgreSQL; pass one "
        f"open connection to {address}, of psycopg, psycopg2, asyncpg, SQLAlchemy or Django"
    )


class _Psycopg(CallersCursor):
    """Prepares nothing, since the connection may go through a pooler that would lose it."""

    def __init__(self, connection: Any, cursor_class: Any = psycopg.Cursor) -> None:
        is_idle = connection.info.transaction_status == TransactionStatus.IDLE
        self.commits_each = connection.autocommit and is_idle
        self._is_pipelined = bool(connection.pgconn.pipeline_status)
        self._cursor = cursor_class(connection, row_factory=tuple_row)
        adapters = self._cursor.adapters
        for dumper in (ListBinaryDumper, ListDumper):
            adapters.register_dumper(list, dumper)
        for name, loader in (("text", TextLoader), ("bytea", ByteaLoader), ("int8", IntLoader)):
            adapters.register_loader(name, loader)

    def _run(self, sql: str, arguments: Arguments) -> None:
        cursor = self._cursor.execute(sql, arguments, prepare=False)
        if self._is_pipelined:
            with cursor.connection.pipeline() as pipeline:
                pipeline.sync()
        self.rowcount = cursor.rowcount
        self._rows = [] if cursor.rownumber is None else cursor.fetchall()


class _AsyncPsycopg(_Psycopg):
    def __init__(self, driver: AsyncDriver) -> None:
        super().__init__(driver.connection, psycopg.AsyncCursor)
        self._wait = driver.wait

    def _run(self, sql: str, arguments: Arguments) -> None:
        self._wait(self._arun(sql, arguments))

    async def _arun(self, sql: str, arguments: Arguments) -> None:
        cursor = await self._cursor.execute(sql, arguments, prepare=False)
        if self._is_pipelined:
            async with cursor.connection.pipeline() as pipeline:
                await pipeline.sync()
        self.rowcount = cursor.rowcount
        self._rows = [] if cursor.rownumber is None else await cursor.fetchall()


class _Psycopg2(CallersCursor):
    def __init__(self, connection: Any) -> None:
        import psycopg2
        from psycopg2 import extensions

        is_idle = connection.info.transaction_status == extensions.TRANSACTION_STATUS_IDLE
        self.commits_each = connection.autocommit and is_idle
        self._cursor = extensions.cursor(connection)
        for caster in (extensions.UNICODE, extensions.LONGINTEGER, psycopg2.BINARY):
            extensions.register_type(caster, self._cursor)

    def _run(self, sql: str, arguments: Arguments) -> None:
        if arguments is not None:
            sql = _PLACEHOLDER.sub(lambda found: found[0].replace("b", "s"), sql)
            # An application may have had psycopg2 send every list as JSON.
            arguments = [array_text(each) if type(each) is list else each for each in arguments]
        cursor = self._cursor
        cursor.execute(sql, arguments)
        self.rowcount = cursor.rowcount
        self._rows = [
            tuple(bytes(each) if type(each) is memoryview else each for each in row)
            for row in (cursor.fetchall() if cursor.description else ())
        ]


class _Asyncpg(CallersCursor):
    def __init__(self, driver: AsyncDriver) -> None:
        self._connection, self._wait = driver.connection, driver.wait
        self.commits_each = not self._connection.is_in_transaction()

    def _run(self, sql: str, arguments: Arguments) -> None:
        self._wait(self._arun(*_for_asyncpg(sql, arguments is not None), arguments or ()))

    async def _arun(
        self, sql: str, only_counts: bool, may_keep_plan: bool, arguments: Sequence[Any]
    ) -> None:
        from asyncpg import Record

        rows, status = [], ""
        if not may_keep_plan:
            statement = await self._connection.prepare(sql, name="", record_class=Record)
            rows, status = await statement.fetch(*arguments), statement.get_statusmsg()
        elif only_counts:
            status = await self._connection.execute(sql, *arguments)
        else:
            rows = await self._connection.fetch(sql, *arguments, record_class=Record)
        self._rows = list(map(tuple, rows))
        self.rowcount = int(status.rpartition(" ")[2]) if only_counts else len(rows)


@lru_cache(maxsize=512)
def _for_asyncpg(sql: str, has_arguments: bool) -> tuple[str, bool, bool]:
    """Return the text, whether it gives only a count, and whether asyncpg may keep it prepared.

    A plan that was made while there were few runs may read them all, and a burst outruns it.
    """
    numbers = count(1)
    if has_arguments:
        sql = _PLACEHOLDER.sub(lambda found: "%" if found[0] == "%%" else f"${next(numbers)}", sql)
    only_counts = bool(_WRITES.search(sql)) and "RETURNING" not in sql
    return sql, only_counts, not _READS_RUNS.search(sql)
