"""Deletes finished runs, and other records, once they are older than the retention time."""

import time
from datetime import timedelta

from dispatcher.common.times import SECOND, to_micros
from dispatcher.engine.service import AT_ONCE, Service
from dispatcher.store import retention
from dispatcher.store.store import Store

BATCH = 500
LONGEST_PAUSE = timedelta(seconds=30)
# The wall clock may run fast by this fraction of elapsed time before that counts as a jump.
DRIFT = 0.01


class PruneHistory(Service):
    def __init__(self, store: Store, keep: timedelta) -> None:
        super().__init__()
        self._store = store
        self._keep = keep
        self._monotonic = time.monotonic if store.clock is None else store.clock.monotonic
        self._began: tuple[int, float] | None = None

    def step(self) -> timedelta:
        with self._store.work() as tx:
            before = self._trusted(tx.now) - to_micros(self._keep)
            pruned = retention.prune_runs(tx, before, BATCH)
            if pruned < BATCH:
                pruned = retention.prune_the_rest(tx, before, BATCH)
        return AT_ONCE if pruned == BATCH else min(LONGEST_PAUSE, self._keep / 10)

    def _trusted(self, now: int) -> int:
        """Return the time without any forward jump of the clock, which must not erase history."""
        wall, monotonic = self._began = self._began or (now, self._monotonic())
        return min(now, wall + int((self._monotonic() - monotonic) * (1 + DRIFT) * SECOND) + SECOND)
