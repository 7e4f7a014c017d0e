"""Chooses the store and the scheduler from Django's settings.

The store's code is slow to import, so that waits until a store is needed.
"""

import os
import sys
from asyncio import AbstractEventLoop
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from asgiref.sync import SyncToAsync, async_to_sync, sync_to_async
from django.core import mail
from django.db import connections

from dispatcher.common.errors import InvalidInput, StoreRefused
from dispatcher.django.discovery import import_handlers
from dispatcher.django.settings import Settings, read_settings

if TYPE_CHECKING:
    from dispatcher.scheduler import Scheduler
    from dispatcher.store.store import Store


def is_testing() -> bool:
    # Django's test environment makes the outbox, but so does one of its email backends.
    has_runner = "django.test.runner" in sys.modules or "pytest" in sys.modules
    return "pytest_django" in sys.modules or (has_runner and hasattr(mail, "outbox"))


class Integration:
    """Django's side of `dispatcher.handlers.framework.Framework`."""

    def __init__(self) -> None:
        self._real_names = {alias: each["NAME"] for alias, each in connections.settings.items()}
        self._schedulers: dict[object, Scheduler] = {}

    @cached_property
    def settings(self) -> Settings:
        return read_settings()

    def forget_settings(self) -> None:
        vars(self).pop("settings", None)

    def import_handlers(self) -> None:
        import_handlers(self.settings.modules)

    def scheduler(self) -> "Scheduler":
        key = (self.settings, is_testing(), self._database_name())
        # No lock is needed: the loser of a race has opened nothing.
        return self._schedulers.get(key) or self._schedulers.setdefault(key, self._new_scheduler())

    def open_store(self) -> "Store":
        from dispatcher.django import stores, testing
        from dispatcher.store.store import Store

        alias, schema = self.settings.database, self.settings.schema
        if not is_testing():
            if alias is None:
                return stores.MigratedStore(self.settings.db, schema)
            return stores.MigratedStore(stores.database_for(alias, schema))
        if alias is None:
            return Store("memory")
        if not self._has_test_database():
            raise InvalidInput(
                f"this test has no test database for {alias!r}, and may not use the real store; "
                "use a TestCase, the django_db mark or the test kit"
            )
        return testing.store_in_test_database(alias, schema)

    def store_for_test(self) -> "Store | None":
        from dispatcher.django.testing import empty_store_for_test

        if (alias := self.settings.database) is None or not self._has_test_database():
            return None
        return empty_store_for_test(alias, self.settings.schema)

    def run_in_test(self, coroutine: Coroutine[Any, Any, Any], loop: AbstractEventLoop) -> Any:
        async def run() -> Any:
            return await coroutine

        # asgiref would otherwise make a loop for each run, and a lifespan's clients need theirs.
        noted = vars(SyncToAsync.threadlocal)
        before = noted.copy()
        noted.update(main_event_loop=loop, main_event_loop_pid=os.getpid())
        try:
            return async_to_sync(run)()
        finally:
            noted.clear()
            noted.update(before)

    async def call_in_test(self, function: Callable[[], Any]) -> Any:
        return await sync_to_async(function)()

    def migrate(self, alias: str, say: Callable[[str], None]) -> None:
        """Make or upgrade the store, as part of migrating the database `alias`."""
        if alias != (self.settings.database or "default"):
            return
        from dispatcher.django import stores, testing

        if (is_test := is_testing()) and not self._has_test_database():
            return
        with closing(self.open_store()) as store:
            with suppress(StoreRefused):
                store.open()
                return
            if is_test and connections[alias].vendor == "sqlite" and not store.exists():
                testing.create_in_sqlite(alias)
                return
            own = stores.database_for(alias, self.settings.schema) if is_test else store.database
        with closing(stores.MigratedStore(own)) as store:
            before, after = store.migrate(say)
            done = "Created" if before is None else "Upgraded"
            say(f"{done} Dispatcher's store in {store.database.address} (schema {after}).")

    def _new_scheduler(self) -> "Scheduler":
        from dispatcher.django.stores import JoiningStore
        from dispatcher.scheduler import Scheduler

        given = self.settings
        if given.database is None or is_testing():
            store = self.open_store()
        else:
            store = JoiningStore(given.database, given.schema)
        made = Scheduler(
            store,
            given.broker,
            namespace=given.namespace,
            retention=given.retention,
            failed_retention=given.failed_retention,
        )
        if isinstance(store, JoiningStore):
            check, refuse = made.runtime.before_poll, store.refuse_to_wait
            made.runtime.before_poll = lambda: (check(), refuse())
        return made

    def _database_name(self) -> object:
        alias = self.settings.database
        return alias and connections.settings[alias]["NAME"]

    def _has_test_database(self) -> bool:
        """Django changes a database's name when it makes one for tests."""
        alias = self.settings.database
        return bool(alias and is_testing() and self._database_name() != self._real_names[alias])


class _CurrentScheduler:
    """Stands for the scheduler that enqueues go to now, so a module may import it at any time."""

    def __getattr__(self, name: str) -> Any:
        # Tools such as test runners and the autoreloader probe every object in a module.
        if name.startswith("_"):
            raise AttributeError(name)
        from dispatcher.scheduler.default import scheduler_for

        return getattr(scheduler_for(), name)


integration = Integration()
scheduler = cast("Scheduler", _CurrentScheduler())
