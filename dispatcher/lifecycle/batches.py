"""Makes batches, and lets a batch's `then` go once its last member has ended."""

from collections.abc import Sequence

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import SECOND
from dispatcher.common.values import pack
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import run_for
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import batches, runs
from dispatcher.store.batches import BatchRow
from dispatcher.store.ids import new_id
from dispatcher.store.lanes import BATCHES, Note
from dispatcher.store.run_row import Origin, Reason, RunRow, State

MOST_FAILED_IDS = 10_000
# `then` has no timer of its own, but a waiting run with none would be in its lane's queue.
NEVER = 2**62


def make_batch(
    changes: ChangeSet,
    members: Sequence[PackedRequest],
    then: PackedRequest | None,
    parent: str | None = None,
) -> tuple[BatchRow, list[RunRow]]:
    """Check a batch whole, and return it with its runs. The caller stores both."""
    batch_id = new_id(changes.now)
    made = [run_for(changes, request, Origin.ENQUEUE, parent) for request in members]
    for run in made:
        run.batch = batch_id
    last = run_for(changes, then, Origin.BATCH, batch_id) if then else None
    if last is not None:
        last.state, last.reason, last.detail = State.WAITING, Reason.BATCH, batch_id
        last.admitted, last.next_action_at = False, NEVER
        made.append(last)
    if keyed := next((run for run in made if run.key is not None), None):
        raise InvalidInput(
            f"a run of {keyed.job!r} in the batch has a key, debounce or unique_for, "
            "so it could be merged into a run outside the batch; remove that"
        )
    if not members:
        changes.lanes_to_wake.add((BATCHES, batch_id))
    after = None if then is None or then.at is not None else then.after or 0
    row = BatchRow(batch_id, len(members), last.id if last else None, after, parent, changes.now)
    return row, made


def serve(changes: ChangeSet, notes: Sequence[Note]) -> list[RunRow]:
    tx, by_id = changes.tx, {note.lane: note for note in notes}
    ended = batches.just_ended(tx, list(by_id))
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
