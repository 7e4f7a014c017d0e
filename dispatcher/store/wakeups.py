"""Wakes this process's scheduler when there is new work, and its waiters when their runs finish.

Those who wait ask first whether they are covered, then read the store, and then sleep. If they were
covered, any commit that the read missed will wake them. If they were not, they must poll.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING
from weakref import WeakSet

from dispatcher.common.errors import StoreRefused, StoreUnavailable
from dispatcher.common.forks import register_at_fork
from dispatcher.store.database.notifications import (
    MANY_FINISHED,
    PROBE,
    WORK,
    Channel,
    channel_of,
    tag_of,
)
from dispatcher.store.database.transaction import Database

if TYPE_CHECKING:
    from dispatcher.store.database.postgres_listener import Listener

log = logging.getLogger("dispatcher")

TICK_SECONDS = 1.0
CLOSE_AFTER_SECONDS = 30.0
FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 60.0

Wake = Callable[[], object]


class Wakeups:
    """The callbacks run on other threads, and must return at once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waiters: dict[str, list[Wake]] = {}
        self._awaited_at = 0.0
        self._on_work: Wake | None = None
        self._listening: _Listening | None = None
        self._retry_at, self._retry_seconds = 0.0, FIRST_RETRY_SECONDS
        # When another process last announced work, by the monotonic clock.
        self.work_heard_at = 0.0

    @property
    def is_served_here(self) -> bool:
        """Whether this process's engine takes on the work that it makes, and need tell nobody."""
        return self._on_work is not None

    def serve_work(self, on_work: Wake | None) -> None:
        """Say what to call when there is new work, or None to leave work to other schedulers."""
        before, self._on_work = self._on_work, on_work
        if before is not None and on_work is None and (listening := self._listening):
            listening.nudge()

    @property
    def covers_work(self) -> bool:
        return (now := self._listening) is not None and now.covers_work and now.is_proven

    @property
    def covers_results(self) -> bool:
        return (now := self._listening) is not None and now.covers_results and now.is_proven

    def ask_to_cover_work(self, store_id: str) -> None:
        """The cover lasts until work is next announced. `on_work` is called when it begins."""
        if listening := self._started(store_id):
            listening.wants_work = True
            listening.nudge()

    def ask_to_cover_results(self, store_id: str) -> None:
        """The cover lasts while anyone waits. Every waiter is woken when it begins or ends."""
        if listening := self._started(store_id):
            listening.nudge()

    @contextmanager
    def watching(self, run_id: str, wake: Wake) -> Iterator[None]:
        """Have `wake` called whenever the run may have finished."""
        tag = tag_of(run_id)
        with self._lock:
            self._waiters.setdefault(tag, []).append(wake)
        try:
            yield
        finally:
            with self._lock:
                self._awaited_at = time.monotonic()
                self._waiters[tag].remove(wake)
                if not self._waiters[tag]:
                    del self._waiters[tag]

    def runs_finished(self, ids: Iterable[str]) -> None:
        """This process has committed the end of these runs."""
        if self._waiters:
            self._wake(map(tag_of, ids))

    def wake_all_waiters(self) -> None:
        self._wake(self._waiters)

    def close(self) -> None:
        """Stop listening. A thread that still waits starts it again."""
        with self._lock:
            listening, self._listening = self._listening, None
        if listening is not None:
            listening.nudge()
            # The thread may be connecting to a server that is silent. It ends when that fails.
            listening.join(TICK_SECONDS)

    def _wake(self, tags: Iterable[str]) -> None:
        with self._lock:
            found = [wake for tag in tags for wake in self._waiters.get(tag, ())]
        for wake in found:
            wake()

    def _wake_scheduler(self) -> None:
        if (on_work := self._on_work) is not None:
            on_work()

    def _started(self, store_id: str) -> "_Listening | None":
        if not self._database.can_notify:
            return None
        with self._lock:
            if self._listening is None and time.monotonic() >= self._retry_at:
                listening = _Listening(self, channel_of(store_id))
                # Python starts no thread while it exits, and an exit handler may wait for a run.
                with suppress(RuntimeError):
                    listening.start()
                    self._listening = listening
            return self._listening


