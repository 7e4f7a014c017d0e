"""Brings a job's unfinished runs under its limits and lanes, after those have been changed."""

from collections.abc import Collection, Sequence

from dispatcher.common.chunks import chunks
from dispatcher.definitions.job import JobOptions
from dispatcher.store import lanes, limit_queues
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.lanes import SHARED_LIMITS, Note

LIMITING_OPTIONS = frozenset({"overlap", "max_concurrent", "rate_limit", "per", "ordered", "limit"})
# A run's data may be as large as 1 MiB.
DATA_AT_ONCE = 200


def apply_changed_limits(
    tx: Transaction, key: str, job: JobOptions, changed: Collection[str], old_limit: str | None
) -> None:
    if LIMITING_OPTIONS.isdisjoint(changed):
        return
    if "per" in changed:
        limit_queues.set_lanes(tx, lanes_of(tx, job, limit_queues.ids_of_job(tx, key), False))
        holding = limit_queues.ids_holding_lanes(tx, key)
        limit_queues.set_lanes(tx, lanes_of(tx, job, holding, True), finished=True)
    limit_queues.apply_limits(tx, key, job.is_limited, job.limit)
    if not job.ordered:
        limit_queues.release_lanes_of(tx, [key])
    wake_shared_limits(tx, {name for name in (old_limit, job.limit) if name})


def lanes_of(
    tx: Transaction, job: JobOptions, ids: Sequence[str], finished: bool
) -> list[tuple[str, str]]:
    """Work out the lane of each of these runs from its data, by the job's present `per`."""
    return [
        (run_id, job.lane_of(data))
        for some in chunks(ids, DATA_AT_ONCE)
        for run_id, data in limit_queues.lock_data(tx, some, finished)
    ]


def wake_shared_limits(tx: Transaction, names: Collection[str]) -> None:
    lanes.add(tx, [Note(SHARED_LIMITS, name, tx.now) for name in names])
