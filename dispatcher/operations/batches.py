"""Stores batches, and says how far they have come."""

from dataclasses import asdict
from typing import Any

from dispatcher.common.chunks import chunks
from dispatcher.common.errors import InvalidInput, NotFound, short_repr
from dispatcher.lifecycle.batches import make_batch
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.operations.records import BatchProgress, BatchRecord, instant
from dispatcher.operations.run_targets import checked_run_id
from dispatcher.protocol.messages import PackedBatch
from dispatcher.store import batches
from dispatcher.store.batches import BatchRow
from dispatcher.store.database.transaction import Transaction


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
        return checked_run_id(value)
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
