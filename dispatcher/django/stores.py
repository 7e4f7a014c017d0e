"""The store in one of Django's databases, and how calls join Django's transactions."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from asgiref.sync import sync_to_async
from django.db import connections

from dispatcher.common.errors import InvalidInput, StoreRefused
from dispatcher.django.checks import unusable_because
from dispatcher.django.connections import is_on_event_loop
from dispatcher.store.database.from_parameters import postgres_database, sqlite_database
from dispatcher.store.database.transaction import Database, Transaction
from dispatcher.store.store import Store

T = TypeVar("T")


def database_for(alias: str, schema: str | None) -> Database:
    """Return the means to open connections of our own to one of Django's databases."""
    connection = connections[alias]
    if problem := unusable_because(alias):
        raise StoreRefused(problem)
    if connection.vendor == "sqlite":
        return sqlite_database(os.fspath(connection.settings_dict["NAME"]))
    role = connection.settings_dict["OPTIONS"].get("assume_role")
    return postgres_database(connection.get_connection_params, role, schema)


class MigratedStore(Store):
    """A store that only `manage.py migrate` makes."""

    def __init__(self, db: Any, schema: str | None = None) -> None:
        super().__init__(db, schema=schema, create=False)

    def open(self) -> str:
        try:
            return super().open()
        except StoreRefused as error:
            problem, _, advice = str(error).rpartition("; ")
            if "dispatcher migrate" not in advice:
                raise
            raise StoreRefused(f"{problem}; run `manage.py migrate`") from None


class ApplicationStore(MigratedStore):
    """A store that follows Django's rules for async code."""

    async def in_thread(self, function: Callable[[], T], writes: bool = True) -> T:
        # This is the thread that has the caller's transaction, if there is one.
        return await sync_to_async(function)()

    def can_write_at_once(self) -> bool:
        return super().can_write_at_once() and not is_on_event_loop()

    @contextmanager
    def write(self, connection: object = None) -> Iterator[Transaction]:
        is_unsafe = connection is None and is_on_event_loop()
        if is_unsafe and not os.environ.get("DJANGO_ALLOW_ASYNC_UNSAFE"):
            raise InvalidInput(
                "async code cannot reach Django's transaction with a plain call; "
                "await the async form, such as aenqueue or acancel, or use sync_to_async"
            )
        with super().write(connection) as tx:
            yield tx


class JoiningStore(ApplicationStore):
    """Writes in Django's transaction when there is one, and on its own connections otherwise."""

    def __init__(self, alias: str, schema: str | None) -> None:
        super().__init__(database_for(alias, schema))
        self._alias = alias
        # Each value is a commit hook, which Django lets go of when its transaction ends.
        self._written: WeakValueDictionary[object, Callable[[], object]] = WeakValueDictionary()

    def can_write_at_once(self) -> bool:
        return super().can_write_at_once() and self._in_transaction() is None

    @contextmanager
    def write(self, connection: object = None) -> Iterator[Transaction]:
        joined = self._in_transaction() if connection is None else None
        if joined is None:
            with super().write(connection) as tx:
                yield tx
            return
        joined.validate_no_broken_transaction()
        with joined.wrap_database_errors, super().write(joined) as tx:
            yield tx
        if joined.in_atomic_block and joined not in self._written:
            self._written[joined] = hook = partial(bool)
            joined.on_commit(hook)

    @contextmanager
    def read(self, checked: bool = True) -> Iterator[Transaction]:
        """A transaction that has written to the store sees what it wrote."""
        with self.write() if self._has_written() else super().read(checked) as tx:
            yield tx

    def refuse_to_wait(self) -> None:
        if self._has_written():
            raise InvalidInput(
                "a run cannot start until this atomic() block commits, so its result would never "
                "come; wait for it after the block, or in transaction.on_commit"
            )

    def _has_written(self) -> bool:
        return bool(self._written) and self._in_transaction() in self._written

    def _in_transaction(self) -> Any:
        """Return this thread's connection if it is in a transaction, or else None."""
        if is_on_event_loop():
            return None
        connection = connections[self._alias]
        if connection.connection is None:
            return None if connection.settings_dict["AUTOCOMMIT"] else connection
        return connection if connection.in_atomic_block or not connection.autocommit else None
