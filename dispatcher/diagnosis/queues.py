"""Counts each job queue's runs and workers, and tells a full queue from a stuck publisher."""

from collections.abc import Iterable
from itertools import chain, islice

from dispatcher.common.times import SECOND, to_micros
from dispatcher.diagnosis.job_queues import NamedQueues
from dispatcher.diagnosis.results import Explanation, QueueBacklog, story
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import span
from dispatcher.engine.windows import FEW, MOST_BYTES
from dispatcher.operations.records import instant
from dispatcher.store import run_counts, windows
from dispatcher.store.queries import queue_counts
from dispatcher.store.run_row import State
from dispatcher.store.store import Store

BACKLOG_CAP = 2_000_000
# A sentence needs no more than this, and it keeps `why` and the front page quick.
SENTENCE_CAP = 100_000
MOST_QUEUES = 1000
STUCK_AFTER = 60 * SECOND


def backlog(store: Store) -> list[QueueBacklog]:
    """List, by name, the queues that have runs or a live worker, or that a job names."""
    with store.read() as tx:
        return backlog_in(Snapshot(tx), BACKLOG_CAP, NamedQueues().read(tx))


def backlog_in(snapshot: Snapshot, cap: int, named: Iterable[str] = ()) -> list[QueueBacklog]:
    """Count up to `cap` runs for each of up to `MOST_QUEUES` queues. Those with runs come first."""
    tx, found = snapshot.tx, []
    set_back = queue_counts.set_back(tx, min(cap, SENTENCE_CAP))
    # A queue may be yielded for its backlog, and for each state of a run that was sent.
    in_use = dict.fromkeys(
        chain(islice(queue_counts.queues_with_runs(tx), 4 * MOST_QUEUES), set_back)
    )
    served = sorted(queue for worker in snapshot.workers for queue in worker.queues)
    for queue in sorted(list(dict.fromkeys([*in_use, *served, *sorted(named)]))[:MOST_QUEUES]):
        parts, stored, running = [set_back.get(queue, (0, None))], 0, 0
        if queue in in_use:
            # Runs move on in this order, so a queue with work never counts as idle.
            parts.append(queue_counts.in_backlog(tx, queue, cap))
            stored = parts[-1][0]
            parts += [queue_counts.sent(tx, queue, s, cap) for s in (State.PENDING, State.QUEUED)]
            running, _ = queue_counts.sent(tx, queue, State.RUNNING, cap)
        workers = snapshot.workers_of(queue)
        found.append(
            QueueBacklog(
                queue,
                unstarted=min(cap, sum(count for count, _ in parts)),
                oldest=instant(min((at for _, at in parts if at is not None), default=None)),
                workers=len(workers),
                slots=sum(each.concurrency for each in workers),
                busy=sum(each.busy for each in workers),
                waiting_for_room=stored,
                running=running,
            )
        )
    return found


def stuck_publisher(snapshot: Snapshot, queue: str | None) -> Explanation | None:
    """Explain a backlog that stands still although its queue has room, if this is one.

    With quick jobs a queue often has room for a moment, so nothing may have moved for a while.
    """
    tx, since = snapshot.tx, snapshot.now - STUCK_AFTER
    firing = (node for node in snapshot.schedulers if not node.standby and not node.outage)
    if not any(to_micros(node.started_at) <= since for node in firing):
        return None
    front = queue_counts.front(tx, queue)
    if front is None or front.ready_at is None or front.ready_at > since:
        return None
    if queue is not None:
        window = windows.read(tx, queue)
        if window.runs >= FEW or window.size > MOST_BYTES // 2:
            return None
    finished = run_counts.since(tx, since - since % run_counts.MINUTE)
    if queue_counts.was_sent_since(tx, queue, since) or (queue or "") in {
        row.queue for row in finished
    }:
        return None
    whose = f"Queue {queue!r} has room, but its runs" if queue else "Runs of publish jobs"
    return story(
        "not_published",
        f"{whose} are not being published; run {front.id} has been ready "
        f"for {span(snapshot.now - front.ready_at)}.",
        advice="See the scheduler's log. Look for a veto hook that hangs, an alarm on RabbitMQ, "
        "or an open transaction that has the runs locked.",
    )
