"""Explains what an unfinished run is waiting for."""

from dataclasses import replace

from dispatcher.diagnosis.results import Explanation, story
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import brief, command, counted, named, span, start_worker
from dispatcher.store import attempts, waiting_runs
from dispatcher.store.queries import definitions
from dispatcher.store.run_row import Origin, Reason, RunRow, State

_BY_ITSELF = "Nothing to do: it goes on by itself."


def tell(snapshot: Snapshot, run: RunRow) -> Explanation:
    if run.cancel is not None:
        return _being_cancelled(snapshot, run)
    if run.state == State.RUNNING:
        return _running(snapshot, run)
    if run.state == State.QUEUED:
        return _queued(snapshot, run) if run.queue else _awaiting_reply(snapshot, run)
    told = _waiting(snapshot, run) if run.state == State.WAITING else _pending(snapshot, run)
    if (stoppage := snapshot.stoppage) is None:
        return told
    if run.reason == Reason.PAUSED or (run.next_action_at or 0) > snapshot.now:
        advice = stoppage.advice if told.advice is _BY_ITSELF else told.advice
        return replace(told.followed_by(*stoppage.lines), advice=advice)
    return stoppage.led_by("It has not been sent to a worker.")


def describe_run(snapshot: Snapshot, run_id: str | None) -> str:
    """Name another run and its state, in words that end a sentence."""
    for run in definitions.runs_by_id(snapshot.tx, [run_id] if run_id else []):
        if run.finished_at is not None:
            return f"run {run.id}, which ended at {snapshot.time(run.finished_at)} ({run.state})."
        if run.state == State.RUNNING and run.started_at is not None:
            took = span(snapshot.now - run.started_at)
            return f"run {run.id}, which has been running on {run.worker} for {took}."
        return f"run {run.id}, which is still {run.state}."
    return f"run {run_id}." if run_id else "an earlier run."


def _being_cancelled(snapshot: Snapshot, run: RunRow) -> Explanation:
    cause = {
        Reason.REPLACED: f"Newer run {run.detail} is replacing it",
        Reason.JOB_REMOVED: "Its job was removed",
        Reason.VETOED: "A veto hook in the scheduler stopped it",
    }.get(Reason(run.reason or Reason.REQUESTED), "Someone cancelled it")
    if run.state == State.RUNNING:
        where = f"Worker {run.worker} is running it and has been asked to stop."
    else:
        where = "Its message was already sent, so a worker may still take it."
    return story(
        "cancel_requested",
        f"{cause}, but that is not final yet.",
        where,
        advice="Wait for the outcome. A handler on a thread stops only if it checks "
        "context.cancelled.",
    )


def _uncollected(snapshot: Snapshot, last_known: str) -> Explanation | None:
    """Warn that the run's state may be stale, if no scheduler is collecting reports."""
    cause = snapshot.broker_outage if snapshot.schedulers else snapshot.stoppage
    if cause is None:
        return None
    return cause.led_by(last_known).followed_by(
        "Workers' reports are not being collected, so it may have run since."
    )


def _running(snapshot: Snapshot, run: RunRow) -> Explanation:
    began = f"It started on worker {run.worker} at {snapshot.when(run.started_at or snapshot.now)}"
    if uncollected := _uncollected(snapshot, f"{began}."):
        return uncollected
    if run.worker not in [worker.id for worker in snapshot.workers]:
        return story(
            "worker_silent",
            f"{began}, but that worker has gone silent.",
            f"The attempt counts as lost at {snapshot.when(run.next_action_at or snapshot.now)}.",
            advice="Check that worker's host and log. The scheduler recovers the run by itself.",
        )
    job = snapshot.options(run.job)
    limit = job and job.timeout_micros
    return story(
        "running",
        f"{began}, and is still running.",
        f"This is attempt {run.attempt}." if run.attempt > 1 else None,
        f"It times out after {span(limit)}." if limit else "The job has no timeout.",
        advice=f"Wait, or stop it with {command('cancel', run.id)}.",
    )


def _queued(snapshot: Snapshot, run: RunRow) -> Explanation:
    queue = run.queue or ""
    since = (
        f"It has waited in queue {queue!r} since {snapshot.when(run.queued_at or snapshot.now)}."
    )
    if uncollected := _uncollected(snapshot, since):
        return uncollected
    if not (workers := snapshot.workers_of(queue)):
        others = named(name for worker in snapshot.workers for name in worker.queues)
        return story(
            "no_worker",
            since,
            "No worker takes from that queue."
            + (f" Live workers take from {others}." if others else ""),
            advice=f"Start one with {start_worker(queue)}, on the same broker and namespace.",
        )
    job = snapshot.options(run.job)
    if job and job.handler and not any(job.handler in each.handlers for each in workers):
        return no_handler(snapshot, job.handler, queue).led_by(since)
    busy, slots = sum(each.busy for each in workers), sum(each.concurrency for each in workers)
    load = f"The queue has {counted(len(workers), 'worker')}, with {busy} of {slots} slots busy."
    if run.next_action_at is not None and busy < slots:
        return story(
            "message_lost",
            since,
            "Its message seems to be gone: the queue is empty or has moved past it.",
            f"Unless a worker reports it, it is sent again at {snapshot.when(run.next_action_at)}.",
            advice=_BY_ITSELF,
        )
    advice = f"Wait, or add a worker: {start_worker(queue)}." if busy >= slots else _BY_ITSELF
    again = f"It has been sent {run.sends} times, in case a copy was lost."
    return story("queued", since, load, again if run.sends > 1 else None, advice=advice)


