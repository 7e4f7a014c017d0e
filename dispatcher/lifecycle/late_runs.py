"""Applies a trigger's misfire policy to its stale runs, which have waited too long to start."""

from collections.abc import Sequence
from operator import attrgetter

from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store import limit_queues, waiting_runs
from dispatcher.store.run_row import Reason, RunRow, State

TriggerAndJob = tuple[str | None, str]
SKIP_IF_HELD = "skip_if_held"


def skip_late_runs(changes: ChangeSet, runs: Sequence[RunRow]) -> dict[TriggerAndJob, str]:
    """Skip the stale waiting runs of the triggers that these runs came from.

    Return the id of the oldest stale run that is already admitted, for each trigger and job.
    """
    ahead: dict[TriggerAndJob, str] = {}
    overdue: set[TriggerAndJob] = set()
    trigger_keys = {run.trigger for run in runs if run.trigger and run.stale_at is not None}
    for trigger, job, run_id, admitted in waiting_runs.stale(changes.tx, trigger_keys):
        if admitted:
            ahead[trigger, job] = min(run_id, ahead.get((trigger, job), run_id))
        else:
            overdue.add((trigger, job))
    held: dict[TriggerAndJob, list[RunRow]] = {}
    for run in changes.track(
        waiting_runs.claim_skippable(changes.tx, {t for t, _ in overdue if t})
    ):
        not_due = run.reason == Reason.DELAYED and (run.next_action_at or 0) > changes.now
        is_held = run.state == State.WAITING and not (run.admitted or not_due)
        if is_held and (run.trigger, run.job) in overdue:
            held.setdefault((run.trigger, run.job), []).append(run)
    for pair, waiting in held.items():
        waiting.sort(key=attrgetter("scheduled_for"))
        if not is_too_late(waiting[-1], changes.now):
            waiting.pop()
        if waiting:
            reason, detail = _cause(changes, waiting[0], ahead.get(pair))
            for run in waiting:
                transitions.skip(changes, run, reason, detail)
    return ahead


def is_too_late(run: RunRow, now: int) -> bool:
    """Say whether the run is stale and its trigger's policy is to skip late runs."""
    return run.misfire == "skip" and run.stale_at is not None and run.stale_at < now


def note_ready_in_time(run: RunRow) -> None:
    """Waiting for room is waiting for a worker, which is no reason to skip a run."""
    if run.misfire == "skip":
        run.misfire = SKIP_IF_HELD


def _cause(changes: ChangeSet, oldest: RunRow, ahead: str | None) -> tuple[Reason, str | None]:
    if oldest.reason == Reason.PAUSED:
        return Reason.PAUSED, oldest.detail
    if ahead is not None or oldest.reason == Reason.BEHIND:
        return Reason.MISFIRE, ahead or oldest.detail
    if oldest.reason == Reason.OVERLAP:
        holders = limit_queues.holders(changes.tx, [(oldest.job, oldest.lane)])
        return Reason.OVERLAP, holders[0].id if holders else None
    is_limited = oldest.reason in (Reason.RATE_LIMIT, Reason.HELD)
    return Reason.MISFIRE, oldest.reason if is_limited else None
