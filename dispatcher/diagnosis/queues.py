"""Counts each job queue's unstarted runs, and the workers that serve it."""

from dispatcher.diagnosis.results import QueueBacklog
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.operations.records import instant
from dispatcher.store.queries import health
from dispatcher.store.store import Store

BACKLOG_CAP = 10_000
MOST_QUEUES = 100


def backlog(store: Store) -> list[QueueBacklog]:
    """List, by name, up to `MOST_QUEUES` queues that have unstarted runs or a live worker."""
    with store.read() as tx:
        return backlog_in(Snapshot(tx))


def backlog_in(snapshot: Snapshot) -> list[QueueBacklog]:
    waiting: dict[str, tuple[int, int]] = {}
    for queue, more, since in health.unstarted_by_queue(snapshot.tx, MOST_QUEUES, BACKLOG_CAP):
        count, oldest = waiting.get(queue, (0, since))
        waiting[queue] = (min(count + more, BACKLOG_CAP), min(oldest, since))
    idle = {queue for worker in snapshot.workers for queue in worker.queues} - waiting.keys()
    found = []
    for queue in sorted([*waiting, *sorted(idle)][:MOST_QUEUES]):
        workers = snapshot.workers_of(queue)
        unstarted, waited_since = waiting.get(queue, (0, None))
        slots, busy = sum(each.concurrency for each in workers), sum(each.busy for each in workers)
        found.append(
            QueueBacklog(queue, unstarted, instant(waited_since), len(workers), slots, busy)
        )
    return found
