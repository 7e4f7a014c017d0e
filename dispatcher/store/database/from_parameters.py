"""Opens a database from the parameters that an application gives to its own driver."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL

from dispatcher.store.database.sqlite import SqliteDatabase
from dispatcher.store.database.transaction import Database

Parameters = Callable[[], Mapping[str, Any]]


def sqlite_database(name: str) -> Database:
    """`name` is a path, or a URI that begins with "file:"."""
    return SqliteDatabase(Path(unquote(urlsplit(name).path) if name.startswith("file:") else name))


def postgres_database(parameters: Parameters, role: str | None, schema: str | None) -> Database:
    """Connect with those of the `parameters` that libpq knows, and then take on `role`."""
    from psycopg.pq import Conninfo

    from dispatcher.store.database.postgres import PostgresDatabase
    from dispatcher.store.database.postgres_url import read_url

    known = {option.keyword.decode() for option in Conninfo.get_defaults()}
    url = read_url("postgresql://", schema)

    def settings() -> dict[str, Any]:
        given = {name: value for name, value in parameters().items() if name in known}
        if role:
            escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
            given["options"] = f"{given.get('options', '')} -c role={escaped}".lstrip()
        return url.settings | given

    fresh: Any = _Fresh(settings)
    return PostgresDatabase(url._replace(address=_address(fresh, schema), settings=fresh))


def _address(settings: Mapping[str, Any], schema: str | None) -> str:
    host = ":".join(str(settings[name]) for name in ("host", "port") if settings.get(name))
    query = {"service": settings.get("service"), "schema": schema}
    shown = URL.create(
        "postgresql",
        settings.get("user"),
        host="HOST",
        database=settings.get("dbname"),
        query={name: value for name, value in query.items() if value},
    )
    return shown.render_as_string().replace("HOST", host, 1)


class _Fresh(Mapping[str, Any]):
    """Settings that are read again for each connection, since a password may be a brief token."""

    def __init__(self, read: Callable[[], dict[str, Any]]) -> None:
        self._read = read
        self._values = read()

    def __iter__(self) -> Iterator[str]:
        self._values = self._read()
        return iter(self._values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __len__(self) -> int:
        return len(self._values)
