"""Wakes each service when its work is due. It polls the store, unless commits will notify it."""

import time
from collections.abc import Callable
from datetime import timedelta

from dispatcher.common.times import SECOND
from dispatcher.engine.service import Service
from dispatcher.engine.windows import Windows
from dispatcher.store import timers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.store import Store

POLL = 25_000
# More work often follows the last, so polls begin this close together after a notification.
SHORTEST_POLL = 2_000
# A scheduler that cannot publish has little to do in a hurry.
STANDBY_POLL = 250_000
# This bounds the delay when a notification is lost, or when a row is changed by hand.
FALLBACK_POLL = SECOND
# Runs that stream in gather for up to this long, since a batch costs little more than one run.
LONGEST_GATHERING = 50_000
AFTER_WAKING = timedelta(milliseconds=10)


class WatchTimers(Service):
    def __init__(
        self,
        store: Store,
        services: timers.Timers[Service],
        windows: Windows,
        is_firing: Callable[[], bool],
    ) -> None:
        super().__init__()
        self._store = store
        self._services = services
        self._windows = windows
        self._is_firing = is_firing
        # The service whose work is due before the next poll, and the monotonic time for it.
        self._coming: tuple[float, Service] | None = None
        # The store's data version when the backlog's service was last woken.
        self._offered_at: object = None
        # While every poll finds a backlog, the offers of it get further apart.
        self._offer_gap = 0
        self._next_offer = 0.0
        self._last_poll: tuple[timers.Timers[int | None], object] | None = None
        self._polled_at = 0
        self._heard_at = 0.0

    def step(self) -> timedelta:
        coming, self._coming = self._coming, None
        if coming is not None and coming[0] <= time.monotonic():
            # Polling first would only delay the service. It wakes us when it has done its work.
            coming[1].wakeup.set()
            return AFTER_WAKING
        wakeups = self._store.wakeups
        if self._heard_at != (heard_at := wakeups.work_heard_at):
            # Most notifications are of enqueues, so we let publishing go ahead of the poll.
            self._heard_at = heard_at
            self._services.backlog.after_next_step = self.wakeup.set
            self._offer_backlog()
            return AFTER_WAKING
        can_publish = self._is_firing() and self._services.backlog.problem is None
        wakeups.serve_work(self.wakeup.set if can_publish else None)
        is_covered = wakeups.covers_work and self._store.clock is None
        with self._store.read(checked=False) as tx:
            (earliest, version), now = self._poll(tx), tx.now
        # A backlog may wait for room for hours, and it takes a commit to make any.
        is_new = earliest.backlog is not None and version != self._offered_at
        until_offer = int((self._next_offer - time.monotonic()) * SECOND) if is_new else 0
        if earliest.backlog is None:
            self._offer_gap, self._next_offer = 0, 0.0
        elif is_new and until_offer <= 0:
            self._offered_at = version
            self._offer_backlog()
        others = zip(earliest._replace(backlog=None), self._services, strict=True)
        timed = [(due_at - now, service) for due_at, service in others if due_at is not None]
        due = [service for left, service in timed if left <= 0]
        for service in due:
            service.wakeup.set()
        if not can_publish:
            pause = STANDBY_POLL
        elif is_covered:
            # Work that stays due is locked, and nobody announces the end of a lock.
            pause = POLL if due else FALLBACK_POLL
        elif is_new and self._offer_gap > SHORTEST_POLL and not self._windows.full:
            # Runs are streaming in, and a notification would cut their gathering short.
            pause = POLL
        else:
            pause = self._pause_until_covered(is_busy=bool(due) or earliest.backlog is not None)
        if until_offer > 0:
            pause = min(pause, until_offer)
        for left, service in timed:
            if 0 < left < pause:
                pause = left
                self._coming = (time.monotonic() + pause / SECOND, service)
        return timedelta(microseconds=pause)

    def close(self) -> None:
        self._store.wakeups.serve_work(None)

    def _offer_backlog(self) -> None:
        self._services.backlog.wakeup.set()
        self._next_offer = time.monotonic() + self._offer_gap / SECOND
        longest = POLL if self._windows.full else LONGEST_GATHERING
        self._offer_gap = min(max(2 * self._offer_gap, SHORTEST_POLL), longest)

    def _poll(self, tx: Transaction) -> tuple[timers.Timers[int | None], object]:
        """Return when each timer is first due and, if there is a backlog, the data version."""
        if self._store.database.can_notify:
            earliest = timers.earliest(tx)
            return earliest, None if earliest.backlog is None else tx.data_version()
        # On SQLite the version costs less than the timers. It starts afresh with each connection,
        # so it is trusted only for a while.
        version, last = tx.data_version(), self._last_poll
        if last is None or version != last[1] or abs(tx.now - self._polled_at) >= FALLBACK_POLL:
            last = self._last_poll = timers.earliest(tx), version
            self._polled_at = tx.now
        return last

    def _pause_until_covered(self, is_busy: bool) -> int:
        wakeups = self._store.wakeups
        quiet_for = int((time.monotonic() - self._heard_at) * SECOND)
        # While work streams in, asking again at once would make most enqueues notify.
        if not is_busy or quiet_for >= POLL:
            wakeups.ask_to_cover_work(self._store.id)
        return POLL if is_busy else min(max(quiet_for, SHORTEST_POLL), POLL)
