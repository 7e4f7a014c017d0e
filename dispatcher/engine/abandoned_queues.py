"""Finds runs that wait in a queue which their job has left, and which no worker serves."""

from collections.abc import Collection
from dataclasses import dataclass

from dispatcher.common.times import SECOND
from dispatcher.store import jobs, leases, nodes
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.store import Store

BATCH = 1000
# A restarting worker would run the old copies too, so it gets this long to come back.
ABANDONED_AFTER = 60 * SECOND
# Without markers for this long, a live worker could look dead, so the wait begins again.
LONGEST_MARKER_GAP = 5 * SECOND


@dataclass(slots=True)
class _Sweep:
    """One pass over a queue's runs. It reads one batch in each step, as there may be many."""

    begins_at: int
    after: int = 0


class AbandonedQueues:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sweeps: dict[str, _Sweep] = {}

    def find(self, unconsumed: Collection[str]) -> dict[str, str]:
        """Return the id and queue of each abandoned run in these queues, which have no consumer."""
        sweeps, self._sweeps = self._sweeps, {}
        found: dict[str, str] = {}
        if not unconsumed:
            return found
        with self._store.read() as tx:
            if tx.now - leases.marker_at(tx) > LONGEST_MARKER_GAP:
                return found
            # A worker whose slots are all busy has no consumer either.
            served = {queue for node in nodes.live(tx) for queue in node.details.get("queues", ())}
            for queue in set(unconsumed) - served:
                sweep = sweeps.get(queue) or _Sweep(tx.now + ABANDONED_AFTER)
                if sweep.begins_at <= tx.now:
                    rows = leases.queued_after(tx, queue, sweep.after, BATCH)
                    moved = _moved_from(tx, queue, {row.job for row in rows})
                    found |= {row.id: queue for row in rows if row.job in moved}
                    if len(rows) < BATCH:
                        sweep = _Sweep(tx.now + ABANDONED_AFTER)
                    else:
                        sweep.after = max(row.queued_at for row in rows)
                self._sweeps[queue] = sweep
        return found


def _moved_from(tx: Transaction, queue: str, keys: set[str]) -> set[str]:
    found = jobs.readable_options(tx, keys)
    return {key for key, job in found.items() if job.publish is not None or job.queue != queue}
