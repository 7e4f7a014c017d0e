"""Looks at the runs that coroutines wait for: all of a store's on one thread, and in batches."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial

from dispatcher.common.errors import StoreUnavailable
from dispatcher.operations.awaited_runs import Seen, look_at
from dispatcher.store.store import Store
from dispatcher.store.threads import settle_soon

LONGEST_POLL_SECONDS = 0.2
# This bounds the delay when a notification is lost.
FALLBACK_POLL_SECONDS = 2.0
# A wait that has run out has one more look, unless the store is this slow to answer.
LAST_LOOK_SECONDS = 2.0
# The thread stays for a moment, since one wait is often followed by another.
IDLE_SECONDS = 5.0
# However many runs are awaited, polling takes about a tenth of the time at most.
REST_PER_POLL = 9


def poll_pause(store: Store, is_covered: bool, waited: float) -> float:
    """Return how long a waiter may sleep, given whether notifications covered its last look."""
    if is_covered:
        return FALLBACK_POLL_SECONDS
    store.wakeups.ask_to_cover_results(store.id)
    return min(0.002 + waited / 10, LONGEST_POLL_SECONDS)


@dataclass(eq=False, slots=True)
class _Waiter:
    run_id: str
    check: Callable[[], object]
    future: asyncio.Future[Seen | None] = field(default_factory=asyncio.Future)
    # Whether to answer after the next look, even if the run has not ended.
    is_out_of_time: bool = False
    # Once its run has been seen, it waits through an outage of the store.
    was_seen: bool = False


async def wait_for_end(
    store: Store, run_id: str, deadline: float, check: Callable[[], object]
) -> Seen | None:
    """Return the run once it has ended, or as it is at the deadline. None means no such run.

    An error that `check` raises ends the wait.
    """
    waiter = _Waiter(run_id, check)
    watcher = _Watcher.add(store, waiter)
    try:
        with store.wakeups.watching(run_id, partial(watcher.look_soon, waiter)):
            watcher.look_soon(waiter)
            if deadline < math.inf:
                await asyncio.wait([waiter.future], timeout=deadline - time.monotonic())
                waiter.is_out_of_time = True
                watcher.look_soon(waiter)
                await asyncio.wait([waiter.future], timeout=LAST_LOOK_SECONDS)
                if not waiter.future.done():
                    return Seen("unfinished")
            return await waiter.future
    finally:
        waiter.future.cancel()
        watcher.waiters.discard(waiter)


_watchers: dict[tuple[int, Store], "_Watcher"] = {}
_locks: dict[int, threading.Lock] = {}


def _lock() -> threading.Lock:
    # A forked child has none of its parent's threads, so it has a lock and watchers of its own.
    return _locks.setdefault(os.getpid(), threading.Lock())


class _Watcher(threading.Thread):
    def __init__(self, store: Store) -> None:
        super().__init__(name="dispatcher-results", daemon=True)
        self.waiters: set[_Waiter] = set()
        self._store = store
        self._due: set[_Waiter] = set()
        self._woken = threading.Event()
        self._added_at = time.monotonic()

    @classmethod
    def add(cls, store: Store, waiter: _Waiter) -> "_Watcher":
        with _lock():
            if (watcher := _watchers.get((os.getpid(), store))) is None:
                (watcher := cls(store)).start()
                _watchers[os.getpid(), store] = watcher
            watcher.waiters.add(waiter)
            watcher._added_at = time.monotonic()
        return watcher

    def look_soon(self, waiter: _Waiter) -> None:
        if not waiter.future.done():
            self._due.add(waiter)
            self._woken.set()

    def run(self) -> None:
        polled_at, rest, is_covered = 0.0, 0.0, False
        while True:
            self._woken.clear()
            now = time.monotonic()
            with _lock():
                if not self.waiters and now - self._added_at > IDLE_SECONDS:
                    del _watchers[os.getpid(), self._store]
                    return
            # A look that was not covered must be followed by a poll, even if a later one is.
            is_covered &= self._store.wakeups.covers_results
            due = {self._due.pop() for _ in range(len(self._due))}
            if now - polled_at >= self._pause(is_covered, rest):
                is_covered = self._store.wakeups.covers_results
                self._look(self.waiters.copy())
                polled_at = time.monotonic()
                rest = min(REST_PER_POLL * (polled_at - now), FALLBACK_POLL_SECONDS)
            else:
                self._look(due & self.waiters)
            self._woken.wait(polled_at + self._pause(is_covered, rest) - time.monotonic())

    def _pause(self, is_covered: bool, rest: float) -> float:
        if self.waiters:
            # A store that cannot be opened has said so to the waiters, or will.
            with suppress(Exception):
                waited = time.monotonic() - self._added_at
                return max(rest, poll_pause(self._store, is_covered, waited))
        return FALLBACK_POLL_SECONDS

    def _look(self, waiters: Collection[_Waiter]) -> None:
        if not waiters:
            return
        try:
            for check in {waiter.check for waiter in waiters}:
                check()
            found = look_at(self._store, {waiter.run_id for waiter in waiters})
        except Exception as error:
            is_outage = isinstance(error, StoreUnavailable)
            for waiter in waiters:
                if waiter.is_out_of_time or not (is_outage and waiter.was_seen):
                    # One error that is raised in many tasks would gather all their tracebacks.
                    self._answer(waiter, None, copy(error) if is_outage else error)
            return
        for waiter in waiters:
            seen, waiter.was_seen = found.get(waiter.run_id), True
            if seen is None or seen.ended or waiter.is_out_of_time:
                self._answer(waiter, seen, None)

    def _answer(self, waiter: _Waiter, seen: Seen | None, error: Exception | None) -> None:
        self.waiters.discard(waiter)
        settle_soon(waiter.future, seen, error)
