"""Moves waiting runs to pending: when their delays end, and as their jobs' limits allow."""

from collections.abc import Sequence
from datetime import timedelta

from dispatcher.common.errors import StoreBusy
from dispatcher.common.times import SECOND
from dispatcher.common.values import describe_error
from dispatcher.engine.run_batches import work_on_runs
from dispatcher.engine.service import AT_ONCE, UNTIL_WOKEN, Service, bisect_failures, log
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.active_pauses import ActivePauses
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.keys import settle_stored
from dispatcher.lifecycle.late_runs import skip_late_runs
from dispatcher.lifecycle.limits import RECHECK, LimitQueue
from dispatcher.lifecycle.too_new import claim_understood, hold_if_too_new
from dispatcher.store import jobs, waiting_runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.store import Store

BATCH = 500
LIMIT_QUEUES_PER_STEP = 50
# The earlier run wakes those behind it when it starts, so this recheck is only a fallback.
BEHIND_RECHECK = 60 * SECOND


class AdmitRuns(Service):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._served = 0

    def step(self) -> timedelta:
        try:
            timed = work_on_runs(self._store, _claim, _route)
        except StoreBusy:
            timed = work_on_runs(self._store, _claim, _route_around_locked_jobs)
        with self._store.read() as tx:
            due = jobs.due_limit_queues(tx, LIMIT_QUEUES_PER_STEP)
        self._served = 0
        if due:
            bisect_failures(due, self._serve, self._set_aside)
        return AT_ONCE if timed or self._served else UNTIL_WOKEN

    def _serve(self, keys: Sequence[str]) -> None:
        with self._store.work() as tx:
            served = []
            for key, rate_next_at in jobs.claim_limit_queues(tx, keys).items():
                queue = LimitQueue(tx, key, rate_next_at)
                served.append((key, queue.serve(), queue.rate_next_at))
            jobs.save_limit_queues(tx, served)
        self._served += len(served)

    def _set_aside(self, key: str, error: Exception) -> None:
        log.error("the waiting runs of job %r are set aside: %s", key, describe_error(error))
        with self._store.work() as tx:
            for rate_next_at in jobs.claim_limit_queues(tx, [key]).values():
                jobs.save_limit_queues(tx, [(key, tx.now + RECHECK, rate_next_at)])


def _claim(tx: Transaction) -> list[RunRow]:
    return waiting_runs.claim_due(tx, BATCH) or claim_understood(tx, BATCH)


def _route_around_locked_jobs(changes: ChangeSet, due: list[RunRow]) -> None:
    """Put off the runs of any job that a caller's open transaction has changed."""
    free = jobs.claim_limit_queues(changes.tx, {run.job for run in due})
    locked = {run.job for run in due if changes.options(run.job)} - free.keys()
    for run in due:
        if run.job in locked:
            run.next_action_at = changes.now + SECOND
            changes.update(run)
    _route(changes, [run for run in due if run.job not in locked])


def _route(changes: ChangeSet, due: list[RunRow]) -> None:
    """Admit each run whose timer has ended, or put it in its limit queue, or make it wait again."""
    if in_line := [run for run in due if run.key is not None and not run.holds_key]:
        settle_stored(changes, in_line)
        # Settling may have ended any of these runs, made it pending, or given it a later time.
        due = [run for run in due if run.next_action_at and run.next_action_at <= changes.now]
        due = [run for run in due if run.key is None or run.holds_key]
    ahead = skip_late_runs(changes, due)
    pauses = ActivePauses.over_runs(changes, due)
    for run in due:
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
        elif job.overlap != "allow":
            transitions.hold(changes, run, Reason.OVERLAP, None, None)
        elif job.rate_limit is not None:
            transitions.hold(changes, run, Reason.RATE_LIMIT, None, None)
        else:
            transitions.admit(changes, run, job)
