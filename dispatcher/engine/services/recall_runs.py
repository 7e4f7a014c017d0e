"""Takes messages back out of a job queue that holds the wrong ones, and returns them to the store.

It acts as a worker that releases each run. The runs that should go on are then published again.
"""

import secrets
from contextlib import closing, suppress
from datetime import timedelta
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from dispatcher.broker.interface import Delivery, Link, Message, Subscription
from dispatcher.common.times import SECOND
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.service import AT_ONCE, IDLE, Service, log
from dispatcher.engine.windows import Windows
from dispatcher.lifecycle.active_pauses import ActivePauses
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.protocol.codec import CONTENT_TYPE, MalformedMessage, decode_job, encode_reports
from dispatcher.protocol.messages import Report, Reports
from dispatcher.store import backlog, jobs, leases, nodes, windows
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.store import Store

PREFETCH = 200
MOST_EXAMINED = 5000
# A worker may take the rest of the messages first.
ARRIVAL_SECONDS = 0.25
URGENT_AFTER = SECOND
# Leaving an urgent run in its queue counts towards the queue's delivery limit.
MOST_RETURNS = 10
# A queue has a surplus if it holds this many windows, and its oldest run has waited this long.
SURPLUS_FACTOR = 3
STALLED_AFTER = 4 * SECOND
LONGEST_REST = 30 * SECOND
# Reading a backlog takes about this many microseconds for each run, times fifty.
REST_PER_RUN = 50


class _Reason(NamedTuple):
    text: str
    # Runs of this priority or above stay in the queue, and so come to its front. Sent again, they
    # would be behind the runs that were taken back before them.
    urgent_from: int = 256
    # If this is set, the queue is left alone unless it has no consumer and more messages than this.
    most_messages: int = 0


class _Rest(NamedTuple):
    reason: _Reason
    length: int
    until: int


class RecallRuns(Service):
    def __init__(self, store: Store, link: ReconnectingLink, shared: Windows) -> None:
        super().__init__()
        self._store = store
        self._link = link
        self._windows = shared
        # A reason outlasts a recall if a worker holds the run. It is then acted on less often.
        self._rests: dict[str, _Rest] = {}
        self._next_sweep: dict[str, int] = {}

    def step(self) -> timedelta:
        with self._store.read() as tx:
            now, oldest = tx.now, dict(leases.oldest_by_queue(tx))
            cancels = windows.queues_with_cancels(tx) if oldest else {}
            reasons = {
                queue: self._reason(tx, queue, now - sent_at, cancels.get(queue))
                for queue, sent_at in oldest.items()
            }
        rests, self._rests, has_worked = self._rests, {}, False
        for queue, reason in reasons.items():
            if reason is None:
                continue
            rest = rests.get(queue)
            if rest is None or rest.reason != reason:
                rest = _Rest(reason, SECOND, now)
            if not now < rest.until <= now + LONGEST_REST:
                has_worked |= self._recall(queue, reason)
                rest = _Rest(reason, min(2 * rest.length, LONGEST_REST), now + rest.length)
            self._rests[queue] = rest
        for queue, sent_at in oldest.items():
            if now - sent_at >= STALLED_AFTER and now >= self._next_sweep.get(queue, 0):
                has_worked |= self._sweep_backlog(queue)
        return AT_ONCE if has_worked else IDLE

    def close(self) -> None:
        # A job may have been removed a moment ago, and no scheduler may follow this one.
        self.step()

    def _reason(self, tx: Transaction, queue: str, age: int, cancel: str | None) -> _Reason | None:
        """Say why the queue's messages should be taken back, if they should."""
        # Live workers are told of cancels, and drop those messages themselves.
        is_served = any(worker.slots_for(queue) for worker in nodes.live(tx))
        if cancel and not is_served:
            return _Reason(f"run {cancel} is cancelled")
        kinds = windows.contents(tx, queue, MOST_EXAMINED)
        changes = ChangeSet(tx)
        options = jobs.readable_options(tx, {kind.job for kind in kinds})
        changes.know_options(options)
        known = [kind for kind in kinds if kind.job in options]
        pairs = [(kind.trigger if kind.is_first_fire else None, kind.job) for kind in known]
        pauses = ActivePauses(changes, pairs, tx.now)
        for kind, (trigger, job) in zip(known, pairs, strict=True):
            if options[job].queue_for(kind.own_queue) != queue:
                return _Reason(f"job {job!r} has left the queue")
            if pause := pauses.in_force(trigger, job):
                return _Reason(f"{pause.selector!r} is paused")
        pauses.load_holds(known)
        if pauses.holds:
            return _Reason("a handler has held some of them back")
        window = windows.read(tx, queue)
        if window.is_unlimited:
            return None
        if priority := _priority_held_up(kinds, backlog.first(tx, queue), tx.now):
            return _Reason("a more urgent run waits behind them", priority)
        most = SURPLUS_FACTOR * self._windows.capacity(tx, queue, window)
        if age >= STALLED_AFTER and window.runs - self._windows.unreported.get(queue, 0) > most:
            return _Reason("its workers have slowed down or gone")
        # A cancel ends a run that needs a permit at once, and its message then goes uncounted.
        if not is_served and any(job.needs_permit for job in options.values()):
            return _Reason("most of them are cancelled", most_messages=most + window.runs)
        return None

    def _recall(self, queue: str, reason: _Reason) -> bool:
        status = self._link.job_queue_statuses([queue]).get(queue)
        if status is None or status.ready <= reason.most_messages:
            return False
        if reason.most_messages and status.consumers:
            return False
        log.info("taking %d runs back from queue %s, as %s", status.ready, queue, reason.text)
        link, left = self._link.link(), status.ready
        arrived: SimpleQueue[list[Delivery]] = SimpleQueue()
        name = self._link.namespace.jobs(queue)
        # Closing the subscription requeues whatever was not settled.
        with (
            closing(link.consume(name, min(left, PREFETCH), arrived.put)) as taking,
            suppress(Empty),
        ):
            while left > 0:
                deliveries = arrived.get(timeout=ARRIVAL_SECONDS)
                while not arrived.empty():
                    deliveries = deliveries + arrived.get()
                left -= len(deliveries)
                if left <= 0:
                    taking.cancel()
                _release(link, taking, deliveries, reason.urgent_from)
        return left < status.ready

    def _sweep_backlog(self, queue: str) -> bool:
        """Move the runs that joined a stalled queue while their job was leaving it."""
        with self._store.read() as tx:
            counts = backlog.count_by_job(tx, queue)
            options = jobs.readable_options(tx, counts) if counts else {}
            self._next_sweep[queue] = tx.now + STALLED_AFTER + REST_PER_RUN * sum(counts.values())
        moved = {key: job.job_queue for key, job in options.items() if job.job_queue != queue}
        for key, new_queue in moved.items():
            with self._store.work() as tx:
                backlog.move(tx, key, new_queue)
        return bool(moved)


