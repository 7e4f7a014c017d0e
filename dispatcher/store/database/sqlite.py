"""The store on SQLite, in WAL mode with full sync. A process writes through one connection."""

import json
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import Connection, StaticPool, Table, create_engine
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from dispatcher.common.errors import InvalidInput, StoreRefused, StoreUnavailable
from dispatcher.common.forks import register_at_fork
from dispatcher.store.database.aiosqlite_connection import AiosqliteConnection
from dispatcher.store.database.callers_connection import described, kind_of
from dispatcher.store.database.sql import Bulk, BulkInsert
from dispatcher.store.database.transaction import (
    BATCH,
    STORE_ID,
    Compiled,
    Database,
    Patience,
    Rows,
    Transaction,
    schema_changed,
    split_batch,
)
from dispatcher.store.schema import VERSION_TABLE, meta

BUSY_TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.002
OLDEST_LIBRARY = (3, 35)
_MISSING = re.compile("no such (table|column)|has no column named")


class SqliteTransaction(Transaction):
    excludes_writers = True
    dialect = sqlite.dialect(paramstyle="qmark")
    _compiled_by_schema: ClassVar[dict[str | None, Any]] = {None: WeakKeyDictionary()}

    def change_each(self, statement: Bulk | BulkInsert, rows: Rows) -> int:
        # The driver's own count overlooks a statement that starts with WITH.
        before = self.cursor.connection.total_changes
        self.select_each(statement, rows)
        return int(self.cursor.connection.total_changes - before)

    def select_each(self, statement: Bulk | BulkInsert, rows: Rows) -> list[Any]:
        if not rows:
            return []
        compiled = self.compile(statement)
        shared, varying = split_batch(statement.columns, rows)
        outputs = [f'column{place} AS "{name}"' for place, name in enumerate(varying, 1)]
        outputs += [f'? AS "{name}"' for name in shared]
        one_row = f"({','.join('?' * len(varying))})"
        values, found = chain.from_iterable(zip(*varying.values(), strict=True)), []
        for count in _statement_sizes(len(rows)):
            batch = f"SELECT {', '.join(outputs)} FROM (VALUES {','.join([one_row] * count)})"
            arguments = [*shared.values(), *islice(values, count * len(varying))]
            sql = f"WITH {BATCH} AS ({batch}) {compiled.sql}"
            found += self.cursor.execute(sql, arguments + compiled.arguments({})).fetchall()
        return list(map(compiled.named, found)) if found else []

    def join_store(self, store_id: str) -> bool:
        try:
            return bool(self.scalar(STORE_ID) == store_id)
        except sqlite3.OperationalError as error:
            if _MISSING.search(str(error)):
                return False
            raise

    def lock(self, name: str) -> None:
        """A write transaction already excludes every other."""

    def has_table(self, name: str) -> bool:
        return bool(self.cursor.execute("SELECT 1 FROM pragma_table_info(?)", [name]).fetchall())

    def data_version(self) -> object:
        return self.cursor.execute("PRAGMA data_version").fetchone()

    def _read_clock(self) -> int:
        return time.time_ns() // 1000

    def _execute(self, compiled: Compiled, values: Mapping[str, Any]) -> None:
        arguments = compiled.arguments(values)
        self.cursor.execute(
            compiled.sql, [json.dumps(each) if type(each) is list else each for each in arguments]
        )

    def _insert(self, table: Table) -> Any:
        return sqlite.insert(table)


def _statement_sizes(rows: int) -> Iterator[int]:
    """Split a count of rows into powers of two, so that few distinct statements are prepared.

    The largest size stays well under SQLite's limit on variables.
    """
    while rows:
        yield (size := min(256, 1 << rows.bit_length() - 1))
        rows -= size


