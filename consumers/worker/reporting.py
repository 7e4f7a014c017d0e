"""The worker's side of the protocol: what becomes a task, what is reported, and when to ack."""

import itertools
import logging
import secrets
import time
from collections.abc import Callable

from consumers.pools.interface import Ending
from consumers.worker.held_tasks import HeldTasks
from consumers.worker.report_sender import Entry
from consumers.worker.stats import Stats
from consumers.worker.task import Receipt, Task, by_subscription
from dispatcher.broker.interface import Delivery, Subscription
from dispatcher.protocol.codec import MalformedMessage, decode_job, encode_report
from dispatcher.protocol.fields import identifier
from dispatcher.protocol.messages import Report

log = logging.getLogger(__name__)

MAX_UNSETTLED_BYTES = 64 * 1024 * 1024
# The prefetch bounds the number of other reports, since their messages are not acked yet.
MAX_STRANDED_REPORTS = 10_000


class Reporter:
    """Only the coordinator uses this. It passes `unsent` on to the report sender."""

    def __init__(
        self,
        held_tasks: HeldTasks,
        stats: Stats,
        now: Callable[[], int],
        on_progress: Callable[[], None],
    ) -> None:
        self.unsent: list[Entry] = []
        # Reports that a stopping worker should still wait for.
        self.unsettled: set[Entry] = set()
        self._unsettled_bytes = 0
        self._stranded: set[Entry] = set()
        self._held_tasks = held_tasks
        self._stats = stats
        self._now = now
        self._on_progress = on_progress
        prefix = secrets.token_hex(6)
        self._delivery_ids = (f"{prefix}-{number:x}" for number in itertools.count())

    @property
    def is_full(self) -> bool:
        """Whether so many results wait for the broker that no job should begin."""
        return (
            self._unsettled_bytes > MAX_UNSETTLED_BYTES
            or len(self._stranded) >= MAX_STRANDED_REPORTS
        )

    def accept(self, source: Subscription, queue: str, delivery: Delivery) -> Task | None:
        """Return a new task, unless the message is malformed or repeats one that we have."""
        body, properties = delivery.message.body, delivery.message.properties
        try:
            message = decode_job(body)
            reply_to = identifier(properties.get("reply_to"), "reply_to", 255)
        except MalformedMessage as error:
            log.warning("set aside a message from queue %s as a dead letter: %s", queue, error)
            self._stats.rejected += 1
            source.reject([delivery.tag])
            return None
        attempt, receipt = (message.run_id, message.attempt), Receipt(source, delivery.tag)
        if earlier := self._held_tasks.by_attempt.get(attempt):
            if earlier.is_covered:
                source.ack([delivery.tag])
            else:
                earlier.receipts.append(receipt)
            return None
        # A newly published copy does run again, as a scheduler sends one if it has no result.
        if delivery.redelivered and attempt in self._held_tasks.reported:
            source.ack([delivery.tag])
            return None
        task = Task(
            message,
            body,
            next(self._delivery_ids),
            queue=queue,
            reply_to=reply_to,
            receipts=[receipt],
            # A redelivered job may have killed its last worker. Reporting `started` before it
            # begins lets the scheduler count another crash as an attempt.
            is_cleared=not (message.needs_permit or message.alone or delivery.redelivered),
        )
        self._held_tasks.add(task)
        return task

    def announce(self, task: Task) -> None:
        """Report `started`, which for a task that isn't cleared yet may ask for a permit."""
        report = task.report("started")
        running_for = 0.0 if task.began_at is None else time.monotonic() - task.began_at
        report.started_at = self._now() - int(running_for * 1e6)
        report.needs_permit = task.message.needs_permit
        task.has_announced = True
        self._send(task, encode_report(report), is_last=False)
        # Only a run that is known to be running shows progress, so quick ones hurry no heartbeat.
        task.on_progress = self._on_progress
        if task.progress is not None:
            self._on_progress()

    def park(self, task: Task) -> None:
        """Report `parked`, so that the message is acked. Heartbeats then show that we hold it."""
        if not task.has_announced:
            task.has_announced = True
            self._send(task, encode_report(task.report("parked")), is_last=False)

    def finish(self, task: Task, ending: Ending, now: float) -> None:
        task.stage = "ended"
        if ending.outcome == "unhandled":
            self._held_tasks.disown(task)
        self._stats.record(task.message, ending, now)
        self._send(task, ending.encoded, is_last=True)

    def cancel_unbegun(self, task: Task) -> None:
        report = task.report("result")
        report.outcome, report.finished_at = "cancelled", self._now()
        self.finish(task, Ending.of(report), time.monotonic())

    def has_expired(self, task: Task) -> bool:
        return task.message.expires_at is not None and task.message.expires_at < self._now()

    def release(self, task: Task) -> None:
        """Leave it to the scheduler to publish a task again."""
        self._let_go(task, task.report("released"))

    def give_back(self, task: Task) -> list[Receipt]:
        """Give up a task that never began, and return the messages to requeue."""
        if task.has_announced:
            self.release(task)
            return []
        self._stats.given_back += 1
        self._let_go(task, task.report("returned"))
        return task.take_receipts()

    def _let_go(self, task: Task, report: Report) -> None:
        task.stage = "ended"
        self._held_tasks.disown(task)
        self._send(task, encode_report(report), is_last=True)

    def _send(self, task: Task, encoded: bytes, is_last: bool) -> None:
        if is_last:
            task.drop_inputs()
        entry = Entry(task, encoded, is_last)
        self.unsent.append(entry)
        self.unsettled.add(entry)
        self._unsettled_bytes += len(encoded)
        task.unconfirmed += 1

    def settle(self, entries: list[Entry], is_gone: bool) -> None:
        """Ack the messages that these reports are about."""
        receipts: list[Receipt] = []
        held_tasks = self._held_tasks
        for task, encoded, is_last in entries:
            task.is_covered = True
            receipts += task.take_receipts()
            if not is_gone:
                continue
            self._unsettled_bytes -= len(encoded)
            task.unconfirmed -= 1
            if is_last:
                if held_tasks.by_attempt.get(attempt := task.attempt) is task:
                    held_tasks.reported.add(attempt)
                held_tasks.remove(task)
        if is_gone:
            self.unsettled.difference_update(entries)
            if self._stranded:
                self._stranded.difference_update(entries)
        else:
            self._stranded.update(entries)
        # A crash before this line reruns the job. An earlier ack could lose it.
        for subscription, tags in by_subscription(receipts):
            subscription.ack(tags)
