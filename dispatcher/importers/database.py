"""Reads another scheduler's tables. Nothing is written, and no message shows a password."""

import re
from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, inspect, make_url, select, table, text
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
from sqlalchemy.pool import NullPool

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.masking import MASK, masked

# Each scheme that names no driver gets one that pip installs without a compiler.
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
    "oracle": "oracle+oracledb",
    "mssql": "mssql+pymssql",
}
_EXAMPLE = "postgresql://USER:PASSWORD@HOST/DATABASE"


def is_url(source: str) -> bool:
    return bool(re.match(r"\s*(jdbc:|[\w+]+://)", source, re.IGNORECASE))


class Tables:
    """The tables whose names start with a prefix, which may name a schema: `jobs.qrtz_`."""

    def __init__(self, connection: Connection, prefix: str) -> None:
        schema, _, self._prefix = prefix.lower().rpartition(".")
        inspector = inspect(connection)
        schemas = inspector.get_schema_names() if schema else []
        self._schema = next((each for each in schemas if each.lower() == schema), schema) or None
        self._connection = connection
        # Databases differ in the letter case that they give to tables and columns.
        self.names = {name.lower(): name for name in inspector.get_table_names(self._schema)}

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self.names

    def rows(self, name: str) -> list[Any]:
        """Every row, with its columns as attributes in lower case."""
        if name not in self:
            raise InvalidInput(
                f"the database has no table {short_repr(self._prefix + name)}; "
                "check the URL, and that its user may see the table"
            )
        source = table(self.names[self._prefix + name], schema=self._schema)
        result = self._connection.execute(select(text("*")).select_from(source))
        columns = [column.lower() for column in list(result.keys())]
        row: Any = namedtuple("row", columns, rename=True)  # type: ignore[misc]
        return list(map(row._make, result))


@contextmanager
def open_tables(source: str, prefix: str) -> Iterator[Tables]:
    url = _parse(source)
    options: dict[str, Any] = {}
    if url.get_backend_name() == "postgresql":
        # One snapshot keeps the tables consistent, even while their scheduler runs.
        options = {"isolation_level": "REPEATABLE READ", "postgresql_readonly": True}
        url = url.set(query={"connect_timeout": "10", **url.query})
    elif url.get_backend_name() == "sqlite":
        file = Path(url.database or "").absolute().as_uri()
        url = url.set(database=file, query={"mode": "ro", "uri": "true"})
    try:
        with create_engine(url, poolclass=NullPool).connect() as connection:
            yield Tables(connection.execution_options(**options), prefix)
    except InvalidInput:
        raise
    except ImportError:
        driver = re.sub("^psycopg$", "psycopg[binary]", url.get_driver_name())
        raise InvalidInput(f"this database needs a driver; run: pip install '{driver}'") from None
    # A driver raises the last two for an option of the URL that it doesn't know.
    except (SQLAlchemyError, TypeError, ValueError) as error:
        reason = " ".join(str(error.orig if isinstance(error, DBAPIError) else error).split())
        if url.password:
            reason = reason.replace(url.password, MASK)
        raise InvalidInput(f"cannot read the database: {masked(reason)}; check the URL") from None


def _parse(source: str) -> URL:
    # Where the URL is faulty we can't tell which part is the password, so none of it is shown.
    try:
        url = make_url(re.sub("(?i)^jdbc:", "", source.strip()))
    except (ArgumentError, ValueError):
        raise InvalidInput(f"the URL cannot be read; write it as {_EXAMPLE}") from None
    if url.get_backend_name() != "sqlite" and re.search("[@;]", f"{url.host}{url.database}"):
        raise InvalidInput(f"the URL cannot be read; write it as {_EXAMPLE}, with %40 for an @")
    scheme = url.drivername.lower()
    if scheme in ("postgres", "postgresql") and not find_spec("psycopg") and find_spec("psycopg2"):
        scheme = "postgresql+psycopg2"
    return url.set(drivername=_DRIVERS.get(scheme, scheme))
