"""A transaction in progress, and what each database must provide to run statements in one."""

from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar, Literal
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, SelectBase, Table, column, select, table, true
from sqlalchemy.engine import Dialect
from sqlalchemy.sql import ClauseElement

from dispatcher.common.errors import StoreRefused
from dispatcher.common.events import Event
from dispatcher.store.database.sql import PARAM_PREFIX, Bulk, BulkInsert
from dispatcher.store.schema import meta

Statement = ClauseElement | Bulk | BulkInsert
# The name under which a bulk statement finds its rows.
BATCH = "batch"

# How long to wait for a lock: as a user would, briefly for the engine, or hardly at all.
Patience = Literal["long", "short", "least"]

STORE_ID = select(meta.c.store_id)

Rows = Sequence[tuple[Any, ...]]
Floors = dict[Any, dict[tuple[Any, ...], int]]


class Compiled:
    """A statement's text, and where each of its parameters comes from."""

    def __init__(self, statement: ClauseElement, dialect: Dialect, schema: str | None) -> None:
        compiled: Any = statement.compile(
            dialect=dialect,
            schema_translate_map={None: schema} if schema else None,
            render_schema_translate=bool(schema),
            compile_kwargs={"render_postcompile": True},
        )
        fixed = compiled.params
        self.sql: str = compiled.string
        # A write that joins is planned afresh, as a plan for an empty table may read all of it.
        self.has_one_plan = isinstance(statement, SelectBase) or "SELECT" not in self.sql
        self.slots: list[tuple[str | None, Any]] = [
            (name.removeprefix(PARAM_PREFIX), None)
            if name.startswith(PARAM_PREFIX)
            else (None, fixed[name])
            for name in compiled.positiontup
        ]
        self._names = list(getattr(statement, "exported_columns", {}).keys())

    def arguments(self, values: Mapping[str, Any]) -> list[Any]:
        return [fixed if name is None else values[name] for name, fixed in self.slots]

    @cached_property
    def named(self) -> Callable[[tuple[Any, ...]], Any]:
        row: Any = namedtuple("row", self._names, rename=True)  # type: ignore[misc]
        make: Callable[[tuple[Any, ...]], Any] = row._make
        return make


