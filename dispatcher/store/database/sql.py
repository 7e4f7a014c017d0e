"""Building blocks for statements that are compiled once and run on a driver's own cursor.

Running on the bare cursor is what lets `connection=` take a plain psycopg or sqlite3 connection,
and it keeps the cost of a statement to the driver's.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Table,
    Text,
    bindparam,
    case,
    false,
    literal_column,
    select,
    true,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import ClauseElement
from sqlalchemy.sql.functions import FunctionElement

PARAM_PREFIX = "given_"
POSTGRES_CLOCK = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"


def param(name: str, type_: Any = BigInteger) -> ColumnElement[Any]:
    """A value that the caller gives by keyword each time the statement runs."""
    return bindparam(PARAM_PREFIX + name, None, type_=type_)


def constant(word: str) -> ColumnElement[Any]:
    """Write one of our own words into the SQL, so that a planner can match a partial index."""
    assert word.isidentifier()
    return literal_column(f"'{word}'")


def unindexed(column: ColumnElement[str]) -> ColumnElement[str]:
    """Wrap a text column so that a condition on it cannot use an index.

    Statistics go stale in a burst. A planner may then believe that an index on this column is
    empty, and prefer it to the primary key.
    """
    return column.concat(literal_column("''"))


def opaque(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Hide a condition from the planner, so that it cannot affect which index is chosen."""
    return case((condition, true()), else_=false())


def leading(column: ColumnElement[str], value: Any) -> ColumnElement[bool]:
    """`column = value`, written so that ordering by `column` picks the index that starts with it.

    With a plain "=" and a common value, PostgreSQL scans the primary key instead.
    """
    return column.in_([value, value])


def any_row(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Like EXISTS, but looked up for each outer row. For EXISTS, PostgreSQL may scan a table."""
    found: Any = literal_column("1")
    return select(found).where(*conditions).limit(1).scalar_subquery().is_not(None)


class _Among(FunctionElement[Any]):
    inherit_cache = True


class LookedUp(FunctionElement[Any]):
    """`column = value` in a join, written so that the column's index is searched for each value.

    If its statistics say that a table is empty, PostgreSQL serves a plain "=" by reading the whole
    index, and comparing each row with every value.
    """

    inherit_cache = True


@compiles(LookedUp, "sqlite")
def _looked_up_sqlite(element: LookedUp, compiler: Any, **options: Any) -> str:
    column, value = (compiler.process(each, **options) for each in element.clauses)
    return f"{column} = {value}"


@compiles(LookedUp, "postgresql")
def _looked_up_postgres(element: LookedUp, compiler: Any, **options: Any) -> str:
    column, value = (compiler.process(each, **options) for each in element.clauses)
    return f"{column} = ANY(ARRAY[{value}])"


class DatabaseClock(FunctionElement[Any]):
    """The time by PostgreSQL's clock. It is NULL on SQLite, where we read this machine's clock."""

    inherit_cache = True
    type = BigInteger()


class Greatest(FunctionElement[Any]):
    inherit_cache = True
    type = BigInteger()


class TryLock(FunctionElement[Any]):
    """Takes a named lock until the transaction ends, or is false if another transaction has it."""

    inherit_cache = True
    type = Boolean()


@compiles(TryLock, "sqlite")
def _try_lock_sqlite(element: TryLock, compiler: Any, **options: Any) -> str:
    # A write transaction already excludes every other.
    return "1"


@compiles(TryLock, "postgresql")
def _try_lock_postgres(element: TryLock, compiler: Any, **options: Any) -> str:
    return f"pg_try_advisory_xact_lock(hashtext({compiler.process(element.clauses, **options)}))"


def among(column: ColumnElement[Any], name: str) -> ColumnElement[Any]:
    """Test that `column` is in the list of strings `name`, which is sent as one parameter."""
    return _Among(column, param(name, Text))


@compiles(_Among, "sqlite")
def _among_sqlite(element: _Among, compiler: Any, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({values}))"


@compiles(_Among, "postgresql")
def _among_postgres(element: _Among, compiler: Any, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} = ANY({values.partition('::')[0]}::TEXT[])"


@compiles(DatabaseClock, "sqlite")
def _clock_sqlite(element: DatabaseClock, compiler: Any, **options: Any) -> str:
    return "NULL"


@compiles(DatabaseClock, "postgresql")
def _clock_postgres(element: DatabaseClock, compiler: Any, **options: Any) -> str:
    return POSTGRES_CLOCK


@compiles(Greatest, "sqlite")
def _greatest_sqlite(element: Greatest, compiler: Any, **options: Any) -> str:
    return f"max({compiler.process(element.clauses, **options)})"


@compiles(Greatest, "postgresql")
def _greatest_postgres(element: Greatest, compiler: Any, **options: Any) -> str:
    return f"greatest({compiler.process(element.clauses, **options)})"


@dataclass(frozen=True, eq=False)
class Bulk:
    """One statement for many rows, which are tuples in the order of `columns`.

    `build` gets the columns of a table that holds those rows.
    """

    columns: Mapping[str, Any]
    build: Callable[[Any], ClauseElement]


@dataclass(frozen=True, eq=False)
class BulkInsert:
    """Insert many rows. A row that conflicts is left out, unless `merge` says how to update."""

    table: Table
    names: tuple[str, ...]
    merge: Callable[[Any], Mapping[str, Any]] | None = None
    # Given the rows, this returns what to insert instead: a query with a WHERE, whose columns are
    # named as the table's are.
    source: Callable[[Any], Any] | None = None
    # A plan that joins must not be kept. One made for an empty table may read all of it.
    joins: bool = False

    @cached_property
    def columns(self) -> Mapping[str, Any]:
        return columns_of(self.table, *self.names)


def columns_of(table: Table, *names: str) -> dict[str, Any]:
    return {name: table.c[name].type for name in names}


def bulk_update(table: Table, *names: str) -> Bulk:
    """Set the named columns, finding each row by the first of them."""
    key, *changed = names
    return Bulk(
        columns_of(table, *names),
        lambda row: (
            table.update()
            .where(LookedUp(table.c[key], row[key]))
            .values({name: row[name] for name in changed})
        ),
    )
