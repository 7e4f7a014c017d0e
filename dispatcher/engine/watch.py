"""Wakes each service when its next work is due. Polling is the truth: any process may write."""

from datetime import timedelta

from dispatcher.engine.service import Service
from dispatcher.store import timers
from dispatcher.store.store import Store

POLL_MICROS = 20_000


class Watch(Service):
    name = "watch"

    def __init__(self, store: Store, **services: Service) -> None:
        """`services` gives the one to wake for each field of `Timers`."""
        super().__init__()
        self._store = store
        self._services = services

    def step(self) -> timedelta:
        with self._store.read() as tx:
            earliest, now = timers.earliest(tx), tx.now
        pause = POLL_MICROS
        for timer, service in self._services.items():
            if (due_at := getattr(earliest, timer)) is None:
                continue
            if due_at <= now:
                service.wakeup.set()
            else:
                pause = min(pause, due_at - now)
        return timedelta(microseconds=pause)
