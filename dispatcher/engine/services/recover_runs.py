"""Recovers runs whose leases have ended, or whose messages are lost."""

from collections import deque
from datetime import timedelta

from dispatcher.common.times import SECOND
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.run_batches import work_on_runs
from dispatcher.engine.service import AT_ONCE, IDLE, Service, log
from dispatcher.lifecycle import replies, transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.protocol.requests import PRIORITIES
from dispatcher.store import leases
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.store import Store

# This outlasts any publish, yet lets another scheduler take over promptly from a dead one.
PUBLISH_LEASE = 15 * SECOND
BATCH = 500
SUSPECTS_PER_BATCH = 5000
# A worker does not report a delivery during its first second.
GRACE = 2 * SECOND
# RabbitMQ 4.0 to 4.2 have two priority classes, which they interleave. The high one starts here.
HIGH_PRIORITY = 5

_OVERTAKEN = "a run that was sent after it has started"
_EMPTY = "its queue was found empty or missing"
_UNMARKED = "the scheduler that was publishing it went silent"


class RecoverRuns(Service):
    def __init__(
        self,
        store: Store,
        control: ReconnectingLink,
        latest_started: deque[dict[tuple[str, int], int]],
    ) -> None:
        super().__init__()
        self._store = store
        self._control = control
        self._latest_started = latest_started

    def step(self) -> timedelta:
        expired = work_on_runs(self._store, _claim_expired, _expire_unless_in_line)
        with self._store.read() as tx:
            before = _heard_until(tx) - GRACE
            overdue = {queue: at for queue, at in leases.oldest_by_queue(tx) if at < before}
        statuses = self._control.job_queue_statuses(overdue)
        empty = [queue for queue, status in statuses.items() if not status.ready]
        suspected = self._suspect_lost_messages(overdue, empty, before)
        return AT_ONCE if expired or suspected == SUSPECTS_PER_BATCH else IDLE

    def _suspect_lost_messages(self, overdue: dict[str, int], empty: list[str], before: int) -> int:
        latest_started: dict[tuple[str, int], int] = {}
        while self._latest_started:
            for kind, sent_at in self._latest_started.popleft().items():
                latest_started[kind] = max(sent_at, latest_started.get(kind, 0))
        # Runs that were confirmed before a later one was sent should have started before it did.
        evidence = [
            (queue, min(sent_at, before), range(priority, _class_end(priority)), _OVERTAKEN)
            for (queue, priority), sent_at in latest_started.items()
            if overdue.get(queue, sent_at) < sent_at
        ]
        evidence += [(queue, before, PRIORITIES, _EMPTY) for queue in empty]
        if not evidence:
            return 0
        with self._store.work() as tx:
            return max(leases.suspect(tx, *each, SUSPECTS_PER_BATCH) for each in evidence)


def _class_end(priority: int) -> int:
    return HIGH_PRIORITY if priority < HIGH_PRIORITY else 256


def _heard_until(tx: Transaction) -> int:
    """Return the time up to which reports are applied, or zero if the marker is in the future."""
    marker_at = leases.marker_at(tx)
    return marker_at if marker_at <= tx.now else 0


def _claim_expired(tx: Transaction) -> list[RunRow]:
    unmarked = leases.claim_unmarked(tx, PUBLISH_LEASE, BATCH)
    return unmarked + leases.claim_expired(tx, _heard_until(tx), BATCH)


def _expire_unless_in_line(changes: ChangeSet, expired: list[RunRow]) -> None:
    heard_until, is_crowded = _heard_until(changes.tx), len(expired) >= BATCH
    in_line = replies.extend_those_in_line(changes, expired, heard_until, is_crowded)
    _expire(changes, [run for run in expired if run not in in_line])


def _expire(changes: ChangeSet, expired: list[RunRow]) -> None:
    for run in expired:
        if run.queue is None and run.state != State.PENDING:
            replies.time_out(changes, run)
        elif run.state == State.RUNNING:
            error = f"worker {run.worker} went silent while running it"
            transitions.lose(changes, run, error, with_worker=True)
        elif run.state == State.PENDING:
            _log_sending_again(run, _UNMARKED)
            transitions.send_again(changes, run, Reason.UNCONFIRMED, _UNMARKED, at_once=True)
        elif run.cancel is not None:
            transitions.finish(changes, run, State.CANCELLED)
        else:
            evidence = f"{run.detail or _EMPTY}, and no worker has mentioned it since"
            _log_sending_again(run, evidence)
            transitions.send_again(changes, run, Reason.MESSAGE_LOST, evidence, at_once=True)
        if run.state == State.FAILED:
            transitions.log_failure(run)


def _log_sending_again(run: RunRow, evidence: str) -> None:
    about = {"run_id": run.id, "job": run.job, "attempt": run.attempt}
    log.warning("sending the run again: %s (run %s)", evidence, run.id, extra=about)


def reclaim_everything(store: Store) -> None:
    """Recover every queued and running run, since an embedded broker ends with its process."""
    while work_on_runs(store, lambda tx: leases.claim_held(tx, BATCH), _expire):
        pass
