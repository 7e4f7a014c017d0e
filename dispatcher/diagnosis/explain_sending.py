"""Explains a run that is on its way to a worker: in the store's backlog, or in its job queue."""

from dispatcher.diagnosis.queues import SENTENCE_CAP, stuck_publisher
from dispatcher.diagnosis.results import BY_ITSELF, Explanation, story
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import (
    brief,
    command,
    counted,
    lane_name,
    named,
    namesakes,
    start_worker,
)
from dispatcher.engine.windows import MOST_BYTES, Windows
from dispatcher.store import windows
from dispatcher.store.queries import queue_counts
from dispatcher.store.run_row import Reason, RunRow


def pending(snapshot: Snapshot, run: RunRow) -> Explanation:
    if outage := snapshot.broker_outage:
        return outage.led_by("It has not been sent to a worker.")
    setback = _setback(snapshot, run)
    if run.sent_at is None and run.next_action_at is None:
        held = stuck_publisher(snapshot, run.queue) or _waiting_for_room(snapshot, run)
        if held is not None:
            return held.led_by(setback.lines[0] if setback else None)
    return setback or story("sending", "It is on its way to the broker.", advice=BY_ITSELF)


def _setback(snapshot: Snapshot, run: RunRow) -> Explanation | None:
    again = "It is being sent again."
    if (run.next_action_at or 0) > snapshot.now:
        again = f"The next try is at {snapshot.when(run.next_action_at or 0)}."
    if run.reason == Reason.UNROUTABLE:
        return story(
            "unroutable",
            f"The broker has nowhere to put its message: {brief(run.detail)}",
            again,
            advice="Declare and bind that queue or exchange, or correct the job's publish. "
            "The run then goes by itself.",
        )
    if run.reason in (Reason.REFUSED, Reason.UNCONFIRMED):
        verb = "refused" if run.reason == Reason.REFUSED else "not confirmed"
        return story(
            str(run.reason),
            f"Its message was {verb}: {brief(run.detail)}",
            again,
            advice="Look for a full queue or a memory or disk alarm on RabbitMQ. "
            "The run goes by itself once that clears.",
        )
    if run.reason == Reason.MESSAGE_LOST:
        lost = f"Its message vanished from queue {run.queue!r}: {brief(run.detail)}"
        return story("message_lost", lost, again, advice=BY_ITSELF)
    return None


def _waiting_for_room(snapshot: Snapshot, run: RunRow) -> Explanation | None:
    tx, queue = snapshot.tx, run.queue
    if queue is None or (window := windows.read(tx, queue)).is_unlimited:
        return None
    ahead = queue_counts.ahead_of(tx, run, SENTENCE_CAP)
    takes_turns, capacity = queue_counts.takes_turns(tx, run), Windows().capacity(tx, queue, window)
    # Where there are turns, any other run of the backlog may go first.
    rivals = queue_counts.in_backlog(tx, queue, capacity + 1)[0] - 1 if takes_turns else ahead
    if window.runs + rivals < capacity and window.size < MOST_BYTES // 2:
        return None
    waits = (
        f"It has waited in the store for room in queue {queue!r} "
        f"since {snapshot.when(run.ready_at or snapshot.now)}, "
        f"behind {counted(ahead, 'run', SENTENCE_CAP)} in the store "
        f"and {window.runs:,} in the queue."
    )
    told = _unserved(snapshot, run, queue) or story(
        "waiting_for_room",
        _load(snapshot, queue),
        advice=f"It goes on by itself. To make that sooner, add a worker: {start_worker(queue)}.",
    )
    turns = (
        "Other jobs or lanes have runs there too, which that count leaves out: "
        f"{lane_name(run.job, run.lane)} takes turns with them."
    )
    return told.led_by(waits, turns if takes_turns else None)


