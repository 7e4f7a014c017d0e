"""Counts each job queue's unstarted runs, and the workers that serve it."""

from dispatcher.diagnosis.job_queues import target_of
from dispatcher.diagnosis.results import QueueBacklog
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.operations.records import instant
from dispatcher.store import jobs
from dispatcher.store.queries import health
from dispatcher.store.store import Store

BACKLOG_CAP = 10_000
MOST_QUEUES = 100


def backlog(store: Store) -> list[QueueBacklog]:
    """List, by name, up to `MOST_QUEUES` queues that have unstarted runs or a live worker."""
    with store.read() as tx:
        return backlog_in(Snapshot(tx))


def backlog_in(snapshot: Snapshot) -> list[QueueBacklog]:
    tx = snapshot.tx
    waiting = health.queued_by_queue(tx, MOST_QUEUES, BACKLOG_CAP)
    pending = health.pending_by_job(tx, BACKLOG_CAP)
    stored = jobs.stored(tx, {job for job, _, _ in pending})
    queue_of = {key: target_of(row.options).queue for key, row in stored.items()}
    others = [(queue_of.get(job), more, min(turn, tx.now)) for job, more, turn in pending]
    for queue, more, since in others + health.suspected_by_queue(tx, BACKLOG_CAP):
        if queue is not None:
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
