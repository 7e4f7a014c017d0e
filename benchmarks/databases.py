"""Throwaway SQLite and PostgreSQL databases, with the plain SQL that both understand."""

import os
import secrets
import shutil
import sqlite3
import sys
from pathlib import Path

import psycopg

SQLITE, POSTGRES = "SQLite", "PostgreSQL"
# The keys are what `--store` takes.
STORES = {"sqlite": SQLITE, "postgres": POSTGRES}


def numbers(count):
    """A prefix that gives a statement the table `numbers`, with `i` from 0 to below `count`."""
    return (
        "WITH RECURSIVE numbers(i) AS (SELECT CAST(0 AS bigint) "
        f"UNION ALL SELECT i + 1 FROM numbers WHERE i + 1 < {count}) "
    )


class Database:
    _connection = None

    def execute(self, sql):
        self._connection = self._connection or self._connect()
        return self._connection.execute(sql)

    def value(self, sql):
        return self.execute(sql).fetchall()[0][0]

    def disconnect(self):
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def multiply(self, table, count, model, **changes):
        """Insert `count` copies of the row that `model` selects, with columns changed by SQL."""
        columns = [each[0] for each in self.execute(f"SELECT * FROM {table} LIMIT 0").description]
        values = ", ".join(str(changes.get(name, f'"{name}"')) for name in columns)
        self.execute(
            f"{numbers(count)} INSERT INTO {table} "
            f"SELECT {values} FROM numbers CROSS JOIN {table} WHERE {model}"
        )
        self.analyze(table)


class Sqlite(Database):
    def __init__(self, folder, template=None):
        self._path = Path(folder, f"{secrets.token_hex(6)}.db")
        self.url = self.sqlalchemy_url = f"sqlite:///{self._path}"
        if template:
            template.disconnect()
            shutil.copyfile(template._path, self._path)
            with self._path.open("rb") as copy:
                os.fsync(copy.fileno())  # Now, and not during the measurement.

    def commits(self):
        """The counter of transactions in the WAL index; another process must have it open."""
        self.disconnect()  # Closing a file drops all of this process's locks on it.
        with open(f"{self._path}-shm", "rb") as index:
            return int.from_bytes(index.read(12)[8:], sys.byteorder)

    def analyze(self, table):
        """Nothing gathers statistics for SQLite in real use, so nothing does here."""

    def drop(self):
        self.disconnect()
        for file in self._path.parent.glob(f"{self._path.name}*"):
            file.unlink()

    def _connect(self):
        connection = sqlite3.connect(self._path, timeout=30, isolation_level=None)
        connection.execute("PRAGMA cache_size = -500000")
        return connection


class Postgres(Database):
    def __init__(self, server_url, template=None):
        self._server_url = server_url
        self._name = f"benchmark_{secrets.token_hex(6)}"
        self.url = f"{server_url.rpartition('/')[0]}/{self._name}"
        self.sqlalchemy_url = self.url.replace("postgresql:", "postgresql+psycopg:")
        source = ""
        if template:
            template.disconnect()
            source = f"TEMPLATE {template._name} STRATEGY FILE_COPY"
        self._administer(f"CREATE DATABASE {self._name} {source}")

    def commits(self):
        """The server's counter of transactions that wrote."""
        return int(self.value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text"))

    def analyze(self, table):
        """Do what autovacuum would soon do, so that it doesn't during the measurement."""
        self.execute(f"VACUUM ANALYZE {table}")

    def drop(self):
        self.disconnect()
        self._administer(f"DROP DATABASE {self._name} WITH (FORCE)")

    def _administer(self, sql):
        with psycopg.connect(self._server_url, autocommit=True) as connection:
            connection.execute(sql)

    def _connect(self):
        # Our tables have a schema of their own, and the peers' do not.
        return psycopg.connect(
            self.url, autocommit=True, options="-c search_path=public,dispatcher"
        )
