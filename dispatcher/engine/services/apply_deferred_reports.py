"""Applies the reports that `CollectReports` had to leave, so that they hold up no others."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta

from dispatcher.broker.interface import BrokerRefused, BrokerUnavailable, Message
from dispatcher.common.errors import StoreBusy
from dispatcher.common.times import SECOND
from dispatcher.engine import run_batches
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.service import AT_ONCE, IDLE, Service, bisect_failures
from dispatcher.formats.replies import Reply, correlation_id, read_reply
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.reports import EVERY_WORKER, ReportBatch
from dispatcher.protocol.codec import decode_inbound, encode_reports
from dispatcher.protocol.messages import Command, Report, Reports
from dispatcher.store import deferred_reports
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.deferred_reports import DeferredRow
from dispatcher.store.ids import new_id
from dispatcher.store.store import Store

# Each report that is still blocked can cost a wait for a lock, so batches are small.
BATCH = 32
PAUSE = SECOND


def defer(
    tx: Transaction, blocked: Sequence[tuple[str, Report]], inbox_of: Mapping[str, str]
) -> None:
    rows = []
    for worker, report in blocked:
        if isinstance(report, Reply):
            # A reply is kept as it came. It has no inbox, so that column holds its correlation id.
            inbox, body = correlation_id(report.run_id, report.attempt), report.body
        else:
            inbox, body = inbox_of.get(worker, ""), encode_reports(Reports(worker, [report]))
        rows.append(DeferredRow(new_id(tx.now), report.run_id, worker, inbox, 0, tx.now, body))
    deferred_reports.insert(tx, rows)


def _report_in(row: DeferredRow) -> Report:
    if not row.worker:
        return read_reply(Message("", "", row.report, {"correlation_id": row.inbox}))
    content = decode_inbound(row.report)
    assert isinstance(content, Reports)
    return content.reports[0]


def send_commands(
    control: ReconnectingLink, by_worker: Mapping[str, list[Command]], inbox_of: Mapping[str, str]
) -> None:
    inbox_of = {**inbox_of, EVERY_WORKER: EVERY_WORKER}
    # Workers ask again for a command that is lost.
    with suppress(BrokerUnavailable, BrokerRefused):
        control.command({inbox_of[worker]: commands for worker, commands in by_worker.items()})


class ApplyDeferredReports(Service):
    def __init__(self, store: Store, control: ReconnectingLink) -> None:
        super().__init__()
        self._store = store
        self._control = control
        self._has_worked = False

    def step(self) -> timedelta:
        with self._store.read() as tx:
            due = deferred_reports.due(tx, PAUSE, BATCH)
        self._has_worked = False
        if due:
            bisect_failures(due, self._apply, self._give_up_for_now, even_if_busy=True)
        return AT_ONCE if self._has_worked else IDLE

    def _apply(self, ids: Sequence[str]) -> None:
        with self._store.work("least") as tx:
            rows, changes = deferred_reports.claim(tx, ids), ChangeSet(tx)
            reports = ReportBatch(changes, {row.run_id for row in rows}, wait_for_locks=False)
            ready = [row for row in rows if row.run_id not in reports.blocked]
            for row in ready:
                reports.report(row.worker, _report_in(row))
            changes.write()
            deferred_reports.delete(tx, [row.id for row in ready])
            deferred_reports.postpone(tx, [row.id for row in rows if row not in ready], PAUSE)
        self._has_worked |= bool(rows)
        send_commands(self._control, reports.commands, {row.worker: row.inbox for row in rows})

    def _give_up_for_now(self, report_id: str, error: Exception) -> None:
        with self._store.work() as tx:
            for row in deferred_reports.claim(tx, [report_id]):
                if isinstance(error, StoreBusy):
                    deferred_reports.postpone(tx, [row.id], PAUSE)
                    self._has_worked = True
                else:
                    run_batches.set_aside_in(tx, row.run_id, error)
                    deferred_reports.delete(tx, [row.id])
