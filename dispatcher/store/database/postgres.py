"""The store on PostgreSQL, through psycopg 3. The store's time is the database's clock."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.sql import Identifier
from sqlalchemy import Connection, NullPool, QueuePool, Table, create_engine
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql import psycopg as psycopg_dialect

from dispatcher.common.errors import StoreBusy
from dispatcher.store.database.notifications import NO_TWO_PHASE, announcement, channel_of
from dispatcher.store.database.postgres_arrays import array_text
from dispatcher.store.database.postgres_connections import open_connection, translating_errors
from dispatcher.store.database.postgres_drivers import cursor_for
from dispatcher.store.database.postgres_schema import DEFAULT_SCHEMA, find_schema, make_schema
from dispatcher.store.database.postgres_url import PostgresUrl
from dispatcher.store.database.sql import POSTGRES_CLOCK, Bulk, BulkInsert
from dispatcher.store.database.transaction import (
    BATCH,
    Compiled,
    Database,
    Patience,
    Rows,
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

# This names a database without reading any table, since a missing one would abort the transaction.
_DATABASE = "concat(extract(epoch FROM pg_postmaster_start_time()), ' ', current_database())"
# The databases in which callers' connections have found a store, each with that store's id.
_reached: set[tuple[str, str]] = set()

_TYPE_NAMES = {str: "text", int: "bigint", bytes: "bytea", bool: "boolean"}

# All who want a table queue behind a migration that waits for it, so the wait is short. It has to
# outlast the deadlock timeout, which is when an autovacuum gives way.
MIGRATION_LOCK_TIMEOUT = "1500ms"
_BEGIN_MIGRATION = """SELECT set_config('search_path', %s, true),
set_config('lock_timeout', %s, true), set_config('statement_timeout', '0', true)"""
_OLDEST_HOLDER = """SELECT pid, usename, application_name,
    extract(epoch FROM now() - xact_start)::int
FROM pg_locks JOIN pg_stat_activity USING (pid) JOIN pg_class ON pg_class.oid = relation
WHERE granted AND datname = current_database() AND starts_with(relname, 'dispatcher_')
    AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = %s)
