"""The store: finds the database, checks its schema, and hands out transactions."""

import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Column, MetaData, Table, make_url, select
from sqlalchemy.exc import ArgumentError

from dispatcher.common.clock import Clock
from dispatcher.common.errors import InvalidInput, StoreRefused, a_type, short_repr
from dispatcher.common.events import Event
from dispatcher.common.times import to_micros
from dispatcher.store.database.callers_connection import driver_connection
from dispatcher.store.database.sqlite import SqliteDatabase
from dispatcher.store.database.transaction import STORE_ID, Database, Floors, Patience, Transaction
from dispatcher.store.schema import SCHEMA_VERSION, VERSION_TABLE, meta
from dispatcher.store.threads import Threads
from dispatcher.store.wakeups import Wakeups

T = TypeVar("T")

_VERSION = select(Table(VERSION_TABLE, MetaData(), Column("version_num")))
_OLDEST_SCHEMA = select(meta.c.oldest_schema)
_URL_FORMS = 'use "postgresql://user:password@host/name", "sqlite:///file.db", a path or "memory"'


class Store:
    def __init__(
        self,
        url: str | os.PathLike[str] | Database,
        *,
        schema: str | None = None,
        create: bool = True,
        clock: Clock | None = None,
    ) -> None:
        if not isinstance(url, str | os.PathLike | Database):
            raise InvalidInput(f"db is {a_type(url)}; {_URL_FORMS}")
        self.database = url if isinstance(url, Database) else _open_database(os.fspath(url), schema)
        self.clock = clock
        self.wakeups = Wakeups(self.database)
        self.floors: Floors | None = None
        self._cursors: dict[Any, dict[Any, Any]] = {}
        # This is called after each commit, with the transaction's events.
        self.on_events: Callable[[list[Event]], None] | None = None
        self._create = create
        # Writers may wait for a caller's locks, and that caller must still be able to read.
        self._writers, self._readers = Threads(most=6), Threads(most=2)
        if create and isinstance(self.database, SqliteDatabase):
            # Create the tables now. The first use may be inside a caller's transaction, which
            # locks the file.
            self.open()

    @property
    def monotonic(self) -> Callable[[], float]:
        """What measures intervals, by the store's own clock if it has one."""
        return time.monotonic if self.clock is None else self.clock.monotonic

    @cached_property
    def id(self) -> str:
        """The store's random id. Asking for it opens the store, or creates it if allowed."""
        if not self.exists():
            if not self._create:
                raise StoreRefused(
                    f"there is no store at {self.database.address}; check --db or DISPATCHER_DB, "
                    "or create one with `dispatcher apply` or `dispatcher migrate`"
                )
            # Alembic is slow to import, and seldom needed.
            from dispatcher.store import migrations

            migrations.create(self.database)
        if (found := self.schema_version()) < SCHEMA_VERSION:
            raise StoreRefused(
                f"the store {self.database.address} has schema version {found}, and this release "
                f"needs {SCHEMA_VERSION}; back it up and run `dispatcher migrate`"
            )
        with self.database.read() as tx:
            if tx.scalar(_OLDEST_SCHEMA) is None:
                raise StoreRefused(
                    f"the store {self.database.address} is partly migrated; "
                    "let `dispatcher migrate` finish, or run it again"
                )
            return str(tx.scalar(STORE_ID))

    def open(self) -> str:
        return self.id

    def exists(self) -> bool:
        return self.database.find_store()

    def schema_version(self) -> int:
        """The version of a store that exists. A later one is refused unless it has only added."""
        with self.database.read() as tx:
            found = int(tx.scalar(_VERSION))
            if found > SCHEMA_VERSION and (tx.scalar(_OLDEST_SCHEMA) or found) > SCHEMA_VERSION:
                raise StoreRefused(
                    f"the store {self.database.address} has schema version {found}, which is too "
                    f"new for this release (version {SCHEMA_VERSION}); "
                    "upgrade dispatcher-mq on this machine"
                )
        return found

    def migrate(self, say: Callable[[str], None] = lambda _: None) -> tuple[int | None, int]:
        """Create or upgrade the schema, and return its versions before and after.

        `say` is called with each line of progress.
        """
        from dispatcher.store import migrations

        before = self.schema_version() if self.exists() else None
        if before is None:
            migrations.create(self.database)
        else:
            migrations.upgrade(self.database, say)
        return before, self.schema_version()

    @contextmanager
    def write(self, connection: object = None) -> Iterator[Transaction]:
        """Begin a transaction or, given the caller's connection, join the one that it is in."""
        if connection is None:
            with self._write_alone() as tx:
                yield tx
            return
        connection, store_id = driver_connection(connection), self.open()
        with self.database.borrow(connection) as tx:
            tx.is_borrowed = tx.makes_work = True
            if not tx.join_store(store_id):
                raise InvalidInput(
                    f"connection does not reach the store {self.database.address}; "
                    "keep the store in the same database as the caller's tables"
                )
            tx.begin_apart = None if tx.excludes_writers else self._write_alone
            yield self._timed(tx)

    @contextmanager
    def _write_alone(self) -> Iterator[Transaction]:
        with self.work("long") as tx:
            tx.makes_work = True
            yield tx

    def can_write_at_once(self) -> bool:
        """This is false if `write` would do anything else than begin a transaction of our own."""
        return self.database.is_remote

    @contextmanager
    def write_at_once(self) -> Iterator[Transaction]:
        """Make work with one statement, which commits by itself. See `Database.write_at_once`."""
        with self.database.write_at_once() as tx:
            tx.makes_work = not self.wakeups.is_served_here
            yield self._timed(tx)

    @contextmanager
    def work(self, patience: Patience = "short") -> Iterator[Transaction]:
        """Begin a transaction for the engine, which raises StoreBusy rather than wait for a row."""
        self.open()
        on_events = self.on_events
        with self.database.write(patience) as tx:
            tx.events = None if on_events is None else []
            yield self._timed(tx)
            tx.makes_work &= not self.wakeups.is_served_here
        self.wakeups.runs_finished(tx.finished)
        if on_events is not None and tx.events:
            on_events(tx.events)

    @contextmanager
    def read(self, checked: bool = True) -> Iterator[Transaction]:
        self.open()
        with self.database.read(checked) as tx:
            yield self._timed(tx)

    async def in_thread(self, function: Callable[[], T], writes: bool = True) -> T:
        """Await a blocking call that uses the store's own connections."""
        return await (self._writers if writes else self._readers).call(function)

    def close(self) -> None:
        self.wakeups.close()
        self.database.close()

    def _timed(self, tx: Transaction) -> Transaction:
        tx.store_id, tx.floors, tx.cursors = self.id, self.floors, self._cursors
        if self.clock is not None:
            tx.now = to_micros(self.clock.now())
        return tx


