"""Each queue's unstarted runs, beside the workers that take from it."""

from dispatcher.diagnosis.answers import QueueBacklog
from dispatcher.diagnosis.scene import Scene
from dispatcher.diagnosis.targets import target_of
from dispatcher.records import instant
from dispatcher.store import jobs, vitals
from dispatcher.store.store import Store

BACKLOG_CAP = 10_000
MOST_QUEUES = 100


def backlog(store: Store) -> list[QueueBacklog]:
    """Up to `MOST_QUEUES` queues that have unstarted runs or a live worker, by name."""
    with store.read() as tx:
        return backlog_in(Scene(tx))


def backlog_in(scene: Scene) -> list[QueueBacklog]:
    tx = scene.tx
    waiting = vitals.queued_by_queue(tx, MOST_QUEUES, BACKLOG_CAP)
    pending = vitals.pending_by_job(tx, BACKLOG_CAP)
    stored = jobs.stored(tx, {job for job, _, _ in pending})
    queue_of = {key: target_of(row.options).queue for key, row in stored.items()}
    others = [(queue_of.get(job), more, min(turn, tx.now)) for job, more, turn in pending]
    for queue, more, since in others + vitals.suspected_by_queue(tx, BACKLOG_CAP):
        if queue is not None:
            count, oldest = waiting.get(queue, (0, since))
            waiting[queue] = (min(count + more, BACKLOG_CAP), min(oldest, since))
    idle = {queue for worker in scene.workers for queue in worker.queues} - waiting.keys()
    found = []
    for queue in sorted([*waiting, *sorted(idle)][:MOST_QUEUES]):
        workers = scene.workers_of(queue)
        unstarted, waited_since = waiting.get(queue, (0, None))
        slots, busy = sum(each.concurrency for each in workers), sum(each.busy for each in workers)
        found.append(
            QueueBacklog(queue, unstarted, instant(waited_since), len(workers), slots, busy)
        )
    return found
