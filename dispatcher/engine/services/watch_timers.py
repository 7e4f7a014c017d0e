"""Wakes each service when its next work is due. Polling is the truth: any process may write."""

import time
from datetime import timedelta

from dispatcher.common.times import SECOND
from dispatcher.engine.service import Service
from dispatcher.store import timers
from dispatcher.store.store import Store

POLL_MICROS = 25_000
AFTER_WAKING = timedelta(milliseconds=10)


class WatchTimers(Service):
    name = "watch"

    def __init__(self, store: Store, **services: Service) -> None:
        """`services` gives the one to wake for each field of `Timers`."""
        super().__init__()
        self._store = store
        self._services = services
        # The service whose work is due before the next look, and when by the monotonic clock.
        self._coming: tuple[float, Service] | None = None

    def step(self) -> timedelta:
        coming, self._coming = self._coming, None
        if coming is not None and coming[0] <= time.monotonic():
            # Looking first would only make it later. It wakes us when it has done its work.
            coming[1].wakeup.set()
            return AFTER_WAKING
        with self._store.read(checked=False) as tx:
            earliest, now = timers.earliest(tx), tx.now
        pause = POLL_MICROS
        for timer, service in self._services.items():
            if (due_at := getattr(earliest, timer)) is None:
                continue
            if due_at <= now:
                service.wakeup.set()
            elif due_at - now < pause:
                pause = due_at - now
                self._coming = (time.monotonic() + pause / SECOND, service)
        return timedelta(microseconds=pause)