def _open_database(text: str, schema: str | None) -> Database:
    text = text.strip()
    # None of these messages shows the text: a mistyped URL may hold a password anywhere.
    try:
        if re.match(r"postgres(ql)?(\+\w+)?://", text, re.IGNORECASE):
            return _postgres_database(text, schema)
        database = _sqlite_database(text)
    except InvalidInput:
        raise
    except (ArgumentError, ValueError):
        raise InvalidInput(f"db is not a valid URL; {_URL_FORMS}") from None
    if schema is not None:
        raise InvalidInput(f"schema is {short_repr(schema)}, but SQLite has none; leave it out")
    return database


def _postgres_database(text: str, schema: str | None) -> Database:
    # The rest of such a password is read as the host, which messages show.
    if text.count("@") > 1:
        raise InvalidInput("db has more than one '@'; write each but the last as %40")
    try:
        from dispatcher.store.database.postgres import PostgresDatabase
        from dispatcher.store.database.postgres_url import read_url
    except ImportError:
        raise StoreRefused(
            "PostgreSQL needs psycopg; install Dispatcher with its `postgres` extra"
        ) from None
    return PostgresDatabase(read_url(text, schema))


def _sqlite_database(text: str) -> Database:
    if text == "memory":
        return _temporary_database()
    if not re.search(r"://|@|\b(password|host|dbname)\s*=|^(postgres|sqlite)\w*:|^:memory:", text):
        return SqliteDatabase(Path(os.path.expanduser(text)))
    url = make_url(text)
    if (scheme := url.get_backend_name().lower()) != "sqlite":
        raise InvalidInput(f"db has the unsupported scheme {short_repr(scheme)}; {_URL_FORMS}")
    if url.host or url.database in (None, "", ":memory:"):
        raise InvalidInput(f"db names no SQLite file; {_URL_FORMS}")
    return SqliteDatabase(Path(os.path.expanduser(str(url.database))))


def _temporary_database() -> Database:
    # This uses a file, since an in-memory database has no WAL and belongs to one connection.
    folder = tempfile.mkdtemp(prefix="dispatcher-")
    database = SqliteDatabase(Path(folder, "dispatcher.db"))
    owner = os.getpid()

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    weakref.finalize(database, remove)
    return database
