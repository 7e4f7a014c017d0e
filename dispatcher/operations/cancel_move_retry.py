"""Cancels runs, moves them to another time, and retries those that failed or were cancelled."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import LONGEST_DURATION, to_micros
from dispatcher.definitions.job import JobOptions
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.batches import wait_for_batch
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.changed_limits import lanes_of
from dispatcher.lifecycle.new_runs import set_first_state
from dispatcher.operations.run_targets import Target, unknown_id
from dispatcher.store import (
    attempts,
    batches,
    finished_runs,
    keyed_runs,
    limit_queues,
    runs,
)
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.lanes import BATCHES
from dispatcher.store.queries.runs_by_id import whole_run
from dispatcher.store.run_row import Origin, Reason, RunRow, State

Cancelled = Literal["cancelled", "requested", "finished", "not_found"]

# These are the reasons for which a retry of many runs leaves one alone.
PASSED_OVER = {
    "key_taken": "another run of the job has the same key",
    "job_removed": "the job has been removed",
    "refused": "a follow-up that was refused has to be enqueued again",
    "batch_pruned": "the batch is older than the retention time",
    "succeeded_late": "a success was reported late; retry such a run alone to repeat its work",
    "not_failed": "not failed or cancelled",
    "pruned": "pruned meanwhile",
}


def _lock(tx: Transaction, target: Target) -> list[RunRow]:
    """Lock the run with this id, or the one that it was merged into, or a key's unfinished runs."""
    if target.run_id is None:
        return runs.lock(tx, target.unfinished_ids(tx))
    for run in runs.lock(tx, [target.run_id]) or finished_runs.read(tx, [target.run_id]):
        if run.on_duplicate is not None:
            # The call stands for the run that it is about to be merged into.
            line = _lock(tx, Target(None, run.key or "", run.job))
            return [each for each in line if not each.was_published]
        return _lock(tx, Target(run.merged_into)) if run.merged_into else [run]
    raise unknown_id(tx, target.run_id)


def _free_lane(changes: ChangeSet, run: RunRow) -> None:
    limit_queues.release_lane(changes.tx, run.id)
    changes.lanes_to_wake.add((run.job, run.lane))


def cancel(tx: Transaction, target: Target) -> Cancelled:
    if not (found := _lock(tx, target)):
        return "not_found"
    changes = ChangeSet(tx)
    if found[0].holds_lane:
        _free_lane(changes, found[0])
        changes.write()
        return "cancelled"
    if found[0].finished_at is not None:
        return "finished"
    for run in found:
        transitions.cancel(changes, run, Reason.REQUESTED)
    changes.write()
    return "cancelled" if all(run.finished_at for run in found) else "requested"


def move(tx: Transaction, target: Target, after: int | None, at: int | None) -> str:
    if after is None and at is None:
        raise InvalidInput("give the new time, as after or at")
    if not (found := _lock(tx, target)):
        raise target.missing("unfinished run")
    last, changes = found[-1], ChangeSet(tx)
    if last.origin in (Origin.TRIGGER, Origin.BACKFILL):
        raise InvalidInput(f"run {last.id} stands for an instant of a trigger; edit the trigger")
    if last.reason == Reason.BATCH:
        raise InvalidInput(
            f"run {last.id} follows batch {last.parent}; move it once that has ended"
        )
    job = changes.options(last.job)
    movable = [r for r in found if not (r.finished_at or r.sends or r.state == State.RUNNING)]
    if job is None or not movable:
        raise InvalidInput(
            f"run {last.id} is {last.state}, so it is too late to move it; "
            "cancel it and enqueue another"
        )
    # A key's calls that are not yet settled move too, or the earliest time would win.
    for run in movable:
        transitions.reschedule(changes, run, job, tx.now + (after or 0) if at is None else at)
        runs.reschedule(tx, run)
    changes.write()
    return movable[-1].id


def cancel_each(
    tx: Transaction, ids: Sequence[str], dry_run: bool, frees_lanes: bool
) -> Counter[tuple[str, str]]:
    """Cancel these runs. Count them by job, and by a field of `CancelCounts`."""
    changes, counts = ChangeSet(tx), Counter[tuple[str, str]]()
    found = changes.track((runs.read if dry_run else runs.lock)(tx, ids))
    for run in found:
        transitions.cancel(changes, run, Reason.REQUESTED)
        counts[run.job, "cancelled" if run.finished_at else "requested"] += 1
    for run in finished_runs.read(tx, set(ids) - {run.id for run in found}):
        is_freed = frees_lanes and run.holds_lane
        counts[run.job, "lanes_freed" if is_freed else "finished"] += 1
        if is_freed and not dry_run:
            _free_lane(changes, run)
    if not dry_run:
        changes.write()
    return counts


