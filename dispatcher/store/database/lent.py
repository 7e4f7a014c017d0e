"""A store whose every transaction is part of someone else's, so that a test can roll it back."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from sqlalchemy import Connection, delete, update

from dispatcher.store.database.sqlite import SqliteDatabase
from dispatcher.store.database.transaction import Database, Patience, Transaction
from dispatcher.store.schema import VERSION_TABLE, meta, metadata

_EMPTY = [delete(table) for table in reversed(metadata.sorted_tables) if table is not meta]
_RESET = update(meta).values(marker_at=0, pruned_before=0, database_id=None)


class LentDatabase(Database):
    """`lend` returns a driver's connection to `database`, and is asked for each transaction."""

    def __init__(self, database: Database, lend: Callable[[], object]) -> None:
        self.address = database.address
        self._database = database
        self._lend = lend
        self._lock = threading.RLock()

    @contextmanager
    def write(self, patience: Patience) -> Iterator[Transaction]:
        with self._lock, self.borrow(self._lend()) as tx:
            tx.cursor.execute("SAVEPOINT dispatcher")
            try:
                yield tx
            except BaseException:
                tx.cursor.execute("ROLLBACK TO dispatcher")
                raise
            finally:
                tx.cursor.execute("RELEASE dispatcher")

    def read(self, checked: bool = True) -> AbstractContextManager[Transaction]:
        return self.write("long")

    def borrow(self, connection: object) -> AbstractContextManager[Transaction]:
        return self._database.borrow(connection)

    def for_migration(self) -> AbstractContextManager[Connection]:
        return self._database.for_migration()

    def find_store(self) -> bool:
        with self.read() as tx:
            if isinstance(self._database, SqliteDatabase):
                # A database in memory has no file for another connection to open.
                return tx.has_table(VERSION_TABLE)
        with closing(self._database):
            return self._database.find_store()

    def version(self) -> str:
        with closing(self._database):
            return self._database.version()

    def close(self) -> None:
        self._database.close()


def empty_store(tx: Transaction) -> None:
    for statement in (*_EMPTY, _RESET):
        tx.change(statement)


def copy_sqlite_store(source: Database, target: sqlite3.Connection) -> None:
    """Add a store's tables and rows to a database, and leave its journal mode as it is."""
    with source.read() as tx:
        target.executescript("\n".join(tx.cursor.connection.iterdump()))
