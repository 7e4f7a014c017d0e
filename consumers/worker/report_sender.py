"""Publishes reports in batches. Each store has its own backlog, and one message in flight."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from consumers.worker.report_connection import ReportConnection
from consumers.worker.task import Task
from dispatcher.broker.backoff import Backoff
from dispatcher.broker.interface import Message, Unsent
from dispatcher.common.errors import short_repr
from dispatcher.protocol.codec import CONTENT_TYPE, join_reports

log = logging.getLogger(__name__)

BATCH_BYTES = 1024 * 1024
BATCH_REPORTS = 1_000
CONFIRM_SECONDS = 10.0

# A store is stranded when its queue, or the broker's alarm, has turned reports away for this long.
# Its unacked messages would fill the prefetch and stall the worker, and may be the alarm's cause.
# So they are acked, and the reports are kept.
STRANDED_AFTER_SECONDS = 2.0
# A scheduler declares its queue again within seconds, so after this long the store must be retired.
# Its reports are dropped, or they could fill the worker and keep it from other stores' jobs.
RETIRED_AFTER_SECONDS = 3600.0

_PROPERTIES = {"content_type": CONTENT_TYPE, "delivery_mode": 2}


class Entry(NamedTuple):
    task: Task
    encoded: bytes
    is_last: bool


@dataclass(slots=True)
class _Route:
    entries: list[Entry] = field(default_factory=list)
    size: int = 0
    # How many of the first entries have been declared stranded.
    stranded: int = 0
    retry_at: float = 0.0
    turned_away_at: float = math.inf
    missing_since: float = math.inf
    is_failing: bool = False
    backoff: Backoff = field(default_factory=Backoff)

    def next_batch(self) -> list[Entry]:
        if self.size <= BATCH_BYTES:
            return self.entries[:BATCH_REPORTS]
        size = 0
        for count, entry in enumerate(self.entries[:BATCH_REPORTS]):
            size += len(entry.encoded)
            if count and size > BATCH_BYTES:
                return self.entries[:count]
        return self.entries[:BATCH_REPORTS]

    def take(self, count: int) -> list[Entry]:
        taken = self.entries[:count]
        del self.entries[:count]
        self.size -= sum(len(entry.encoded) for entry in taken)
        self.stranded = max(0, self.stranded - count)
        return taken


# Takes the entries whose job messages can now be acked, and whether the sender is done with them.
OnSettled = Callable[[list[Entry], bool], None]


class ReportSender:
    """Any thread may `add` and `close`. One thread sends, and calls `on_settled`."""

    def __init__(self, connection: ReportConnection, worker_id: str) -> None:
        self._connection = connection
        self._worker_id = worker_id
        self._changed = threading.Condition()
        self._incoming: list[Entry] = []
        self._routes: dict[str, _Route] = {}
        self._is_closed = False

    @property
    def backlog(self) -> int:
        return len(self._incoming) + sum(len(each.entries) for each in self._routes.copy().values())

    def add(self, entries: Sequence[Entry]) -> None:
        with self._changed:
            self._incoming += entries
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def run(self, on_settled: OnSettled) -> None:
        self._on_settled = on_settled
        while self._wait_for_work():
            self.step(on_settled)
        self._sort_incoming()
        if self._routes and self._connection.is_open:
            self._send(list(self._routes))

    def step(self, on_settled: OnSettled) -> None:
        """Send one batch to each store that has reports and is not waiting to try again."""
        self._on_settled = on_settled
        self._sort_incoming()
        now = time.monotonic()
        self._send([name for name, route in self._routes.items() if route.retry_at <= now])
        self._strand(time.monotonic())

    def _wait_for_work(self) -> bool:
        with self._changed:
            if not (self._incoming or self._is_closed):
                due = min((route.retry_at for route in self._routes.values()), default=None)
                self._changed.wait(None if due is None else due - time.monotonic())
            return not self._is_closed

    def _sort_incoming(self) -> None:
        with self._changed:
            incoming, self._incoming = self._incoming, []
        for entry in incoming:
            route = self._routes.get(entry.task.reply_to)
            if route is None:
                route = self._routes[entry.task.reply_to] = _Route()
            route.entries.append(entry)
            route.size += len(entry.encoded)

    def _send(self, names: list[str]) -> None:
        if not names:
            return
        began = time.monotonic()
        if alarm := self._connection.alarm:
            # Waiting for a confirm would hold up the acks. Heartbeats find out when the alarm ends.
            for name in names:
                self._on_unsent(name, alarm, began)
            return
        counts, messages = [], []
        for name in names:
            encoded = [entry.encoded for entry in self._routes[name].next_batch()]
            counts.append(len(encoded))
            messages.append(Message("", name, join_reports(self._worker_id, encoded), _PROPERTIES))
        outcomes = self._connection.send(messages, CONFIRM_SECONDS)
        for name, count, unsent in zip(names, counts, outcomes, strict=True):
            if unsent is None:
                self._on_confirmed(name, count)
            else:
                self._on_unsent(name, unsent, began)

    def _on_confirmed(self, name: str, count: int) -> None:
        route = self._routes[name]
        if route.is_failing:
            log.info("reports are reaching %s again", short_repr(name))
            route.is_failing = False
            route.turned_away_at = route.missing_since = math.inf
            route.backoff.reset()
        self._on_settled(route.take(count), True)
        if not route.entries:
            del self._routes[name]

    def _on_unsent(self, name: str, unsent: Unsent, began: float) -> None:
        route, now = self._routes[name], time.monotonic()
        if not route.is_failing:
            log.warning("keeping reports for %s to send later: %s", short_repr(name), unsent.detail)
        route.is_failing, route.retry_at = True, now + route.backoff.next()
        is_turned_away = unsent.kind != "unknown" or self._connection.alarm is not None
        route.turned_away_at = min(route.turned_away_at, began) if is_turned_away else math.inf
        is_missing = unsent.kind == "unroutable"
        route.missing_since = min(route.missing_since, began) if is_missing else math.inf

    def _strand(self, now: float) -> None:
        for name, route in list(self._routes.items()):
            if now - route.missing_since >= RETIRED_AFTER_SECONDS:
                log.error(
                    "dropping %d reports, as queue %s has been missing for an hour",
                    len(route.entries),
                    short_repr(name),
                )
                self._on_settled(self._routes.pop(name).entries, True)
            elif now - route.turned_away_at >= STRANDED_AFTER_SECONDS:
                if route.stranded < len(route.entries):
                    self._on_settled(route.entries[route.stranded :], False)
                route.stranded = len(route.entries)
