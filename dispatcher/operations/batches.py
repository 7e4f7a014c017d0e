"""Stores batches, says how far they have come, and cancels or retries their members."""

from dataclasses import asdict
from typing import Any

from dispatcher.common.errors import InvalidInput, NotFound, short_repr
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.batches import make_batch
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.operations import cancel_move_retry
from dispatcher.operations.chunks import chunks
from dispatcher.operations.records import BatchProgress, BatchRecord, instant
from dispatcher.protocol.messages import PackedBatch
from dispatcher.store import batches, limit_queues, runs
from dispatcher.store.batches import BatchRow
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason


def store_batch(tx: Transaction, request: PackedBatch) -> tuple[BatchRow, list[str]]:
    """Return the batch, and the ids of its members."""
    changes = ChangeSet(tx)
    # Every check comes before the first row is written, since the transaction may be the caller's.
    batch, made = make_batch(changes, request)
    batches.insert(tx, [batch])
    for some in chunks(made):
        changes.new_runs = list(some)
        changes.write()
    changes.write()
    return batch, [run.id for run in made[: batch.total]]


def checked_batch_id(value: object) -> str:
    try:
        return cancel_move_retry.checked_run_id(value)
    except InvalidInput:
        raise InvalidInput(
            f"{short_repr(value)} is not a batch's id; take one from `Batch.id`, or from a member"
        ) from None


def find(tx: Transaction, batch_id: str) -> BatchRow:
    if (batch := batches.get(tx, batch_id)) is None:
        raise NotFound(
            f"there is no batch {short_repr(batch_id)}: the id is wrong, "
            "its transaction has not committed, or it is older than the retention time"
        )
    return batch


def progress(tx: Transaction, batch_id: str) -> BatchProgress:
    # Members are pruned only after their batch, so the counts are whole if it is there after them.
    counts = batches.counts(tx, batch_id)
    total = find(tx, batch_id).total
    return BatchProgress(total, **counts, finished=sum(counts.values()) == total)


def record(tx: Transaction, batch_id: object) -> BatchRecord:
    batch = find(tx, checked_batch_id(batch_id))
    about = {"id": batch.id, "then": batch.then_run, "parent": batch.parent}
    fields: dict[str, Any] = asdict(progress(tx, batch.id)) | about
    return BatchRecord(**fields, created_at=instant(batch.created_at))


def cancel(tx: Transaction, batch_id: str) -> cancel_move_retry.Cancelled:
    """Cancel the unfinished members, and free the lanes that failed ones hold."""
    find(tx, batch_id)
    changes, outcomes = ChangeSet(tx), set[cancel_move_retry.Cancelled]()
    for ids in chunks(batches.unfinished_ids(tx, batch_id)):
        for run in changes.track(runs.lock(tx, ids)):
            transitions.cancel(changes, run, Reason.REQUESTED)
            outcomes.add("cancelled" if run.finished_at else "requested")
        changes.write()
    for run_id, job, lane in batches.holding_lanes(tx, batch_id):
        limit_queues.release_lane(tx, run_id)
        changes.lanes_to_wake.add((job, lane))
        outcomes.add("cancelled")
    changes.write()
    return max(outcomes, default="finished")


def retry_failed(tx: Transaction, batch_id: str) -> list[str]:
    failed = chunks(batches.failed_ids(tx, batch_id, find(tx, batch_id).total))
    return [each for ids in failed for each in cancel_move_retry.retry(tx, ids, strict=False)]