class _Listening(threading.Thread):
    """The life of one listening connection. It takes and frees the locks that say who sleeps."""

    def __init__(self, owner: Wakeups, channel: Channel) -> None:
        super().__init__(name="dispatcher-notifications", daemon=True)
        self._owner = owner
        self._channel = channel
        self.listener: Listener | None = None
        self.wants_work = self.covers_work = self.covers_results = False
        self._holds_work = False

    @property
    def is_proven(self) -> bool:
        return self.listener is not None and self.listener.is_proven

    def nudge(self) -> None:
        if self.listener is not None:
            self.listener.nudge()

    def run(self) -> None:
        from dispatcher.store.database.postgres import PostgresDatabase
        from dispatcher.store.database.postgres_listener import Listener

        owner = self._owner
        assert isinstance(owner._database, PostgresDatabase)
        try:
            self.listener = Listener(owner._database, self._channel, self._hear)
            self.listener.listen()
            owner._retry_seconds = FIRST_RETRY_SECONDS
            self._serve(self.listener)
        except (StoreUnavailable, StoreRefused, OSError) as error:
            level = logging.INFO if owner._retry_seconds == FIRST_RETRY_SECONDS else logging.DEBUG
            log.log(level, "polling the store, as notifications do not arrive: %s", error)
            owner._retry_at = time.monotonic() + owner._retry_seconds
            owner._retry_seconds = min(2 * owner._retry_seconds, LONGEST_RETRY_SECONDS)
        finally:
            with owner._lock:
                if owner._listening is self:
                    owner._listening = None
            if self.listener is not None:
                self.listener.close()
            owner._wake_scheduler()
            if self.covers_results:
                owner.wake_all_waiters()

    def _serve(self, listener: "Listener") -> None:
        owner, needed_at = self._owner, time.monotonic()
        while owner._listening is self and time.monotonic() - needed_at < CLOSE_AFTER_SECONDS:
            now = time.monotonic()
            # The lock is kept for a moment, since one wait is often followed by another.
            is_awaited = bool(owner._waiters) or now - owner._awaited_at < TICK_SECONDS
            if is_awaited or owner.is_served_here:
                needed_at = now
            self._tend_work(listener)
            self._tend_results(listener, is_awaited)
            listener.wait(TICK_SECONDS)
        self.wants_work = False
        self._tend_work(listener)

    def _tend_work(self, listener: "Listener") -> None:
        is_served = self._owner.is_served_here
        if not (self.wants_work and is_served):
            self.wants_work = self.covers_work = False
            if self._holds_work:
                # Other schedulers may be asleep under our lock. If we stop, they must take it.
                channel, self._holds_work = self._channel, False
                listener.ask(channel.release_work if is_served else channel.hand_over_work)
            return
        before = self.covers_work, self._holds_work
        if not self._holds_work:
            answer = listener.ask(self._channel.hold_work)
            self._holds_work = answer == "held"
            self.wants_work &= answer != "refused"
        self.covers_work = self.wants_work and listener.hears_every_commit
        if (self.covers_work, self._holds_work) != before:
            self._owner._wake_scheduler()

    def _tend_results(self, listener: "Listener", is_wanted: bool) -> None:
        if is_wanted and not self.covers_results:
            self.covers_results = listener.ask(self._channel.hold_results) == "t"
            if self.covers_results:
                self._owner.wake_all_waiters()
        elif self.covers_results and not is_wanted:
            self.covers_results = False
            # A waiter may have come, and seen that it was covered, since we last looked.
            self._owner.wake_all_waiters()
            listener.ask(self._channel.release_results)

    def _hear(self, payload: str) -> None:
        if payload == WORK:
            # The scheduler is awake now, so further commits need not take turns to tell it.
            self.wants_work = self.covers_work = False
            self._owner.work_heard_at = time.monotonic()
            self._owner._wake_scheduler()
        elif payload == MANY_FINISHED:
            self._owner.wake_all_waiters()
        elif payload != PROBE:
            self._owner._wake(payload.split())


_all: WeakSet[Wakeups] = WeakSet()
# A child keeps its parent's connections, since psycopg warns of any that is dropped while open.
_inherited: list["Listener"] = []


def _after_fork() -> None:
    for wakeups in _all:
        if wakeups._listening is not None and (listener := wakeups._listening.listener):
            listener.disown()
            _inherited.append(listener)
        wakeups._reset()


register_at_fork(after_in_child=_after_fork)