def _priority_held_up(kinds: list[Any], next_up: Any, now: int) -> int:
    """Return the priority of a run that has waited long behind a lower one in the queue, or 0."""
    waiting = [(kind.priority, kind.ready_at, kind.sent_at) for kind in kinds]
    if next_up is not None:
        waiting.append((next_up.priority, next_up.ready_at, now))
    overdue = [(priority, sent) for priority, ready, sent in waiting if now - ready >= URGENT_AFTER]
    priority, sent_at = max(overdue, default=(0, 0))
    is_behind = any(kind.priority < priority and kind.sent_at < sent_at for kind in kinds)
    # A message carries no priority below 0, so the queue could not tell such runs apart.
    return max(priority, 0) if is_behind else 0


def _may_stay(message: Message, urgent_from: int) -> bool:
    returns = (message.properties.get("headers") or {}).get("x-delivery-count", 0)
    return bool(message.properties.get("priority", 0) >= urgent_from and returns < MOST_RETURNS)


def _release(
    link: Link, taking: Subscription, deliveries: list[Delivery], urgent_from: int
) -> None:
    """Report each run as released to the store that sent it, and then ack its message.

    An urgent one is reported as returned, and left for the broker to requeue.
    """
    by_store: dict[str, dict[int, Report]] = {}
    for delivery in deliveries:
        try:
            job = decode_job(delivery.message.body)
            reply_to = delivery.message.properties["reply_to"]
        except (MalformedMessage, KeyError):
            taking.reject([delivery.tag])
            continue
        report = Report("released", job.run_id, job.attempt, secrets.token_hex(8), recalled=True)
        if _may_stay(delivery.message, urgent_from):
            report = Report("returned", job.run_id, job.attempt, report.delivery)
        by_store.setdefault(reply_to, {})[delivery.tag] = report
    properties = {"content_type": CONTENT_TYPE, "delivery_mode": 2}
    messages = [
        Message("", name, encode_reports(Reports("scheduler", list(reports.values()))), properties)
        for name, reports in by_store.items()
    ]
    for reports, unsent in zip(by_store.values(), link.publish(messages)(), strict=True):
        if unsent is None:
            taking.ack([tag for tag, report in reports.items() if report.recalled])
