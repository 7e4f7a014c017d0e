"""Opens PostgreSQL connections, and puts the driver's errors into our words."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import ExecStatus
from sqlalchemy.exc import TimeoutError as PoolTimeout

from dispatcher.common.errors import InvalidInput, StoreBusy, StoreRefused, StoreUnavailable
from dispatcher.store.database.postgres_watchdog import TimedCursor, start_watchdog, watching
from dispatcher.store.database.transaction import schema_changed

_MISCONFIGURED = ("authentication failed", "does not exist", "pg_hba.conf", "no password supplied")
_OUT_OF_SERVICE = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    errors.IdleInTransactionSessionTimeout,
    errors.ReadOnlySqlTransaction,
    errors.InsufficientPrivilege,
    PoolTimeout,
)


def open_connection(settings: Mapping[str, Any]) -> psycopg.Connection[Any]:
    """Connect in autocommit mode. Statements are prepared only if that is known to work."""
    start_watchdog()
    connection = psycopg.connect(**settings, autocommit=True, cursor_factory=TimedCursor)
    try:
        if _is_through_pooler(connection) and not _pooler_keeps_statements(connection):
            connection.prepare_threshold = None
    except BaseException:
        connection.close()
        raise
    return connection


def _is_through_pooler(connection: psycopg.Connection[Any]) -> bool:
    # A pooler makes up the process id that it gives at login, as it has no one server process.
    [(pid,)] = connection.execute("SELECT pg_backend_pid()").fetchall()
    return bool(pid != connection.info.backend_pid)


def _pooler_keeps_statements(connection: psycopg.Connection[Any]) -> bool:
    """A pooler that takes prepared statements from one session to the next renames them."""
    # It can't follow a DEALLOCATE, which is how an older libpq has to drop a statement.
    if not psycopg.capabilities.has_send_close_prepared():
        return False
    name = f"dispatcher_{secrets.token_hex(8)}"
    with connection.transaction():
        with watching(connection):
            prepared = connection.pgconn.prepare(name.encode(), b"SELECT 1")
        if prepared.status != ExecStatus.COMMAND_OK:
            return False
        if connection.execute(
            "SELECT FROM pg_prepared_statements WHERE name = %s", [name]
        ).rowcount:
            connection.execute(f"DEALLOCATE {name}")
            return False
    return True


@contextmanager
def translating_errors(address: str) -> Iterator[None]:
    """Turn the driver's errors into ours, with a message that says what to do."""
    try:
        yield
    except Exception as wrapped:
        error = getattr(wrapped, "orig", wrapped)
        cause = " ".join(str(error).partition("\n")[0].rpartition("failed: ")[2].split())
        if "invalid connection option" in cause:
            raise StoreRefused(f"{address}: {cause}; remove it from the URL") from None
        if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
            raise StoreBusy(
                f"another transaction on {address} is in the way ({cause}); try again"
            ) from error
        if isinstance(error, errors.UndefinedTable | errors.UndefinedColumn):
            raise schema_changed(address, cause) from error
        if isinstance(error, errors.UntranslatableCharacter):
            raise InvalidInput(
                f"the database {address} cannot hold this text ({cause}); "
                "move the store to a database with the encoding UTF8"
            ) from None
        if isinstance(error, errors.ProgramLimitExceeded) or not isinstance(error, _OUT_OF_SERVICE):
            raise
        if any(sign in cause for sign in _MISCONFIGURED):
            raise StoreRefused(
                f"{address} refused us ({cause}); check the user, password and database"
            ) from None
        # This is not a refusal, since a failover passes through it.
        if isinstance(error, errors.ReadOnlySqlTransaction) or "is read-only" in str(error):
            raise StoreUnavailable(
                f"the store {address} is a standby, or is read-only; "
                "give the primary's address, or list every host as in host1:5432,host2:5432"
            ) from error
        raise StoreUnavailable(
            f"cannot use the store {address} ({cause}); "
            "check the address, and that PostgreSQL is up and accepts our writes"
        ) from error
