"""The store on PostgreSQL, through psycopg 3. The store's time is the database's clock."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from sqlalchemy import URL, Connection, NullPool, QueuePool, Table, create_engine
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql import psycopg as psycopg_dialect
from sqlalchemy.exc import TimeoutError as PoolTimeout

from dispatcher.common.errors import InvalidInput, StoreBusy, StoreRefused, StoreUnavailable
from dispatcher.store.database.notifications import announcement
from dispatcher.store.database.postgres_watchdog import TimedCursor, start_watchdog
from dispatcher.store.database.sql import POSTGRES_CLOCK, Bulk, BulkInsert
from dispatcher.store.database.transaction import (
    BATCH,
    Compiled,
    Database,
    Patience,
    Rows,
    Statement,
    Transaction,
    split_batch,
)

_CLOCK = f"SELECT {POSTGRES_CLOCK}"


def _begin(idle_timeout: str, lock_timeout: str) -> str:
    # This begins a transaction and reads the clock in one round trip. It also holds the planner
    # to indexes, since in a burst the tables grow faster than its statistics are updated.
    return f"""BEGIN ISOLATION LEVEL READ COMMITTED; {_CLOCK},
    set_config('idle_in_transaction_session_timeout', '{idle_timeout}', true),
    set_config('lock_timeout', '{lock_timeout}', true),
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
    set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
    set_config('plan_cache_mode', 'force_generic_plan', true)"""


_BEGIN = {
    # Applying a large file pauses between statements, while it checks the schedules.
    "long": _begin(idle_timeout="5min", lock_timeout="50s"),
    # If a scheduler freezes, the server frees its rows after ten seconds. The engine stops waiting
    # well before the deadlock timeout, so that a deadlock never aborts a caller's transaction.
    "short": _begin(idle_timeout="10s", lock_timeout="300ms"),
    "least": _begin(idle_timeout="10s", lock_timeout="50ms"),
}

_TYPE_NAMES = {str: "text", int: "bigint", bytes: "bytea", bool: "boolean"}
_MISCONFIGURED = ("authentication failed", "does not exist", "pg_hba.conf", "no password supplied")
_OUT_OF_SERVICE = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.InsufficientPrivilege,
    PoolTimeout,
)


class PostgresTransaction(Transaction):
    dialect = psycopg_dialect.dialect(paramstyle="format")  # type: ignore[no-untyped-call]
    _compiled: ClassVar["WeakKeyDictionary[Statement, Compiled]"] = WeakKeyDictionary()
    # Whether statements may be prepared, so that the server reuses their plans. That is safe only
    # if the planner is held to indexes, or the statement has just one sensible plan.
    keeps_plans = False

    def change_each(self, statement: Bulk | BulkInsert, rows: Rows) -> int:
        if not rows:
            return 0
        self._execute_each(statement, rows)
        return int(self.cursor.rowcount)

    def select_each(self, statement: Bulk, rows: Rows) -> list[Any]:
        if not rows:
            return []
        self._execute_each(statement, rows)
        return list(map(self.compile(statement).named, self.cursor.fetchall()))

    def lock(self, name: str) -> None:
        self.cursor.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"dispatcher {name}"])

    def has_table(self, name: str) -> bool:
        return self.cursor.execute("SELECT to_regclass(%s)", [name]).fetchone()[0] is not None

    def data_version(self) -> object:
        return self.cursor.execute("SELECT txid_current_snapshot()::text", prepare=False).fetchone()

    def _read_clock(self) -> int:
        return int(self.cursor.execute(_CLOCK).fetchone()[0])

    def _execute(self, compiled: Compiled, values: Mapping[str, Any]) -> None:
        # Writes are planned afresh: a plan made for an empty table may join by reading all of it.
        prepare = None if compiled.is_select and self.keeps_plans else False
        self.cursor.execute(compiled.sql, compiled.arguments(values), prepare=prepare)

    def _execute_each(self, statement: Bulk | BulkInsert, rows: Rows) -> None:
        compiled, columns = self.compile(statement), statement.columns
        shared, varying = split_batch(columns, rows)
        types = {name: _TYPE_NAMES[type_.python_type] for name, type_ in columns.items()}
        outputs = ", ".join(["*", *(f'%b::{types[name]} AS "{name}"' for name in shared)])
        arrays = ", ".join(f"%b::{types[name]}[]" for name in varying)
        names = ", ".join(f'"{name}"' for name in varying)
        self.cursor.execute(
            f"WITH {BATCH} AS (SELECT {outputs} FROM unnest({arrays}) AS given({names})) "
            + compiled.sql,
            [*shared.values(), *map(list, varying.values()), *compiled.arguments({})],
            prepare=None if self.keeps_plans and not getattr(statement, "joins", True) else False,
        )

    def _insert(self, table: Table) -> Any:
        return postgresql.insert(table)


class PostgresDatabase(Database):
    can_notify = True

    def __init__(self, url: URL) -> None:
        self.address = url.set(drivername="postgresql", query={}).render_as_string()
        _, given = PostgresTransaction.dialect.create_connect_args(url)  # type: ignore[no-untyped-call]
        self._settings = {"connect_timeout": 5, "application_name": "dispatcher", **given}
        self._pid = os.getpid()
        self._pool = self._new_pool()

    @contextmanager
    def write(self, patience: Patience) -> Iterator[Transaction]:
        with self._cursor(_BEGIN[patience]) as cursor:
            tx = PostgresTransaction(cursor)
            tx.keeps_plans = True
            cursor.nextset()
            tx.now = cursor.fetchone()[0]
            try:
                yield tx
            except BaseException:
                with suppress(psycopg.Error):
                    cursor.execute("ROLLBACK", prepare=False)
                raise
            cursor.execute(f"{announcement(tx)}COMMIT", prepare=False)

    @contextmanager
    def read(self, checked: bool = True) -> Iterator[Transaction]:
        with self._cursor(_CLOCK if checked else None) as cursor:
            tx = PostgresTransaction(cursor)
            tx.keeps_plans = not checked
            if checked:
                tx.now = cursor.fetchone()[0]
            yield tx

    @contextmanager
    def borrow(self, connection: object) -> Iterator[Transaction]:
        if not isinstance(connection, psycopg.Connection):
            raise InvalidInput(
                f"connection is a {type(connection).__module__}.{type(connection).__name__}, "
                f"but the store is PostgreSQL; pass a psycopg 3 connection to {self.address}"
            )
        idle = connection.info.transaction_status == TransactionStatus.IDLE
        with (
            connection.transaction() if connection.autocommit and idle else nullcontext(),
            psycopg.Cursor(connection, row_factory=tuple_row) as cursor,
        ):
            yield (tx := PostgresTransaction(cursor))
            if sql := announcement(tx):
                cursor.execute(sql, prepare=False)

    @contextmanager
    def for_migration(self) -> Iterator[Connection]:
        with self._translating_errors(), closing(psycopg.connect(**self._settings)) as raw:
            engine = create_engine("postgresql+psycopg://", creator=lambda: raw, poolclass=NullPool)
            with engine.begin() as connection:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                PostgresTransaction(raw.cursor()).lock("migration")
                yield connection

    def connect(self) -> psycopg.Connection[Any]:
        """Open a connection outside the pool, in autocommit mode. The caller closes it."""
        with self._translating_errors():
            return self._connect()

    def may_exist(self) -> bool:
        return True

    def version(self) -> str:
        with self._cursor("SHOW server_version") as cursor:
            return f"PostgreSQL {cursor.fetchone()[0].split()[0]}"

    def close(self) -> None:
        if self._pid == os.getpid():
            self._pool.dispose()

    def _connect(self) -> psycopg.Connection[Any]:
        start_watchdog()
        return psycopg.connect(**self._settings, autocommit=True, cursor_factory=TimedCursor)

    def _new_pool(self) -> QueuePool:
        connect: Any = self._connect
        return QueuePool(connect, pool_size=6, max_overflow=4, reset_on_return=None, use_lifo=True)

    @contextmanager
    def _cursor(self, first: str | None) -> Iterator[Any]:
        """Yield the cursor of a pooled connection, after running the SQL `first` on it."""
        if self._pid != os.getpid():
            # This is a forked child, which must neither use nor close its parent's sockets.
            self._pid, self._pool = os.getpid(), self._new_pool()
        with self._translating_errors():
            try:
                pooled, cursor = self._checked_out(first)
            except _Stale:
                # The server may have restarted while the pool was idle. Nothing has been
                # written yet, so it is safe to try again with new connections.
                self._pool.dispose()
                self._pool = self._new_pool()
                pooled, cursor = self._checked_out(first)
            try:
                yield cursor
            except psycopg.errors.ReadOnlySqlTransaction:
                # After a failover this session may be on a standby. A new one may find the primary.
                pooled.invalidate()
                raise
            finally:
                status = cursor.connection.pgconn.transaction_status
                if pooled.is_valid and status != TransactionStatus.IDLE:
                    pooled.invalidate()
                pooled.close()

    def _checked_out(self, first: str | None) -> tuple[Any, Any]:
        pooled: Any = self._pool.connect()
        try:
            cursor = pooled.cursor()
            return pooled, cursor if first is None else cursor.execute(first, prepare=False)
        except BaseException as error:
            pooled.invalidate()
            if isinstance(error, psycopg.OperationalError):
                raise _Stale(str(error)) from error
            raise

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn the driver's errors into ours, with a message that says what to do."""
        try:
            yield
        except Exception as wrapped:
            error = getattr(wrapped, "orig", wrapped)
            cause = " ".join(str(error).partition("\n")[0].rpartition("failed: ")[2].split())
            if "invalid connection option" in cause:
                raise StoreRefused(f"{self.address}: {cause}; remove it from the URL") from None
            if isinstance(error, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
                raise StoreBusy(
                    f"another transaction on {self.address} is in the way ({cause}); try again"
                ) from error
            too_large = isinstance(error, psycopg.errors.ProgramLimitExceeded)
            if too_large or not isinstance(error, _OUT_OF_SERVICE):
                raise
            if any(sign in cause for sign in _MISCONFIGURED):
                raise StoreRefused(
                    f"{self.address} refused us ({cause}); check the user, password and database"
                ) from None
            raise StoreUnavailable(
                f"cannot use the store {self.address} ({cause}); "
                "check the address, and that PostgreSQL is up and accepts our writes"
            ) from error


class _Stale(psycopg.OperationalError):
    """A pooled connection was dead before we used it."""
