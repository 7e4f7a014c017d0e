"""Makes batches, and lets a batch's `then` go once its last member has ended."""

from collections.abc import Sequence

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import SECOND
from dispatcher.common.values import pack
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import run_for
from dispatcher.protocol.messages import PackedBatch, PackedRequest
from dispatcher.protocol.requests import (
    check_batch_bytes,
    check_request,
    refuse_key,
    refuse_nesting,
)
from dispatcher.store import batches, runs
from dispatcher.store.batches import BatchRow
from dispatcher.store.ids import new_id
from dispatcher.store.lanes import BATCHES, Note
from dispatcher.store.run_row import Origin, Reason, RunRow, State

MOST_FAILED_IDS = 10_000
# `then` has no timer of its own, but a waiting run with none would be in its lane's queue.
NEVER = 2**62


def make_batch(
    changes: ChangeSet, request: PackedBatch, parent: str | None = None
) -> tuple[BatchRow, list[RunRow]]:
    """Check a batch whole, and return it with its members and `then`. The caller stores them."""
    batch_id, then, last = new_id(changes.now), request.then, None
    made, size = [], 0
    for index, member in enumerate(request.members):
        made.append(run := _checked(changes, member, f"member {index}", Origin.ENQUEUE, parent))
        run.batch = batch_id
        # Each run has a copy of its job's data too, which the caller could not count.
        check_batch_bytes(size := size + len(run.data))
    if then is not None:
        made.append(last := wait_for_batch(_checked(changes, then, "then", Origin.BATCH, batch_id)))
    if not request.members:
        changes.lanes_to_wake.add((BATCHES, batch_id))
    after = None if then is None or then.at is not None else then.after or 0
    total, then_run = len(request.members), last.id if last else None
    return BatchRow(batch_id, total, then_run, after, parent, changes.now), made


def _checked(
    changes: ChangeSet, request: PackedRequest, name: str, origin: Origin, parent: str | None
) -> RunRow:
    try:
        if (run := run_for(changes, request, origin, parent)).key is not None:
            raise refuse_key(run.job)
    except InvalidInput as error:
        raise type(error)(f"{name} of the batch: {error}") from None
    return run


def wait_for_batch(run: RunRow) -> RunRow:
    """Make a batch's `then` wait until `serve` lets it go."""
    run.state, run.reason, run.detail = State.WAITING, Reason.BATCH, run.parent
    run.admitted, run.next_action_at = False, NEVER
    return run


def follow_up(changes: ChangeSet, request: PackedBatch, parent: RunRow) -> None:
    """Make the batch that a run asked for. If it is refused, each of its runs is on record."""
    every = [*request.members, *filter(None, [request.then])]
    try:
        if parent.batch is not None:
            raise refuse_nesting(parent.batch)
        for each in every:
            check_request(each)
        batch, made = make_batch(changes, request, parent.id)
    except InvalidInput as error:
        made = [transitions.refused_follow_up(changes, r, parent.id, str(error)) for r in every]
        now, then_run = changes.now, made[-1].id if request.then else None
        batch = BatchRow(new_id(now), len(request.members), then_run, None, parent.id, now, now)
        for run in made[: batch.total]:
            run.batch = batch.id
    batches.insert(changes.tx, [batch])
    changes.new_runs += made


def serve(changes: ChangeSet, notes: Sequence[Note]) -> list[RunRow]:
    """Mark those of the batches that have ended, and let their `then` go."""
    tx, by_id = changes.tx, {note.lane: note for note in notes}
    if not (idle := batches.with_none_unfinished(tx, by_id)):
        return []
    # A retry by hand locks the batch first. So under that lock, a second look is final.
    ours = batches.claim(tx, idle)
    for batch_id in batches.existing(tx, idle - {batch.id for batch in ours}):
        by_id[batch_id].wake_at = changes.now + SECOND
    idle = batches.with_none_unfinished(tx, [batch.id for batch in ours])
    ended = [batch for batch in ours if batch.id in idle]
    wanted = {batch.then_run for batch in ended if batch.then_run}
    claimed = {run.id: run for run in changes.track(runs.claim(tx, wanted))}
    locked, finished = runs.existing(tx, wanted - claimed.keys()), []
    for batch in ended:
        if batch.then_run in locked:
            by_id[batch.id].wake_at = changes.now + SECOND
            continue
        finished.append(batch.id)
        if (run := claimed.get(batch.then_run or "")) and run.reason == Reason.BATCH:
            _let_go(changes, batch, run)
    batches.finish(tx, finished)
    return list(claimed.values())


def _let_go(changes: ChangeSet, batch: BatchRow, run: RunRow) -> None:
    if (job := changes.options(run.job)) is None:
        transitions.cancel(changes, run, Reason.JOB_REMOVED)
        return
    summary = {"id": batch.id, "total": batch.total, **batches.counts(changes.tx, batch.id)}
    summary["failed_ids"] = batches.failed_ids(changes.tx, batch.id, MOST_FAILED_IDS)
    due_at = max(run.scheduled_for if batch.then_after is None else 0, changes.now)
    transitions.reschedule(changes, run, job, due_at + (batch.then_after or 0))
    runs.reschedule(changes.tx, run)
    runs.set_previous(changes.tx, run.id, pack({"batch": summary}))