@dataclass
class Retry:
    """Gives failed or cancelled runs a new attempt, with all their retries and no expiry.

    One call of the API makes one of these, which may serve several transactions.
    """

    # A cancelled run whose time is still to come waits for it, unless this is set.
    now: bool = False
    dry_run: bool = False
    # A run whose success was reported late has done its work. `strict` repeats it too.
    repeats_successes: bool = False
    ids: list[str] = field(default_factory=list)
    delayed: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)
    _key_holders: dict[tuple[str, str], str] = field(default_factory=dict)

    def of(self, tx: Transaction, ids: Sequence[str], strict: bool = False) -> None:
        """With `strict`, a run that cannot be retried is an error; otherwise it is counted."""
        changes, ended = ChangeSet(tx), finished_runs.read(tx, ids)
        if merged := {run.id: run.merged_into for run in ended if run.merged_into}:
            self.of(tx, list(dict.fromkeys(merged.get(each, each) for each in ids)), strict)
            return
        batch_ids = {_batch_of(run) for run in ended} - {""}
        if self.dry_run:
            kept: Container[str] = {each for each in batch_ids if batches.get(tx, each)}
        else:
            # Batches are locked before their runs, so that two retries cannot deadlock.
            kept, ended = batches.lock(tx, batch_ids), finished_runs.lock(tx, ids)
        found = changes.track(sorted(ended, key=attrgetter("id")) + runs.read(tx, ids))
        if missing := set(ids) - {run.id for run in found}:
            if strict:
                raise unknown_id(tx, min(missing))
            self.passed_over["pruned"] += len(missing)
        holders = keyed_runs.last_unfinished(tx, [run.job_and_key for run in found if run.key])
        self._key_holders |= {key: run.id for key, run in holders.items()}
        retried, brought_forward = [], []
        done = set() if strict or self.repeats_successes else attempts.succeeded_late(tx, ids)
        for run in found:
            if run.id in done and run.state in (State.FAILED, State.CANCELLED):
                self.passed_over["succeeded_late"] += 1
                continue
            job = changes.options(run.job)
            never_let_go = run.origin == Origin.BATCH and _lacks_summary(tx, run)
            if obstacle := self._obstacle(run, job, never_let_go and run.parent not in kept):
                if strict:
                    raise InvalidInput(f"cannot retry run {run.id}: {obstacle[1]}")
                self.passed_over[obstacle[0]] += 1
                continue
            assert job is not None
            is_early = run.scheduled_for > tx.now and not run.was_published
            if is_early and self.now:
                run.scheduled_for = tx.now
                brought_forward.append(run)
            self.delayed += is_early and not self.now
            retried.append(_reopened(tx, run, job, is_early))
            if never_let_go:
                changes.lanes_to_wake.add((BATCHES, _batch_of(wait_for_batch(run))))
        self.ids += [run.id for run in retried]
        if self.dry_run:
            return
        finished_runs.reopen(tx, retried)
        for run in brought_forward:
            runs.reschedule(tx, run)
        batches.reopen(
            tx, {_batch_of(run) for run in retried if run.batch or run.reason == Reason.BATCH}
        )
        changes.write()

    def _obstacle(
        self, run: RunRow, job: JobOptions | None, lacks_batch: bool
    ) -> tuple[str, str] | None:
        """Return a code and a sentence if the run cannot be retried. Otherwise it takes its key."""
        if run.state not in (State.FAILED, State.CANCELLED):
            return "not_failed", f"it is {run.state}; only a failed or cancelled run can be"
        if run.reason == Reason.REFUSED and run.state == State.FAILED:
            return "refused", "it is the record of a follow-up that was refused; enqueue that again"
        if lacks_batch:
            return "batch_pruned", "its batch is older than the retention time; enqueue another"
        if job is None:
            return "job_removed", f"its job {run.job!r} has been removed; define it again first"
        if run.key and (holder := self._key_holders.setdefault(run.job_and_key, run.id)) != run.id:
            return "key_taken", f"the unfinished run {holder} has its key; cancel that one first"
        return None


def _reopened(tx: Transaction, run: RunRow, job: JobOptions, is_early: bool) -> RunRow:
    # A run that was cancelled before its time still has its first attempt to come.
    if not is_early:
        transitions.begin_attempt(run)
    # The job's `per` may have changed since the run ended.
    run.lane = lanes_of(tx, job, [run.id], finished=True)[0][1] if job.per else ""
    run.failures = run.losses = 0
    run.finished_at = run.error = run.detail = None
    run.recovering, run.checked = False, bool(run.checked)
    run.merged_calls, run.expires = run.merged_calls or 0, to_micros(LONGEST_DURATION)
    return set_first_state(run, job, run.scheduled_for if is_early else tx.now, tx.now)


def _batch_of(run: RunRow) -> str:
    """Return the batch that a run is a member of or follows, if there is one."""
    return (run.parent if run.origin == Origin.BATCH else run.batch) or ""


def _lacks_summary(tx: Transaction, then: RunRow) -> bool:
    return (whole := whole_run(tx, then.id)) is None or whole.previous is None
