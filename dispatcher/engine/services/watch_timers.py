"""Wakes each service when its work is due. It polls the store, as any process may write there."""

import time
from datetime import timedelta

from dispatcher.common.times import SECOND
from dispatcher.engine.service import Service
from dispatcher.store import timers
from dispatcher.store.store import Store

POLL_MICROS = 25_000
AFTER_WAKING = timedelta(milliseconds=10)


class WatchTimers(Service):
    name = "timers"

    def __init__(self, store: Store, services: timers.Timers[Service]) -> None:
        super().__init__()
        self._store = store
        self._services = services
        # The service whose work is due before the next poll, and the monotonic time for it.
        self._coming: tuple[float, Service] | None = None

    def step(self) -> timedelta:
        coming, self._coming = self._coming, None
        if coming is not None and coming[0] <= time.monotonic():
            # Polling first would only delay the service. It wakes us when it has done its work.
            coming[1].wakeup.set()
            return AFTER_WAKING
        with self._store.read(checked=False) as tx:
            earliest, now = timers.earliest(tx), tx.now
        pause = POLL_MICROS
        for due_at, service in zip(earliest, self._services, strict=True):
            if due_at is None:
                continue
            if due_at <= now:
                service.wakeup.set()
            elif due_at - now < pause:
                pause = due_at - now
                self._coming = (time.monotonic() + pause / SECOND, service)
        return timedelta(microseconds=pause)
