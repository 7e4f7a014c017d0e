"""Reads the results queue, applies what it holds, and acks only after the commit."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from dispatcher.broker.interface import Subscription
from dispatcher.common.errors import StoreBusy
from dispatcher.common.values import describe_error
from dispatcher.engine import run_batches
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.publish_handoff import Batch, Handoff, lease_what_fits
from dispatcher.engine.queue_reader import QueueReader
from dispatcher.engine.report_decoding import Inbound, decode, inboxes
from dispatcher.engine.service import AT_ONCE, IDLE, Service, bisect_failures, log
from dispatcher.engine.services.apply_deferred_reports import defer, send_commands
from dispatcher.engine.services.send_markers import note_markers
from dispatcher.engine.windows import Windows
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.heartbeats import check_holdings, note_announcements, note_workers
from dispatcher.lifecycle.limits import serve_woken
from dispatcher.lifecycle.reports import ReportBatch
from dispatcher.operations.dead_letters import keep
from dispatcher.protocol.messages import Heartbeat, Marker, Report, Reports
from dispatcher.store.backlog import BATCH_BYTES, load_payloads
from dispatcher.store.run_row import Origin
from dispatcher.store.store import Store

REPORTS_PER_BATCH = 1000
# With more runs than this, the transactions that are saved matter less than the memory.
MOST_LEASED = 32
STUCK_AFTER_SECONDS = 10.0


class CollectReports(Service):
    def __init__(
        self,
        store: Store,
        consuming: ReconnectingLink,
        control: ReconnectingLink,
        deferred: Service,
        declarations: Service,
        handoff: Handoff,
        windows: Windows,
    ) -> None:
        super().__init__()
        # `RecoverRuns` reads these to find lost messages. See `ReportBatch.latest_started`.
        self.latest_started: deque[dict[tuple[str, int], int]] = deque(maxlen=1000)
        self._store = store
        self._consuming = consuming
        self._control = control
        self._deferred = deferred
        self._declarations = declarations
        self._handoff = handoff
        self._windows = windows
        self._reader = QueueReader(consuming, self.wakeup.set)
        self._subscription: Subscription | None = None
        self._batch: list[Inbound] = []
        self._batch_since: float | None = None
        self._resubscribed = True

    def step(self) -> timedelta:
        subscription = self._subscribe()
        # A batch is kept through a short store outage, as requeueing uses up its delivery limit.
        self._batch = self._batch or self._decode_some()
        if not self._batch:
            return IDLE
        self._batch_since = self._batch_since or time.monotonic()
        bisect_failures(self._batch, self._apply, self._isolate_failure, even_if_busy=True)
        batch, self._batch, self._batch_since = self._batch, [], None
        subscription.ack([each.delivery.tag for each in batch if not each.problems])
        if unusable := [each for each in batch if each.problems]:
            try:
                self._keep_as_dead_letters(unusable)
            except BaseException:
                subscription.close()
                raise
            subscription.ack([each.delivery.tag for each in unusable])
        return AT_ONCE

    def _keep_as_dead_letters(self, unusable: Sequence[Inbound]) -> None:
        queue = self._consuming.results_queue
        with self._store.work() as tx:
            for each in unusable:
                keep(tx, each.delivery.message, queue, each.problems[0], each.answers)

    def disconnect_if_stuck(self) -> None:
        """The watchdog's thread calls this, since ours may be blocked on the store."""
        since = self._batch_since
        if since is not None and time.monotonic() - since > STUCK_AFTER_SECONDS:
            log.warning("reports are not reaching the store, so any other scheduler may take them")
            self._batch_since = None
            self._consuming.close()

    def _subscribe(self) -> Subscription:
        if self._subscription is None or not self._subscription.is_active:
            self._batch, self._batch_since, self._resubscribed = [], None, True
            self._subscription = self._reader.subscribe(self._consuming.results_queue)
        return self._subscription

    def _decode_some(self) -> list[Inbound]:
        batch, entries, size = [], 0, 0
        while self._reader.arrived and entries < REPORTS_PER_BATCH and size < BATCH_BYTES:
            batch.append(inbound := decode(self._reader.arrived.popleft()))
            entries += len(inbound.content.reports) if isinstance(inbound.content, Reports) else 1
            size += len(inbound.delivery.message.body)
        return batch

    def _apply(self, batch: Sequence[Inbound], may_fill: bool = True) -> None:
        try:
            # A short wait is enough for the locks that `PublishRuns` takes.
            self._commit(batch, may_wait=True, may_fill=may_fill)
        except StoreBusy:
            self._commit(batch, may_wait=False, may_fill=may_fill)

    def _commit(self, batch: Sequence[Inbound], may_wait: bool, may_fill: bool) -> None:
        """Apply a batch. Unless it `may_wait`, defer each report that could meet a lock."""
        beats = [each.content for each in batch if isinstance(each.content, Heartbeat)]
        markers = [each.content.sent_at for each in batch if isinstance(each.content, Marker)]
        received = [
            (each, each.content.worker, report)
            for each in batch
            if isinstance(each.content, Reports)
            for report in each.content.reports
        ]
        reported = {report.run_id for _, _, report in received}
        inbox_of = inboxes(batch, self._control.namespace)
        with self._store.work("least" if may_wait else "short") as tx:
            note_workers(tx, beats)
            changes, blocked = ChangeSet(tx), []
            reports = ReportBatch(changes, reported, may_wait)
            for each, worker, report in received:
                # A follow-up may have to wait for a transaction that is defining its job.
                if report.run_id in reports.blocked or (report.follow_ups and not may_wait):
                    blocked.append((worker, report))
                elif each.answers and not reports.knows(report.run_id):
                    each.problems.append(f"it answers {report.run_id!r}, an unknown run")
                else:
                    reports.report(worker, report)
            leased = self._fill_freed_places(changes) if may_fill else None
            changes.write()
            blocked += check_holdings(changes, beats, reported, reports.commands)
            defer(tx, blocked, inbox_of)
            note_announcements(tx, beats, reports.commands)
            marked = note_markers(tx, markers, self._resubscribed)
        if leased is not None:
            self._handoff.put(leased)
        self._resubscribed = self._resubscribed and not marked
        if blocked:
            self._deferred.wakeup.set()
        if any(beat.announcement or beat.draining or beat.leaving for beat in beats):
            self._declarations.wakeup.set()
        if reports.latest_started:
            self.latest_started.append(reports.latest_started)
        send_commands(self._control, reports.commands, inbox_of)

    def _fill_freed_places(self, changes: ChangeSet) -> Batch | None:
        """Admit and lease the next runs in this transaction, which saves two others."""
        if not (changes.lanes_to_wake and self._handoff.is_free):
            return None
        # A run with a key must first be checked for open calls, and a batch's `then` for pauses.
        admitted = [
            run
            for run in serve_woken(changes)
            if run.key is None and run.origin != Origin.BATCH and not run.sends
        ]
        if not 0 < len(admitted) <= MOST_LEASED:
            return None
        load_payloads(changes.tx, admitted)
        options = lease_what_fits(changes, admitted, self._windows)
        leased = [run for run in admitted if run.sends]
        for run in leased:
            changes.update(run)
        return Batch(leased, options, changes.now) if leased else None

    def _isolate_failure(self, inbound: Inbound, error: Exception) -> None:
        """Find the reports at fault in a message that failed alone, and apply its other reports."""

        def apply(reports: Sequence[Report]) -> None:
            # The fault may lie with a run that waits for a freed place, and not with a report.
            self._apply([replace(inbound, content=Reports(worker, list(reports)))], may_fill=False)

        def at_fault(report: Report, error: Exception) -> None:
            if isinstance(error, StoreBusy):
                with self._store.work() as tx:
                    defer(tx, [(worker, report)], inboxes([inbound], self._control.namespace))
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
