"""A PostgreSQL store in a schema of its own, which one test uses and then drops."""

import atexit
import os
import secrets
from contextlib import closing, suppress
from itertools import count

import psycopg
from psycopg.sql import SQL, Identifier

from dispatcher.common.errors import DispatcherError
from dispatcher.store.database.postgres import PostgresDatabase
from dispatcher.store.database.postgres_url import PostgresUrl

_TOKEN = secrets.token_hex(4)
# Names are used again once they are dropped, since statements are compiled for each name.
_in_use: set[str] = set()


class TemporaryDatabase(PostgresDatabase):
    def __init__(self, url: PostgresUrl) -> None:
        names = (f"dispatcher_test_{_TOKEN}_{os.getpid()}_{number}" for number in count())
        self._own = next(name for name in names if name not in _in_use)
        self._owner = os.getpid()
        _in_use.add(self._own)
        super().__init__(url._replace(schema=self._own))
        atexit.register(self.drop)

    def drop(self) -> None:
        """If a transaction of the test still holds a table, this is tried again at exit."""
        if os.getpid() != self._owner:
            return
        with suppress(psycopg.Error, DispatcherError), closing(self.connect()) as connection:
            connection.execute("SET lock_timeout = '100ms'")
            drop = SQL("DROP SCHEMA IF EXISTS {} CASCADE").format(Identifier(self._own))
            connection.execute(drop, prepare=False)
            atexit.unregister(self.drop)
            _in_use.discard(self._own)