ORDER BY xact_start LIMIT 1"""


class PostgresTransaction(Transaction):
    dialect = psycopg_dialect.dialect(paramstyle="format")  # type: ignore[no-untyped-call]
    _compiled_by_schema: ClassVar[dict[str | None, Any]] = defaultdict(WeakKeyDictionary)
    # Whether statements may be prepared, so that the server reuses their plans. That is safe only
    # if the planner is held to indexes, or the statement has just one sensible plan.
    keeps_plans = False
    has_announced_work = False
    # With no COMMIT to go with, the announcement of work is made by the statement that writes.
    commits_each = False

    def join_store(self, store_id: str) -> bool:
        # One round trip does it all. A notification goes out only at the commit in any case.
        announce = f"CASE WHEN {NO_TWO_PHASE} THEN {channel_of(store_id).announce_work()} END"
        sql = f"{_CLOCK}, {_DATABASE}, {announce} IS NULL"
        self.now, database, _ = self.cursor.execute(sql, prepare=False).fetchone()
        self.has_announced_work = True
        if (database, store_id) not in _reached and super().join_store(store_id):
            _reached.add((database, store_id))
        return (database, store_id) in _reached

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
        self._value("SELECT pg_advisory_xact_lock(hashtext(%s))", f"dispatcher {name}")

    def has_table(self, name: str) -> bool:
        qualified = Identifier(self.schema or DEFAULT_SCHEMA, name).as_string()
        return bool(self._value("SELECT to_regclass(%s) IS NOT NULL", qualified))

    def data_version(self) -> object:
        return self.cursor.execute("SELECT txid_current_snapshot()::text", prepare=False).fetchone()

    def _read_clock(self) -> int:
        return int(self._value(_CLOCK))

    def _value(self, sql: str, *arguments: str) -> Any:
        # A caller's connection may go through a pooler that loses prepared statements.
        return self.cursor.execute(sql, arguments, prepare=False).fetchone()[0]

    def _execute(self, compiled: Compiled, values: Mapping[str, Any]) -> None:
        prepare = None if compiled.has_one_plan and self.keeps_plans else False
        arguments = compiled.arguments(values)
        if not self.is_borrowed:
            arguments = [array_text(each) if type(each) is list else each for each in arguments]
        self.cursor.execute(compiled.sql, arguments, prepare=prepare)

    def _execute_each(self, statement: Bulk | BulkInsert, rows: Rows) -> None:
        compiled = self.compile(statement)
        shared, varying = split_batch(statement.columns, rows)
        if len(rows) == 1:
            # Without an array it is cheaper at both ends, and there is no join to plan.
            shared, varying = dict(zip(statement.columns, rows[0], strict=True)), {}
        joins = len(rows) > 1 and getattr(statement, "joins", True)
        given = {name: value for name, value in shared.items() if value is not None}
        sql = _with_batch(statement, tuple(given), tuple(varying)) + compiled.sql
        if self.commits_each and self.makes_work:
            sql += f" RETURNING {channel_of(self.store_id).announce_work()}"
        self.cursor.execute(
            sql,
            [*given.values(), *map(list, varying.values()), *compiled.arguments({})],
            prepare=None if self.keeps_plans and not joins else False,
        )

    def _insert(self, table: Table) -> Any:
        return postgresql.insert(table)


@lru_cache(maxsize=512)
def _with_batch(
    statement: Bulk | BulkInsert, shared: tuple[str, ...], varying: tuple[str, ...]
) -> str:
    """Return the WITH clause that makes a table of the values. Any other column is NULL."""
    types = {name: _TYPE_NAMES[type_.python_type] for name, type_ in statement.columns.items()}
    outputs = [f'%b::{types[name]} AS "{name}"' for name in shared]
    outputs += [
        f'NULL::{types[name]} AS "{name}"' for name in types if name not in shared + varying
    ]
    if not varying:
        return f"WITH {BATCH} AS (SELECT {', '.join(outputs)}) "
    arrays = ", ".join(f"%b::{types[name]}[]" for name in varying)
    names = ", ".join(f'"{name}"' for name in varying)
    source = f"unnest({arrays}) AS given({names})"
    return f"WITH {BATCH} AS (SELECT {', '.join(['*', *outputs])} FROM {source}) "


class PostgresDatabase(Database):
    can_notify = True
    is_remote = True
    keeps_dead_rows = True

    def __init__(self, url: PostgresUrl) -> None:
        self.address, self._settings, self._named_schema = url
        # The schema that holds the store, once `find_store` has found it.
        self.schema = url.schema or DEFAULT_SCHEMA
        self._pid = os.getpid()
        self._pool = self._new_pool()

    @contextmanager
    def write(self, patience: Patience) -> Iterator[Transaction]:
        with self._cursor(_BEGIN[patience]) as cursor:
            tx = PostgresTransaction(cursor, self.schema)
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
    def write_at_once(self) -> Iterator[Transaction]:
        with self._cursor(None) as cursor:
            tx = PostgresTransaction(cursor, self.schema)
            tx.keeps_plans = tx.commits_each = True
            try:
                yield tx
            except psycopg.OperationalError:
                self._replace_pool()
                raise

    @contextmanager
    def read(self, checked: bool = True) -> Iterator[Transaction]:
        with self._cursor(_CLOCK if checked else None) as cursor:
            tx = PostgresTransaction(cursor, self.schema)
            tx.keeps_plans = not checked
            if checked:
                tx.now = cursor.fetchone()[0]
            yield tx

    @contextmanager
    def borrow(self, connection: object) -> Iterator[Transaction]:
        cursor = cursor_for(connection, self.address)
        tx = PostgresTransaction(cursor, self.schema)
        try:
            if cursor.commits_each:
                cursor.execute("BEGIN")
            yield tx
            if sql := announcement(tx, with_work=not tx.has_announced_work):
                cursor.execute(sql)
        except BaseException:
            if cursor.commits_each:
                with suppress(Exception):
                    cursor.execute("ROLLBACK")
            raise
        if cursor.commits_each:
            cursor.execute("COMMIT")

    @contextmanager
    def for_migration(self) -> Iterator[Connection]:
        try:
            with (
                translating_errors(self.address),
                closing(psycopg.connect(**self._settings, prepare_threshold=None)) as raw,
            ):
                engine = create_engine(
                    "postgresql+psycopg://", creator=lambda: raw, poolclass=NullPool
                )
                with engine.begin() as connection:
                    self._begin_migration(raw.cursor())
                    yield connection
        except StoreBusy as busy:
            raise self._naming_holder(busy) from None

    def connect(self) -> psycopg.Connection[Any]:
        """Open a connection outside the pool, in autocommit mode. The caller closes it."""
        with translating_errors(self.address):
            return open_connection(self._settings)

    def find_store(self) -> bool:
        with self._cursor(_CLOCK) as cursor:
            found = find_schema(cursor, self._named_schema, self.address)
        self.schema = found or self.schema
        return found is not None

    def version(self) -> str:
        with self._cursor("SHOW server_version") as cursor:
            return f"PostgreSQL {cursor.fetchone()[0].split()[0]}"

    def close(self) -> None:
        if self._pid == os.getpid():
            self._pool.dispose()

    def _begin_migration(self, cursor: Any) -> None:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        PostgresTransaction(cursor).lock("migration")
        where = (cursor, self._named_schema, self.address)
        self.schema = find_schema(*where) or make_schema(*where)
        path = Identifier(self.schema).as_string()
        cursor.execute(_BEGIN_MIGRATION, [path, MIGRATION_LOCK_TIMEOUT])

    def _naming_holder(self, busy: StoreBusy) -> StoreBusy:
        with self._cursor(_CLOCK) as cursor:
            holder = cursor.execute(_OLDEST_HOLDER, [self.schema], prepare=False).fetchone()
        if holder is None:
            return busy
        pid, role, application, seconds = holder
        # Only a privileged role sees when another role's transaction began.
        age = "" if seconds is None else f" for {seconds} s"
        return StoreBusy(
            f"PostgreSQL process {pid} (role {role!r}, application {application!r}) has had a "
            f"transaction open on the store's tables{age}"
        )

    def _new_pool(self) -> QueuePool:
        def connect() -> Any:
            return open_connection(self._settings)

        return QueuePool(connect, pool_size=6, max_overflow=4, reset_on_return=None, use_lifo=True)

    def _replace_pool(self) -> None:
        """One connection has died, so the idle ones probably have too."""
        self._pool.dispose()
        self._pool = self._new_pool()

    @contextmanager
    def _cursor(self, first: str | None) -> Iterator[Any]:
        """Yield the cursor of a pooled connection, after running the SQL `first` on it."""
        if self._pid != os.getpid():
            # This is a forked child, which must neither use nor close its parent's sockets.
            self._pid, self._pool = os.getpid(), self._new_pool()
        with translating_errors(self.address):
            try:
                pooled, cursor = self._checked_out(first)
            except _Stale:
                # The server may have restarted while the pool was idle. Nothing has been
                # written yet, so it is safe to try again with new connections.
                self._replace_pool()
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


class _Stale(psycopg.OperationalError):
    """A pooled connection was dead before we used it."""
