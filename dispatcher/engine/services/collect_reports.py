"""Reads the reports queue, applies what it holds, and acks only after the commit."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from dispatcher.broker.interface import BrokerRefused, BrokerUnavailable, Delivery, Subscription
from dispatcher.common.errors import StoreBusy
from dispatcher.common.values import describe_error
from dispatcher.engine import run_batches
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.report_decoding import Inbound, addressed, decode
from dispatcher.engine.service import AT_ONCE, IDLE, Service, bisect_failures, log
from dispatcher.engine.services.send_markers import note_markers
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.reports import ReportBatch
from dispatcher.protocol.messages import Heartbeat, Held, Marker, Report, Reports
from dispatcher.store import nodes
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.pending_runs import BATCH_BYTES
from dispatcher.store.store import Store

PREFETCH = 256
REPORTS_PER_BATCH = 1000
DEFER_SECONDS = 1.0
STUCK_AFTER_SECONDS = 10.0
_WORKER_DETAILS = ("host", "pid", "queues", "handlers", "concurrency", "busy")


class CollectReports(Service):
    def __init__(
        self, store: Store, consuming: ReconnectingLink, control: ReconnectingLink
    ) -> None:
        super().__init__()
        # `RecoverRuns` reads these to find lost messages. See `ReportBatch.latest_started`.
        self.latest_started: deque[dict[tuple[str, int], int]] = deque(maxlen=1000)
        self._store = store
        self._consuming = consuming
        self._control = control
        self._subscription: Subscription | None = None
        self._arrived: deque[Delivery] = deque()
        self._batch: list[Inbound] = []
        self._batch_since: float | None = None
        self._deferred: list[Inbound] = []
        self._deferred_until = 0.0
        self._resubscribed = True
        # Only the first try at new messages waits for a locked run. That is enough for the brief
        # locks of `PublishRuns`.
        self._may_wait = False

    def step(self) -> timedelta:
        subscription = self._subscribe()
        # A batch is kept through a short store outage, as requeueing uses up its delivery limit.
        self._batch = self._batch or self._retry_deferred()
        self._may_wait = not self._batch
        self._batch = self._batch or self._decode_some()
        if not self._batch:
            return IDLE
        began = time.monotonic()
        self._batch_since = self._batch_since or began
        bisect_failures(self._batch, self._apply, self._isolate_failure, even_if_busy=True)
        batch = [each for each in self._batch if not each.deferred]
        if not self._deferred:
            # The oldest deferred report sets the time, or newer ones could postpone it until its
            # lease ended. Other reports get at least as much time as this batch has just taken.
            ended = time.monotonic()
            self._deferred_until = ended + max(DEFER_SECONDS, ended - began)
        self._deferred += [each for each in self._batch if each.deferred]
        self._batch, self._batch_since = [], None
        subscription.ack([each.delivery.tag for each in batch if not each.problems])
        try:
            for each in batch:
                if each.problems:
                    self._control.set_aside(subscription, each.delivery, each.problems[0])
        except BaseException:
            subscription.close()
            raise
        return AT_ONCE

    def disconnect_if_stuck(self) -> None:
        """The watchdog's thread calls this, since ours may be blocked on the store."""
        since = self._batch_since
        if since is not None and time.monotonic() - since > STUCK_AFTER_SECONDS:
            log.warning("reports are not reaching the store, so any other scheduler may take them")
            self._batch_since = None
            self._consuming.close()

    def _subscribe(self) -> Subscription:
        if self._subscription is None or not self._subscription.is_active:
            if self._subscription is not None:
                # The broker redelivers what was unacked, and a new link declares the queue again.
                self._subscription = None
                self._consuming.close()
            arrived: deque[Delivery] = deque()

            def on_deliveries(deliveries: list[Delivery]) -> None:
                arrived.extend(deliveries)
                self.wakeup.set()

            self._arrived, self._batch, self._resubscribed = arrived, [], True
            self._batch_since, self._deferred = None, []
            try:
                link = self._consuming.link()
                queue = self._consuming.reports_queue
                self._subscription = link.consume(queue, PREFETCH, on_deliveries)
            except BaseException:
                self._consuming.close()
                raise
        return self._subscription

    def _retry_deferred(self) -> list[Inbound]:
        if not self._deferred or time.monotonic() < self._deferred_until:
            return []
        # Workers no longer send heartbeats for these runs, so we renew the leases ourselves.
        held = [
            Held(r.run_id, r.attempt, r.delivery) for each in self._deferred for r in each.deferred
        ]
        with self._store.work() as tx:
            changes, beat = ChangeSet(tx), Heartbeat("", tx.now, held=held)
            ReportBatch(changes, [beat]).heartbeat(beat)
            changes.write()
        batch, self._deferred = self._deferred, []
        for each in batch:
            assert isinstance(each.content, Reports)
            each.content.reports, each.deferred = each.deferred, []
        return batch

    def _decode_some(self) -> list[Inbound]:
        batch, entries, size = [], 0, 0
        while self._arrived and entries < REPORTS_PER_BATCH and size < BATCH_BYTES:
            batch.append(inbound := decode(self._arrived.popleft()))
            entries += len(inbound.content.reports) if isinstance(inbound.content, Reports) else 1
            size += len(inbound.delivery.message.body)
        return batch

    def _apply(self, batch: Sequence[Inbound]) -> None:
        contents = [each.content for each in batch]
        may_wait, self._may_wait = self._may_wait, False
        deferred: list[tuple[Inbound, Report]] = []
        with self._store.work() as tx:
            changes = ChangeSet(tx)
            said = [each for each in contents if not isinstance(each, Marker)]
            reports = ReportBatch(changes, said, wait_for_locks=may_wait)
            for each in batch:
                if isinstance(each.content, Heartbeat):
                    reports.heartbeat(each.content)
                elif isinstance(each.content, Reports):
                    for report in each.content.reports:
                        if report.run_id in reports.locked:
                            deferred.append((each, report))
                            continue
                        if each.is_reply and not reports.knows(report.run_id):
                            each.problems.append(f"it answers {report.run_id!r}, an unknown run")
                        reports.report(each.content.worker, report)
            changes.write()
            _note_workers(tx, [each for each in contents if isinstance(each, Heartbeat)])
            markers = [each.sent_at for each in contents if isinstance(each, Marker)]
            marked = note_markers(tx, markers, self._resubscribed)
        for each, report in deferred:
            each.deferred.append(report)
        self._resubscribed = self._resubscribed and not marked
        if reports.latest_started:
            self.latest_started.append(reports.latest_started)
        with suppress(BrokerUnavailable, BrokerRefused):
            self._control.command(addressed(reports.commands, batch, self._control.namespace))

    def _isolate_failure(self, inbound: Inbound, error: Exception) -> None:
        """Find the reports at fault in a message that failed alone, and apply its other reports."""

        def apply(reports: Sequence[Report]) -> None:
            self._apply([replace(inbound, content=Reports(worker, list(reports)))])

        def at_fault(report: Report, error: Exception) -> None:
            if isinstance(error, StoreBusy):
                inbound.deferred.append(report)
                # We are not stuck: the store answered, and another scheduler would do no better.
                self._batch_since = time.monotonic()
            else:
                inbound.problems.append(f"a report could not be applied: {describe_error(error)}")
                run_batches.set_aside(self._store, report.run_id, error)

        if isinstance(inbound.content, Reports) and inbound.content.reports:
            worker = inbound.content.worker
            bisect_failures(inbound.content.reports, apply, at_fault, even_if_busy=True)
        elif isinstance(error, StoreBusy):
            # Skipping a heartbeat but not the markers after it could end a live worker's lease.
            raise error
        else:
            inbound.problems.append(f"it could not be applied: {describe_error(error)}")


def _note_workers(tx: Transaction, beats: Sequence[Heartbeat]) -> None:
    rows = []
    for beat in {beat.worker: beat for beat in beats}.values():
        details = {name: getattr(beat, name) for name in _WORKER_DETAILS}
        details["clock_offset"] = beat.sent_at - tx.now
        rows.append((beat.worker, "worker", beat.leaving, details))
    nodes.beat(tx, rows)
