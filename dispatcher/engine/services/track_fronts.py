"""Moves the floors of store/fronts.py, for as long as another connection holds an old snapshot."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from dispatcher.common.times import SECOND
from dispatcher.engine.service import Service, log
from dispatcher.store import backlog, fronts, lanes, triggers, waiting_runs
from dispatcher.store.database.transaction import Floors, Transaction
from dispatcher.store.store import Store

FRONTS = (
    backlog.READY_FRONT,
    backlog.SENT_FRONT,
    *waiting_runs.TIMER_FRONTS.values(),
    triggers.DUE_FRONT,
    lanes.WAKE_FRONT,
)
# A snapshot is old once it has outlived one check, and this many transactions.
CHECK_EVERY = 3 * SECOND
OLD_AFTER_TRANSACTIONS = 200
# Floors move this often. They stay as far behind the present, for commits that are on their way.
STEP = SECOND // 10
# An entry may still land below its floor: a commit is slow, or a run returns to its old place.
LOOK_BACK_EVERY = SECOND
LOOK_BACK = 4 * SECOND
SEARCH_ALL_EVERY = 30 * SECOND
# However much there is to read, each kind of work rests this many times as long as it took.
REST = 10
# Every step of a busy service reads the dead rows above the floors, and adds to those of the
# tallies and paces. So those services take fewer, larger steps.
GAP_SECONDS = 0.05


@dataclass
class _Turn:
    every: int
    last_at: int = 0
    rest: int = 0

    def is_due(self, now: int) -> bool:
        return not self.last_at <= now < self.last_at + self.rest

    @contextmanager
    def taken(self, now: int) -> Iterator[None]:
        began = time.monotonic()
        yield
        took = int((time.monotonic() - began) * SECOND)
        self.last_at, self.rest = now, max(self.every, REST * took)


class TrackFronts(Service):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._newest_id = 0
        self._check, self._move = _Turn(CHECK_EVERY), _Turn(STEP)
        self._look_back, self._search_all = _Turn(LOOK_BACK_EVERY), _Turn(SEARCH_ALL_EVERY)

    def step(self) -> timedelta:
        with self._store.work() as tx:
            floors = self._store.floors
            if floors is None or self._check.is_due(tx.now):
                with self._check.taken(tx.now):
                    is_old = self._is_snapshot_old(tx)
                if not is_old:
                    self.close()
                    return timedelta(microseconds=CHECK_EVERY)
            if floors is None:
                log.info("another connection holds an old snapshot, so dead rows are piling up")
                floors, self._search_all.rest = {front: {} for front in FRONTS}, 0
            has_searched = self._move_floors(tx, floors)
        self._store.floors = floors
        if has_searched:
            self.after_work()
        return timedelta(microseconds=max(STEP, self._move.rest))

    def close(self) -> None:
        self._store.floors = None

    def gap_between_steps(self) -> float:
        return GAP_SECONDS if self._store.floors else 0

    def _is_snapshot_old(self, tx: Transaction) -> bool:
        oldest, newest = fronts.transaction_ids(tx)
        before, self._newest_id = self._newest_id, newest
        return oldest < before and newest - oldest >= OLD_AFTER_TRANSACTIONS

    def _move_floors(self, tx: Transaction, floors: Floors) -> bool:
        """Return whether this looked below the floors, and so may have found work."""
        if self._search_all.is_due(tx.now):
            turn, back, since = self._search_all, None, fronts.NO_FLOOR
        elif self._look_back.is_due(tx.now):
            # The search finds the queues and priorities that have no floor yet.
            looked_at = max(self._look_back.last_at, self._search_all.last_at)
            turn, back, since = self._look_back, LOOK_BACK, min(looked_at, tx.now) - SECOND
        else:
            turn, back, since = self._move, 0, None
        latest = tx.now - STEP
        with turn.taken(tx.now):
            for front, kept in floors.items():
                known = kept.copy()
                firsts = {} if since is None else front.search(tx, since)
                if back is not None:
                    firsts |= front.firsts_above(
                        tx, {part: at - back for part, at in known.items()}
                    )
                kept |= {part: min(firsts.get(part, latest), latest) for part in known | firsts}
        return since is not None