def no_handler(snapshot: Snapshot, handler: str, queue: str) -> Explanation:
    known = sorted({name for worker in snapshot.workers_of(queue) for name in worker.handlers})
    function = handler.rpartition(".")[2]
    alike = named(name for name in known if name != handler and name.endswith(f".{function}"))
    return story(
        "no_handler",
        f"No worker of queue {queue!r} has the handler {handler!r}.",
        f"They do have {alike}." if alike else None,
        advice=f"Start a worker that loads its module, with {start_worker(queue)}, "
        "or correct the job's handler.",
    )


def _awaiting_reply(snapshot: Snapshot, run: RunRow) -> Explanation:
    sent = (
        f"It was published at {snapshot.when(run.queued_at or snapshot.now)}, and awaits a reply."
    )
    return _uncollected(snapshot, sent) or story(
        "awaiting_reply",
        sent,
        f"With no reply, the attempt fails at {snapshot.when(run.next_action_at or snapshot.now)}.",
        advice="Check that the consumer runs, and that it answers to the message's reply_to "
        "with its correlation_id.",
    )


def _pending(snapshot: Snapshot, run: RunRow) -> Explanation:
    if outage := snapshot.broker_outage:
        return outage.led_by("It has not been sent to a worker.")
    again = f"The next try is at {snapshot.when(max(run.next_action_at or 0, snapshot.now))}."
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
        return story(
            "message_lost",
            f"Its message vanished from queue {run.queue!r}, as when a queue is purged or deleted.",
            "It is being sent again.",
            advice=_BY_ITSELF,
        )
    return story("sending", "It is on its way to the broker.", advice=_BY_ITSELF)


def _waiting(snapshot: Snapshot, run: RunRow) -> Explanation:
    until, job = run.next_action_at or snapshot.now, snapshot.options(run.job)
    trigger = run.trigger if run.origin == Origin.TRIGGER and run.attempt == 1 else None
    if pause := snapshot.pause_over(trigger, run.job, max(until, snapshot.now)) or (
        run.reason == Reason.PAUSED and snapshot.pause_over(trigger, run.job, snapshot.now)
    ):
        advice = f"To let it go, run {command('resume', pause.selector)}."
        return story(
            "paused", "It is held by a pause.", snapshot.describe_pause(pause), advice=advice
        )
    if run.reason == Reason.DELAYED:
        cause = "Its trigger's jitter holds it" if run.trigger else "It is not to start"
        return story("delayed", f"{cause} until {snapshot.when(until)}.", advice=_BY_ITSELF)
    if run.reason in (Reason.RETRY, Reason.WORKER_LOST):
        return _between_attempts(snapshot, run, until)
    if run.reason == Reason.NO_HANDLER:
        return no_handler(snapshot, run.detail or "", run.queue or "").followed_by(
            f"It is offered again at {snapshot.when(until)}, and fails after a day of this."
        )
    if run.reason == Reason.BEHIND:
        return story(
            "behind",
            f"It is held back because no worker has started {describe_run(snapshot, run.detail)}",
            "That keeps this trigger from filling the queue.",
            advice=f"Ask about that one: {command('why', run.detail or '')}.",
        )
    if job and job.overlap != "allow" and not run.admitted:
        holders = waiting_runs.holders(snapshot.tx, run.job, job.max_concurrent)
        if len(holders) >= job.max_concurrent:
            first = min(holder.id for holder in holders)
            return story(
                "blocked",
                f"The job allows {counted(job.max_concurrent, 'run')} at a time, "
                f"so it waits for {describe_run(snapshot, first)}",
                advice=f"Wait, or look at that run with {command('why', first)}; "
                f"{command('cancel', first)} frees its place.",
            )
    if job and job.rate_limit:
        return story(
            "rate_limited",
            f"It waits for its turn under the job's rate_limit of {job.rate_limit}.",
            advice="Wait, or raise rate_limit.",
        )
    return story("sending", "Nothing holds it, and it is about to be sent.", advice=_BY_ITSELF)


def _between_attempts(snapshot: Snapshot, run: RunRow, until: int) -> Explanation:
    last = next(reversed(attempts.of_run(snapshot.tx, run.id)), None)
    following = f"Attempt {run.attempt} is due at {snapshot.when(until)}."
    if last is None or last.outcome == "retry":
        asked = "Its handler asked to be run again later."
        return story("retry_wait", asked, following, advice=_BY_ITSELF)
    lost = last.outcome == "lost"
    return story(
        "worker_lost" if lost else "retry_wait",
        f"Attempt {last.attempt} {'was lost' if lost else 'failed'} "
        f"at {snapshot.time(last.finished_at)}: {brief(last.error)}",
        following,
        advice=f"It is tried again by itself. To stop that, run {command('cancel', run.id)}.",
    )
