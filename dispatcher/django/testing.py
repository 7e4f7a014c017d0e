"""The store while Django's tests run. It is never the real one."""

from contextlib import closing
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections

from dispatcher.common.errors import StoreUnavailable
from dispatcher.django.connections import is_on_event_loop
from dispatcher.django.stores import ApplicationStore, database_for
from dispatcher.scheduler import default
from dispatcher.store.database.lent import LentDatabase, copy_sqlite_store, empty_store
from dispatcher.store.store import Store

# This is libpq's status for a transaction that a failed statement has aborted.
_IN_ERROR = 3


def store_in_test_database(alias: str, schema: str | None, home: Any = None) -> Store:
    """Return a store that works on Django's own connections.

    `home` is the test's connection. Every thread uses it while it is in a transaction, since no
    other would see the test's rows.
    """

    def lend() -> object:
        is_home = home is not None and (home.in_atomic_block or is_on_event_loop())
        connection = home if is_home else connections[alias]
        status = getattr(getattr(connection.connection, "info", None), "transaction_status", None)
        if connection.needs_rollback or status == _IN_ERROR:
            raise StoreUnavailable("a failed query has broken the test's transaction")
        if not is_home or connection.connection is None:
            # Django refuses here if the test may not use the database.
            connection.cursor().close()
        return connection.connection

    return ApplicationStore(LentDatabase(database_for(alias, schema), lend))


def empty_store_for_test(alias: str, schema: str | None) -> Store | None:
    """Return None if the test may not use the database, or another kit is using the store."""
    if default.capturing is not None:
        return None
    connection = connections[alias]
    try:
        connection.cursor().close()
    except (AssertionError, RuntimeError, SynchronousOnlyOperation):
        # The first is how Django refuses, and the second how pytest-django does.
        return None
    store = store_in_test_database(alias, schema, connection)
    # A test that commits leaves its runs behind, since `flush` does not touch the store.
    with store.work() as tx:
        empty_store(tx)
    return store


def create_in_sqlite(alias: str) -> None:
    """Our own connection can't reach a database in memory, and would switch a file to WAL mode.

    Django would then miss the latest writes when it copies the file for parallel tests.
    """
    connections[alias].ensure_connection()
    with closing(Store("memory")) as new:
        copy_sqlite_store(new.database, connections[alias].connection)
