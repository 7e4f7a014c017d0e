"""Finishes with the runs of jobs that were removed or renamed."""

import time
from datetime import timedelta

from dispatcher.engine.service import AT_ONCE, IDLE, Service
from dispatcher.operations import leftover_runs
from dispatcher.store.store import Store


class FinishJobChanges(Service):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._took = 0.0
        # It leaves the store to the other services for most of the time.
        self.least_gap = lambda: 3 * self._took

    def step(self) -> timedelta:
        began, self._took = time.monotonic(), 0.0
        with self._store.read() as tx:
            if not leftover_runs.any_left(tx):
                return IDLE
        with self._store.work() as tx:
            had_work = leftover_runs.do_batch(tx)
        self._took = min(time.monotonic() - began, 1)
        return AT_ONCE if had_work else IDLE