class Transaction(ABC):
    """Runs statements on one cursor. `now` is the store's time, read once."""

    dialect: ClassVar[Dialect]
    # Whether a transaction that writes has the whole database to itself.
    excludes_writers: ClassVar[bool] = False
    _compiled_by_schema: ClassVar[dict[str | None, "WeakKeyDictionary[Statement, Compiled]"]]

    def __init__(self, cursor: Any, schema: str | None = None) -> None:
        self.cursor = cursor
        # Statements name each table with this schema, so that no search path affects them.
        self.schema = schema
        self._compiled = self._compiled_by_schema[schema]
        self.store_id = ""
        self._now: int | None = None
        # A caller's transaction may stay open for long, so it must lock as little as it can.
        self.is_borrowed = False
        # If so, this begins a transaction of our own beside it, unless it `excludes_writers`.
        self.begin_apart: Callable[[], AbstractContextManager[Transaction]] | None = None
        # Events to give to listeners after the commit. It is None if there are no listeners.
        self.events: list[Event] | None = None
        # These say whom the commit should wake: schedulers, and those who wait for these runs.
        self.makes_work = False
        self.finished: list[str] = []
        # Where statements start in each hot index, if anywhere but its front. See store/fronts.py.
        self.floors: Floors | None = None
        # Whose turn is next in each queue. See store/turns.py.
        self.cursors: dict[Any, dict[Any, Any]] = {}

    @property
    def now(self) -> int:
        # Python 3.11's cached_property would make every thread wait while one reads the clock.
        if self._now is None:
            self._now = self._read_clock()
        return self._now

    @now.setter
    def now(self, now: int) -> None:
        self._now = now

    def learn_time(self, now: int | None) -> None:
        """Take the time from a statement that has read it anyway, unless it is already known."""
        if self._now is None:
            self._now = now

    def join_store(self, store_id: str) -> bool:
        """Begin our part of a caller's transaction. Say whether it reaches this store."""
        # A snapshot from before the store was made sees its tables, but no row in them.
        return self.has_table(meta.name) and self.scalar(STORE_ID) in (store_id, None)

    def tuples(self, statement: ClauseElement, **values: Any) -> list[tuple[Any, ...]]:
        self._execute(self.compile(statement), values)
        found: list[tuple[Any, ...]] = self.cursor.fetchall()
        return found

    def rows(self, statement: ClauseElement, **values: Any) -> list[Any]:
        """Like `tuples`, with the columns as attributes."""
        return list(map(self.compile(statement).named, self.tuples(statement, **values)))

    def column(self, statement: ClauseElement, **values: Any) -> list[Any]:
        return [row[0] for row in self.tuples(statement, **values)]

    def scalar(self, statement: ClauseElement, **values: Any) -> Any:
        return next(iter(self.column(statement, **values)), None)

    def change(self, statement: ClauseElement, **values: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        self._execute(self.compile(statement), values)
        return int(self.cursor.rowcount)

    def compile(self, statement: Statement) -> Compiled:
        if (compiled := self._compiled.get(statement)) is None:
            compiled = Compiled(self._clause(statement), self.dialect, self.schema)
            self._compiled[statement] = compiled
        return compiled

    def _clause(self, statement: Statement) -> ClauseElement:
        if isinstance(statement, ClauseElement):
            return statement
        row = table(BATCH, *(column(name, type_) for name, type_ in statement.columns.items())).c
        if isinstance(statement, Bulk):
            return statement.build(row)
        # Without a WHERE, SQLite would read ON CONFLICT as the start of a join's condition.
        source = statement.source(row) if statement.source else select(*row).where(true())
        insert = self._insert(statement.table).from_select(source.selected_columns.keys(), source)
        if statement.merge is None:
            insert = insert.on_conflict_do_nothing()
        else:
            insert = insert.on_conflict_do_update(
                index_elements=list(statement.table.primary_key),
                set_=statement.merge(insert.excluded),
            )
        assert isinstance(insert, ClauseElement)
        return insert

    @abstractmethod
    def change_each(self, statement: Bulk | BulkInsert, rows: Rows) -> int:
        """Run a statement for each of `rows`, and return how many rows it changed in all."""

    @abstractmethod
    def select_each(self, statement: Bulk, rows: Rows) -> list[Any]: ...

    @abstractmethod
    def lock(self, name: str) -> None:
        """Wait for every other transaction that has taken this lock; hold it until the end."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def data_version(self) -> object:
        """Return a value that changes with every commit that writes, and perhaps more often."""

    @abstractmethod
    def _read_clock(self) -> int: ...

    @abstractmethod
    def _execute(self, compiled: Compiled, values: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def _insert(self, table: Table) -> Any:
        """This database's INSERT, which knows ON CONFLICT."""


def split_batch(
    names: Iterable[str], rows: Rows
) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """Split rows into the columns that hold one value throughout, and the columns that vary.

    Sending values is most of a bulk statement's cost. The first column always counts as
    varying, since it sets the number of rows.
    """
    if len(rows) == 1:
        shared = dict(zip(names, rows[0], strict=True))
        first = next(iter(shared))
        return shared, {first: [shared.pop(first)]}
    shared = {}
    varying: dict[str, Sequence[Any]] = {}
    for name, values in zip(names, zip(*rows, strict=True), strict=True):
        if varying and values[0] == values[-1] and values.count(values[0]) == len(values):
            shared[name] = values[0]
        else:
            varying[name] = values
    return shared, varying


def schema_changed(address: str, cause: str) -> StoreRefused:
    """The error for a table or column that has gone since this process opened the store."""
    return StoreRefused(
        f"the store {address} no longer has the schema that this program needs ({cause}); "
        "if it was migrated, upgrade dispatcher-mq on this machine"
    )


class Database(ABC):
    """Connections to one database. Driver errors leave as StoreUnavailable or StoreRefused."""

    address: str
    can_notify = False
    # Whether each statement costs a round trip.
    is_remote = False
    # Whether another connection's snapshot leaves dead rows in the way of our statements.
    keeps_dead_rows = False

    @abstractmethod
    def write(self, patience: Patience) -> AbstractContextManager[Transaction]:
        """Begin a transaction. A row that stays locked beyond its patience raises StoreBusy."""

    @abstractmethod
    def read(self, checked: bool = True) -> AbstractContextManager[Transaction]:
        """Run statements that take no lock, and that each see what is committed.

        With `checked`, the connection is tested first and replaced if it is dead. Polling turns
        that off to save a round trip, and then a dead connection raises StoreUnavailable.
        """

    def write_at_once(self) -> AbstractContextManager[Transaction]:
        """Run statements that each commit by themselves. Only a database that `is_remote` does.

        After StoreUnavailable, the statement may or may not have committed.
        """
        raise NotImplementedError

    @abstractmethod
    def borrow(self, connection: object) -> AbstractContextManager[Transaction]:
        """Join the transaction of a caller's driver connection, and leave it open."""

    @abstractmethod
    def for_migration(self) -> AbstractContextManager[Connection]:
        """A SQLAlchemy connection, in a transaction that no other migration can overlap.

        Plain table names lead to the store. A table that stays locked raises StoreBusy.
        """

    @abstractmethod
    def find_store(self) -> bool:
        """Look for the store's tables, creating nothing. Transactions need this done first."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def close(self) -> None:
        """Close idle connections. Using the database again opens new ones."""
