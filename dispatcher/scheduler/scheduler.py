"""`Scheduler` itself: its settings, and starting and stopping it."""

import asyncio
import os
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Self
from weakref import WeakSet

from dispatcher.broker.interface import Broker
from dispatcher.common.clock import Clock
from dispatcher.common.environment import variable
from dispatcher.common.errors import InvalidInput
from dispatcher.common.events import Event, Fire
from dispatcher.common.times import Duration, Timeout, parse_duration, parse_timeout
from dispatcher.protocol.topology import Namespace
from dispatcher.runtime import Runtime
from dispatcher.runtime.listeners import Listener, checked_callback
from dispatcher.scheduler.admin import Admin
from dispatcher.scheduler.awaiting import awaitable, to_the_end, unlimited
from dispatcher.store.store import Store

if TYPE_CHECKING:
    from dispatcher.diagnosis import Finding

# The schedulers that this process is running.
started: "WeakSet[Scheduler]" = WeakSet()


class Scheduler(Admin):
    """Defines jobs and triggers in a store, enqueues runs and, once started, fires them.

    Defining and enqueueing need only `db`. Leaving a `with` or `async with` block shuts it down.
    """

    def __init__(
        self,
        db: str | os.PathLike[str] | Store | None = None,
        broker: str | Broker | None = None,
        *,
        namespace: str | None = None,
        retention: Duration | None = None,
        failed_retention: Duration | None = None,
        concurrency: int | None = None,
        schema: str | None = None,
        create: bool = True,
        clock: Clock | None = None,
    ) -> None:
        if not (db := db or variable("DISPATCHER_DB")):
            raise InvalidInput(
                "no store is set; give db= or DISPATCHER_DB a postgresql:// URL, "
                'the path of a SQLite file, or "memory" for a throwaway one'
            )
        keep = _retention(retention, "retention") or timedelta(days=30)
        keep_failed = _retention(failed_retention, "failed_retention")
        store = db if isinstance(db, Store) else Store(db, schema=schema, create=create)
        store.clock = clock
        broker = broker or variable("DISPATCHER_BROKER")
        runtime = Runtime(
            store, broker, Namespace.configured(namespace), keep, keep_failed, concurrency
        )
        super().__init__(store, runtime)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    async def __aenter__(self) -> Self:
        self.runtime.lend_loop()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.ashutdown()

    def start(self) -> None:
        """Begin firing, on background threads. Any number of schedulers may share a store."""
        started.add(self)
        try:
            self.runtime.start()
        except BaseException:
            started.discard(self)
            raise

    def standby(self) -> None:
        """Stop firing and publishing until the next `start`. Results are still collected."""
        self.runtime.standby()

    def shutdown(self, wait: bool = True) -> None:
        """Stop, and close all connections. With `wait`, an embedded worker finishes its jobs."""
        self.runtime.shutdown(wait)
        started.discard(self)
        self.store.close()

    async def astart(self) -> None:
        """Like `start`, without blocking the event loop. Embedded async handlers run on it."""
        self.runtime.lend_loop()
        # A start that went on after a cancel could come after the shutdown that follows.
        await to_the_end(self.start)

    async def astandby(self) -> None:
        """Like `standby`, without blocking the event loop."""
        await to_the_end(self.standby)

    async def ashutdown(self, wait: bool = True) -> None:
        """Like `shutdown`, without blocking the event loop. It goes on if it is cancelled."""
        await asyncio.shield(unlimited.call(lambda: self.shutdown(wait)))

    aadd_job = awaitable(Admin.add_job)
    aadd_trigger = awaitable(Admin.add_trigger)
    aadd_calendar = awaitable(Admin.add_calendar)
    aadd_limit = awaitable(Admin.add_limit)
    aadd_feed = awaitable(Admin.add_feed)
    aschedule = awaitable(Admin.schedule)
    aapply = awaitable(Admin.apply)
    aremove_job = awaitable(Admin.remove_job)
    aremove_trigger = awaitable(Admin.remove_trigger)
    aremove_calendar = awaitable(Admin.remove_calendar)
    aremove_limit = awaitable(Admin.remove_limit)
    aremove_feed = awaitable(Admin.remove_feed)
    apause = awaitable(Admin.pause)
    aresume = awaitable(Admin.resume)
    abackfill = awaitable(Admin.backfill)
    acancel_many = awaitable(Admin.cancel_many)
    aretry_failed = awaitable(Admin.retry_failed)

    def wait(self, timeout: Timeout | None = None) -> bool:
        """Block until it has stopped, and say whether it has. Raises `EngineFailed` if it died."""
        patience = None if timeout is None else parse_timeout(timeout).total_seconds()
        return self.runtime.wait(patience)

    def listen(
        self,
        callback: Callable[[Event], object],
        kinds: str | Iterable[str] = (),
        *,
        match: str | None = None,
    ) -> Listener:
        """Call `callback` with each event that this process commits, on a thread of its own.

        `kinds` picks events, such as "run.failed" or "run". `match` is a key, "group/*" or
        "tag:name".
        """
        return self.runtime.listen(callback, kinds, match)

    def veto(self, hook: Callable[[Fire], object]) -> Callable[[Fire], object]:
        """Ask `hook` before each trigger's run is published. Returning a reason stops the run."""
        checked_callback(hook, "the veto hook")
        self.runtime.vetoes.append(hook)
        return hook

    def doctor(self) -> list["Finding"]:
        """Check the store, the broker, schedulers, workers and all that waits on them."""
        from dispatcher.diagnosis import examine

        runtime = self.runtime
        open_broker = runtime.open_broker if runtime.has_broker else None
        return examine(self.store, open_broker, runtime.namespace)


def _retention(given: Duration | None, name: str) -> timedelta | None:
    if given is None and not (given := variable(f"DISPATCHER_{name.upper()}")):
        return None
    if (keep := parse_duration(given, name)) < timedelta(seconds=1):
        raise InvalidInput(f"{name} is under a second; give a longer one, such as 30d")
    return keep