def queued(snapshot: Snapshot, run: RunRow, queue: str) -> Explanation:
    since = (
        f"It has waited in queue {queue!r} since {snapshot.when(run.queued_at or snapshot.now)}."
    )
    if uncollected := snapshot.uncollected(since):
        return uncollected
    if unserved := _unserved(snapshot, run, queue):
        return unserved.led_by(since)
    if run.next_action_at is not None:
        return story(
            "message_lost",
            since,
            f"Its message seems to be gone{f': {brief(run.detail)}' if run.detail else '.'}",
            f"Unless a worker reports it, it is sent again at {snapshot.when(run.next_action_at)}.",
            advice=BY_ITSELF,
        )
    is_full = all(each.busy >= each.concurrency for each in snapshot.workers_of(queue))
    return story(
        "queued",
        since,
        _load(snapshot, queue),
        f"It has been sent {run.sends} times, in case a copy was lost." if run.sends > 1 else None,
        advice=f"Wait, or add a worker: {start_worker(queue)}." if is_full else BY_ITSELF,
    )


def handed_back(snapshot: Snapshot, run: RunRow, until: int) -> Explanation:
    """Explain a run that a worker without its handler gave back."""
    job, again = snapshot.options(run.job), f"It is offered again at {snapshot.when(until)}"
    queue = (job.queue_for(run.own_queue) if job else run.queue) or ""
    back = f"A worker that lacks the handler {run.detail!r} gave it back."
    if run.refused_by:
        patience = "a day" if run.checked else "about a minute"
        return story(
            "handed_back",
            f"A worker gave it back, as its release of {run.detail!r} cannot take the data: "
            + brief(run.error),
            f"{again}, and fails if no worker can take it for {patience}.",
            advice="Start a worker of the release that made it, let the handler accept this data "
            f"too, or {command('cancel', run.id)}.",
        )
    if not snapshot.collects_heartbeats:
        return (snapshot.broker_outage or story("no_handler", advice=BY_ITSELF)).led_by(back)
    if unserved := _unserved(snapshot, run, queue):
        return unserved.followed_by(f"{again}, and fails after a day of this.")
    able = [w.id for w in snapshot.workers_of(queue) if job and job.handler in w.handlers]
    return story(
        "handed_back",
        back,
        f"It waits for a free slot on {named(able)}, where it can run." if able else None,
        f"{again}, or sooner.",
        advice="It goes on by itself. Give every worker of a queue the same handlers, "
        "or give this job a queue of its own.",
    )


def _load(snapshot: Snapshot, queue: str) -> str:
    workers = snapshot.workers_of(queue)
    busy, slots = sum(each.busy for each in workers), sum(each.concurrency for each in workers)
    return f"The queue has {counted(len(workers), 'worker')}, with {busy} of {slots} slots busy."


def _unserved(snapshot: Snapshot, run: RunRow, queue: str) -> Explanation | None:
    """Explain why no live worker can take this run, if none can."""
    job, workers = snapshot.options(run.job), snapshot.workers_of(queue)
    handler = job.handler if job else None
    if any(handler is None or handler in each.handlers for each in workers):
        return None
    start = f"Start one with {start_worker(queue)}, on the same broker and namespace."
    if draining := named(each.id for each in snapshot.draining(queue) if handler in each.handlers):
        line = f"Every worker that could run it is draining, and takes no more runs: {draining}."
        return story("no_worker", line, advice=start)
    if not workers or handler is None:
        others = named(name for w in snapshot.workers if not w.draining for name in w.queues)
        line = "No worker takes from that queue."
        line += f" Live workers take from {others}." if others else ""
        return story("no_worker", line, advice=start)
    return story(
        "no_handler",
        f"No worker of queue {queue!r} has the handler {handler!r}.",
        namesakes(handler, (name for worker in workers for name in worker.handlers)),
        advice=f"Start a worker that loads its module, with {start_worker(queue)}, "
        "or correct the job's handler. If the function is gone for good: "
        f"{command('cancel', '--job', run.job)}.",
    )