class _SharedConnection:
    """One connection, opened when first needed and used by one thread at a time."""

    def __init__(self, path: Path, busy_timeout_ms: int) -> None:
        self.lock = threading.Lock()
        self._busy_timeout_ms = busy_timeout_ms
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def connection(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(
                self._path,
                timeout=BUSY_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=256,
            )
            try:
                # This pragma ignores the busy timeout when two processes both create the file.
                _execute_when_free(connection, "PRAGMA journal_mode = WAL")
                # A lower setting can lose a commit on power loss, and a trigger would fire twice.
                connection.execute("PRAGMA synchronous = FULL")
                connection.execute("PRAGMA temp_store = MEMORY")
                connection.execute("PRAGMA wal_autocheckpoint = 4000")
                connection.execute("PRAGMA cache_size = -16000")
                connection.execute("PRAGMA journal_size_limit = 67108864")
                connection.execute(f"PRAGMA busy_timeout = {self._busy_timeout_ms}")
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _execute_when_free(connection: sqlite3.Connection, sql: str) -> None:
    """Run `sql`, trying again for as long as the busy timeout while the file is locked."""
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute(sql)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(POLL_SECONDS)


_connections: WeakSet[_SharedConnection] = WeakSet()
_connections_lock = threading.Lock()
_held_for_fork: list[_SharedConnection] = []


def _before_fork() -> None:
    # Close every connection, since a child that inherits one believes it has its parent's locks.
    _connections_lock.acquire()
    for shared in list(_connections):
        shared.lock.acquire()
        _held_for_fork.append(shared)
        shared.close()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _connections_lock.release()


register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class SqliteDatabase(Database):
    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < OLDEST_LIBRARY:
            raise StoreRefused(f"SQLite {sqlite3.sqlite_version} is too old; 3.35 is needed")
        self._path = path.absolute()
        self.address = str(self._path)
        # The writer polls for the lock itself. SQLite's own wait backs off to 100 ms between
        # tries, so another busy process could keep the lock from us for seconds.
        self._writer = _SharedConnection(self._path, busy_timeout_ms=0)
        self._reader = _SharedConnection(self._path, BUSY_TIMEOUT_SECONDS * 1000)
        with _connections_lock:
            _connections.update((self._writer, self._reader))

    @contextmanager
    def write(self, patience: Patience) -> Iterator[Transaction]:
        with self._using(self._writer) as writer, _immediate(writer, _execute_when_free):
            yield SqliteTransaction(writer.cursor())

    @contextmanager
    def read(self, checked: bool = True) -> Iterator[Transaction]:
        with self._using(self._reader) as connection:
            yield SqliteTransaction(connection.cursor())

    @contextmanager
    def borrow(self, connection: Any) -> Iterator[Transaction]:
        if (kind := kind_of(connection)) == "aiosqlite":
            connection = AiosqliteConnection(connection)
        elif kind != "sqlite3":
            raise InvalidInput(
                f"connection has the type {described(connection)}, but the store is SQLite; pass "
                f"one open connection to {self.address}, "
                "of sqlite3, aiosqlite, SQLAlchemy or Django"
            )
        cursor = connection.cursor()
        cursor.row_factory = None
        try:
            # This deletes nothing. It makes the driver begin a transaction with the write lock,
            # and comes first since a transaction that has read will not wait for that lock.
            cursor.execute(f"DELETE FROM {meta.name} WHERE 0")
        except sqlite3.OperationalError as error:
            if not _MISSING.search(str(error)):
                raise
        with (
            _plain_text(cursor.connection),
            nullcontext() if connection.in_transaction else _immediate(connection, _execute),
        ):
            yield SqliteTransaction(cursor)

    @contextmanager
    def for_migration(self) -> Iterator[Connection]:
        with self._using(self._writer) as raw:
            engine = create_engine("sqlite://", creator=lambda: raw, poolclass=StaticPool)
            with engine.begin() as connection:
                _execute_when_free(raw, "BEGIN IMMEDIATE")
                yield connection

    def find_store(self) -> bool:
        # Connecting would create the file.
        if not self._path.exists():
            return False
        with self.read() as tx:
            return tx.has_table(VERSION_TABLE)

    def version(self) -> str:
        return f"SQLite {sqlite3.sqlite_version}"

    def close(self) -> None:
        for shared in (self._reader, self._writer):
            with shared.lock:
                shared.close()

    @contextmanager
    def _using(self, shared: _SharedConnection) -> Iterator[sqlite3.Connection]:
        with shared.lock:
            try:
                yield shared.connection()
            except (sqlite3.DatabaseError, DBAPIError) as wrapped:
                error = getattr(wrapped, "orig", wrapped)
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code == sqlite3.SQLITE_NOTADB:
                    raise StoreRefused(
                        f"{self.address} is not a SQLite database; check --db or DISPATCHER_DB"
                    ) from None
                if _MISSING.search(str(error)):
                    raise schema_changed(self.address, str(error)) from error
                if not isinstance(error, sqlite3.OperationalError) or code == sqlite3.SQLITE_ERROR:
                    raise
                shared.close()
                raise StoreUnavailable(
                    f"cannot use the store {self.address}: {error}; check that its folder "
                    "exists, can be written to and has room, and that no other program locks it"
                ) from error


@contextmanager
def _plain_text(connection: Any) -> Iterator[None]:
    callers, connection.text_factory = connection.text_factory, str
    try:
        yield
    finally:
        connection.text_factory = callers


def _execute(connection: sqlite3.Connection, sql: str) -> None:
    connection.execute(sql)


@contextmanager
def _immediate(
    connection: sqlite3.Connection, execute: Callable[[sqlite3.Connection, str], object]
) -> Iterator[None]:
    # A deferred transaction that reads and then writes fails at once, ignoring the timeout.
    try:
        execute(connection, "BEGIN IMMEDIATE")
        yield
        execute(connection, "COMMIT")
    except BaseException:
        with suppress(sqlite3.Error):
            connection.execute("ROLLBACK")
        raise
