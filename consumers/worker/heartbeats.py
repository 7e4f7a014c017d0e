"""Sends heartbeats, which renew the leases of the deliveries that a worker holds."""

import logging
import threading
import time
from collections.abc import Callable

from consumers.worker.report_connection import ReportConnection
from dispatcher.broker.backoff import Backoff
from dispatcher.broker.interface import Message, Unsent
from dispatcher.common.times import SECOND
from dispatcher.definitions.announcement import digest_of
from dispatcher.handlers.announcing import announcement, declarations, users_modules
from dispatcher.protocol.codec import CONTENT_TYPE, encode_heartbeat
from dispatcher.protocol.messages import MAX_ANNOUNCEMENT_BYTES, Heartbeat, Packed
from dispatcher.protocol.topology import Namespace

log = logging.getLogger(__name__)

LONGEST_INTERVAL = 5.0
SHORTEST_INTERVAL = 0.25
BEATS_PER_LEASE = 4
# New progress goes out this soon. A heartbeat lists all that is held, so a long one waits longer.
PROGRESS_INTERVAL = 0.5
HELD_PER_SECOND = 500
CONFIRM_SECONDS = 1.0
WARN_AFTER_SECONDS = 3.0

_PROPERTIES = {"content_type": CONTENT_TYPE, "expiration": "10000"}


class Heartbeats:
    """`describe` returns the worker's heartbeat and its shortest lease, as they are now."""

    def __init__(
        self,
        connection: ReportConnection,
        namespace: Namespace,
        describe: Callable[[], tuple[Heartbeat, int | None]],
    ) -> None:
        # Set once a scheduler has answered our hello, or the broker has no queue to take it.
        self.welcomed = threading.Event()
        self._connection = connection
        self._failover = connection.failover
        self._exchange = namespace.heartbeats
        self._describe = describe
        self._changed = threading.Condition()
        self._interval = LONGEST_INTERVAL
        self._sent_at = time.monotonic()
        # After an outage, leases count from the broker's return, so retry well within a lease.
        self._backoff = Backoff(cap=0.75)
        self._hellos_wanted = 0
        self._hellos_sent = 0
        self._is_closed = False
        self._is_failing = False
        self._has_new_progress = False
        self._held = 0
        # The test kit limits the handlers whose jobs and triggers are announced.
        self.in_full: frozenset[str] | None = None
        self._announced: str | None = None
        self._modules: frozenset[str] | None = None
        self._announcement: tuple[object, str, bytes] = (None, "", b"")

    def say_hello(self, inbox: str) -> None:
        """Ask the schedulers to send their outstanding cancel requests to a new inbox."""
        with self._changed:
            self._connection.inbox = inbox
            self.welcomed.clear()
            self._hellos_wanted += 1
            self.send_soon()

    def announce(self) -> None:
        """Send the announcement again, because a scheduler has asked for it."""
        self._announced = None
        self.send_soon()

    def send_soon(self) -> None:
        """Make the next heartbeat due now, because it has news."""
        with self._changed:
            self._sent_at -= LONGEST_INTERVAL
            self._changed.notify()

    def keep_up_with(self, lease: int) -> None:
        """Send heartbeats often enough for this lease. Call it once the delivery is held."""
        self._shorten(max(lease / SECOND / BEATS_PER_LEASE, SHORTEST_INTERVAL))

    def note_progress(self) -> None:
        """Bring the next heartbeat forward. Handlers call this, so it is usually just a check."""
        if not self._has_new_progress:
            self._has_new_progress = True
            self._shorten(max(PROGRESS_INTERVAL, self._held / HELD_PER_SECOND))

    def _shorten(self, interval: float) -> None:
        if interval < self._interval:
            with self._changed:
                self._interval = min(interval, self._interval)
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def run(self) -> None:
        while self._wait_until_due():
            self.step()
        self.say_goodbye()

    def step(self) -> None:
        """Send a heartbeat now. It is a hello if one has been asked for and not yet sent."""
        hellos = self._hellos_wanted
        is_hello = hellos > self._hellos_sent
        began = time.monotonic()
        unsent = self._beat(hello=is_hello)
        self._record_outcome(unsent, began)
        if unsent and unsent.kind == "unknown":
            with self._changed:
                self._interval = min(self._interval, self._backoff.next())
            return
        self._backoff.reset()
        self._hellos_sent = hellos
        if unsent and is_hello:
            self.welcomed.set()

    def say_goodbye(self) -> None:
        if self._connection.is_open:
            self._beat(leaving=True)

    def _record_outcome(self, unsent: Unsent | None, began: float) -> None:
        # A refusal may come from any one store's queue, and it shows that the broker is answering.
        if unsent is None or unsent.kind != "unknown":
            if self._is_failing:
                log.info("heartbeats are answered again")
            self._is_failing = False
            self._failover.worked()
            return
        # `Subscriptions` gives the warning when the broker cannot be reached at all.
        is_lasting = self._failover.failing_for >= WARN_AFTER_SECONDS
        if is_lasting and self._connection.is_open and not self._is_failing:
            log.warning("heartbeats are not being confirmed: %s", unsent.detail)
            self._is_failing = True
        self._failover.failed(began)

    def _wait_until_due(self) -> bool:
        with self._changed:
            while not self._is_closed:
                left = self._sent_at + self._interval - time.monotonic()
                if left <= 0:
                    self._sent_at, self._interval = time.monotonic(), LONGEST_INTERVAL
                    return True
                self._changed.wait(left)
            return False

    def _beat(self, hello: bool = False, leaving: bool = False) -> Unsent | None:
        self._has_new_progress = False
        heartbeat, shortest_lease = self._describe()
        self._held = len(heartbeat.held)
        heartbeat.hello, heartbeat.leaving = hello, leaving
        self._add_announcement(heartbeat)
        if shortest_lease is not None:
            self.keep_up_with(shortest_lease)
        message = Message(self._exchange, "", encode_heartbeat(heartbeat), _PROPERTIES)
        # Wait longer after each failure, so that we don't leave a broker node that is only slow.
        # The wait still ends by the time of the next heartbeat.
        patience = 0.0 if leaving else min(self._failover.failing_for, self._interval)
        return self._connection.send([message], max(CONFIRM_SECONDS, patience))[0]

    def _add_announcement(self, heartbeat: Heartbeat) -> None:
        if self._modules is None:
            # A module that is imported later might be seen with only some of its handlers.
            self._modules = users_modules()
        sources = (declarations(), heartbeat.queues, self.in_full)
        if sources != self._announcement[0]:
            packed = announcement(heartbeat.queues, self._modules, self.in_full).packed
            self._announcement = (sources, digest_of(packed), packed)
            if len(packed) > MAX_ANNOUNCEMENT_BYTES:
                log.error(
                    "handlers declare over 8 MiB, so none of it is announced; declare less data"
                )
        _, digest, packed = self._announcement
        if len(packed) <= MAX_ANNOUNCEMENT_BYTES:
            heartbeat.announces = digest
            # If this one is lost, a scheduler asks again.
            if digest != self._announced:
                heartbeat.announcement, self._announced = Packed(packed), digest
