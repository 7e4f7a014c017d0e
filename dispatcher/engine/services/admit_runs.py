"""Moves waiting runs to pending: when their delays end, and as their limits allow."""

from collections.abc import Sequence
from datetime import timedelta

from dispatcher.common.times import SECOND
from dispatcher.common.values import describe_error
from dispatcher.engine.run_batches import work_on_runs
from dispatcher.engine.service import AT_ONCE, UNTIL_WOKEN, Service, bisect_failures, log
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.active_pauses import ActivePauses
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.keys import settle_stored
from dispatcher.lifecycle.late_runs import skip_late_runs
from dispatcher.lifecycle.limits import RECHECK, serve_woken
from dispatcher.lifecycle.new_runs import reason_for_limit
from dispatcher.lifecycle.too_new import claim_understood, hold_if_too_new
from dispatcher.store import lanes, waiting_runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Lane, Reason, RunRow, State
from dispatcher.store.store import Store

BATCH = 500
# The earlier run wakes those behind it when it starts, so this recheck is only a fallback.
BEHIND_RECHECK = 60 * SECOND


class AdmitRuns(Service):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._has_served = False

    def step(self) -> timedelta:
        timed = work_on_runs(self._store, _claim, _route)
        with self._store.read() as tx:
            due = lanes.due(tx, BATCH)
        self._has_served = False
        if due:
            bisect_failures(due, self._serve, self._set_aside)
        return AT_ONCE if timed or self._has_served else UNTIL_WOKEN

    def _serve(self, due: Sequence[Lane]) -> None:
        with self._store.work() as tx:
            changes = ChangeSet(tx)
            serve_woken(changes, due)
            changes.write()
        self._has_served |= changes.has_served

    def _set_aside(self, lane: Lane, error: Exception) -> None:
        log.error("the waiting runs of %r are set aside: %s", lane, describe_error(error))
        with self._store.work() as tx:
            for note in lanes.take(tx, [lane]).values():
                note.wake_at = tx.now + RECHECK
                lanes.add(tx, [note])


def _claim(tx: Transaction) -> list[RunRow]:
    return waiting_runs.claim_due(tx, BATCH) or claim_understood(tx, BATCH)


def _route(changes: ChangeSet, due: list[RunRow]) -> None:
    """Admit each run whose timer has ended, or put it in its lane's queue, or hold it again."""
    if in_line := [run for run in due if run.key is not None and not run.holds_key]:
        settle_stored(changes, in_line)
        # Settling may have ended any of these runs, made it pending, or given it a later time.
        due = [run for run in due if run.next_action_at and run.next_action_at <= changes.now]
        due = [run for run in due if run.key is None or run.holds_key]
    ahead = skip_late_runs(changes, due)
    pauses = ActivePauses.over_runs(changes, due)
    for run in sorted(due, key=lambda run: (run.next_action_at or 0, run.id)):
        if run.state == State.PENDING:
            transitions.return_to_backlog(changes, run)
        if run.state != State.WAITING or transitions.expire(changes, run) or pauses.hold_back(run):
            continue
        job = changes.options(run.job)
        earlier = None if run.admitted or not run.stale_at else ahead.get((run.trigger, run.job))
        if job is None:
            transitions.cancel(changes, run, Reason.JOB_REMOVED)
        elif hold_if_too_new(changes, run, job):
            continue
        elif earlier is not None and job.overlap == "allow":
            transitions.hold(changes, run, Reason.BEHIND, earlier, changes.now + BEHIND_RECHECK)
        elif job.is_limited:
            transitions.hold(changes, run, reason_for_limit(job), None, None)
        else:
            transitions.admit(changes, run, job)
