"""Explains what an unfinished run is waiting for."""

from dataclasses import replace

from dispatcher.diagnosis import explain_batch, explain_limits, explain_reply, explain_sending
from dispatcher.diagnosis.results import BY_ITSELF, Explanation, story
from dispatcher.diagnosis.run_wording import describe_run, last_progress
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import UPGRADE, brief, command, span
from dispatcher.store import attempts, nodes
from dispatcher.store.queries import health
from dispatcher.store.run_row import Origin, Reason, RunRow, State

END_TRANSACTION = (
    "Commit or roll back that transaction: it is one that was given as connection= to a call "
    "such as enqueue, move or cancel."
)


def tell(snapshot: Snapshot, run: RunRow) -> Explanation:
    if health.has_deferred_report(snapshot.tx, run.id):
        return _deferred(snapshot, run)
    if run.cancel is not None:
        return _being_cancelled(snapshot, run)
    if run.queue is None and run.state in (State.QUEUED, State.RUNNING):
        return explain_reply.tell(snapshot, run)
    if run.state == State.RUNNING:
        return _running(snapshot, run)
    if run.state == State.QUEUED and run.queue is not None:
        return explain_sending.queued(snapshot, run, run.queue)
    told = _paused(snapshot, run) or (
        _waiting(snapshot, run) if run.state == State.WAITING else _pending(snapshot, run)
    )
    if (stoppage := snapshot.stoppage) is None:
        return told
    if told.outcome == "paused" or (run.next_action_at or 0) > snapshot.now:
        advice = stoppage.advice if told.advice is BY_ITSELF else told.advice
        return replace(told.followed_by(*stoppage.lines), advice=advice)
    return stoppage.led_by("It has not been sent to a worker.")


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


def _deferred(snapshot: Snapshot, run: RunRow) -> Explanation:
    kept = f"A report on it has come and is kept, so it may no longer be {run.state}."
    if not snapshot.schedulers and snapshot.stoppage:
        return snapshot.stoppage.led_by(kept)
    return story(
        "report_deferred",
        kept,
        "The report cannot be applied while an open transaction holds a lock that it needs.",
        advice=END_TRANSACTION,
    )


def _running(snapshot: Snapshot, run: RunRow) -> Explanation:
    began = f"It started on worker {run.worker} at {snapshot.when(run.started_at or snapshot.now)}"
    if uncollected := snapshot.uncollected(f"{began}."):
        return uncollected
    worker = next((each for each in snapshot.workers if each.id == run.worker), None)
    if worker is None or run.next_action_at is not None:
        # A run is under its worker's lease, unless it is in doubt and has a timer of its own.
        node = nodes.get(snapshot.tx, run.worker or "")
        lost_at = run.next_action_at or ((node and node.lease_from) or 0) + (run.lease or 0)
        silence = "has gone silent" if worker is None else "has not confirmed that it still has it"
        return story(
            "worker_silent",
            f"{began}, but that worker {silence}.",
            f"The attempt counts as lost at {snapshot.when(max(lost_at, snapshot.now))}.",
            advice="Check that worker's host and log. The scheduler recovers the run by itself.",
        )
    job = snapshot.options(run.job)
    limit = job and job.timeout_micros
    return story(
        "running",
        f"{began}, and is still running.",
        f"This is attempt {run.attempt}." if run.attempt > 1 else None,
        last_progress(snapshot, run),
        "That worker is draining: it takes no more runs, and is about to stop."
        if worker.draining
        else None,
        f"It times out after {span(limit)}." if limit else "The job has no timeout.",
        advice=f"Wait, or stop it with {command('cancel', run.id)}.",
    )


def _paused(snapshot: Snapshot, run: RunRow) -> Explanation | None:
    if run.sent_at is not None:
        return None
    trigger = run.trigger if run.origin == Origin.TRIGGER and run.attempt == 1 else None
    pauses = snapshot.pauses_over(trigger, run.job, max(run.next_action_at or 0, snapshot.now))
    if run.reason == Reason.PAUSED:
        pauses = snapshot.pauses_over(trigger, run.job, snapshot.now)
    if not pauses:
        return None
    held = "It is held by a pause." if len(pauses) == 1 else f"It is held by {len(pauses)} pauses."
    advice = f"To let it go, run {snapshot.resume_commands(pauses)}."
    return story("paused", held, *map(snapshot.describe_pause, pauses), advice=advice)


def _pending(snapshot: Snapshot, run: RunRow) -> Explanation:
    held = explain_limits.held(snapshot, run) if run.sent_at is None else None
    return held or explain_sending.pending(snapshot, run)


def _waiting(snapshot: Snapshot, run: RunRow) -> Explanation:
    until, job = run.next_action_at or snapshot.now, snapshot.options(run.job)
    if run.reason == Reason.BATCH:
        return explain_batch.awaited(snapshot, run.detail or "")
    if run.reason == Reason.SUCCESSOR:
        return story(
            "successor",
            f"Its key, {run.key!r}, had a run that could no longer take the call, so it follows "
            + describe_run(snapshot, run.detail),
            "Later calls with that key are merged into it until it is published.",
            advice="It starts when that one ends or is cancelled. Ask about it: "
            f"{command('why', run.detail or '')}.",
        )
    if run.reason == Reason.OPEN_CALL:
        line = (
            "A transaction that is still open has made a call with its key, so it waits for that."
        )
        return story("open_call", line, advice=BY_ITSELF)
    if run.on_duplicate is not None:
        line = f"A scheduler has yet to compare it with other runs that have the key {run.key!r}."
        return story("sending", line, advice=BY_ITSELF)
    if run.reason == Reason.DELAYED:
        cause = "Its trigger's jitter holds it" if run.trigger else "It is not to start"
        cause = "Its job's debounce holds it" if run.key and job and job.debounce else cause
        return story("delayed", f"{cause} until {snapshot.when(until)}.", advice=BY_ITSELF)
    if run.reason in (Reason.RETRY, Reason.WORKER_LOST):
        return _between_attempts(snapshot, run, until)
    if run.reason == Reason.NO_HANDLER:
        return explain_sending.handed_back(snapshot, run, until)
    if run.reason == Reason.TOO_NEW:
        return story(
            "too_new",
            f"Its job has options that a scheduler does not know: {brief(run.detail)}",
            "It waits for a scheduler that knows them.",
            advice=UPGRADE,
        )
    if run.reason == Reason.BEHIND:
        return story(
            "behind",
            f"It is held back because no worker has started {describe_run(snapshot, run.detail)}",
            "That keeps this trigger from filling the queue.",
            advice=f"Ask about that one: {command('why', run.detail or '')}.",
        )
    if job and (limited := explain_limits.tell(snapshot, run, job)):
        return limited
    return story("sending", "Nothing holds it, and it is about to be sent.", advice=BY_ITSELF)


def _between_attempts(snapshot: Snapshot, run: RunRow, until: int) -> Explanation:
    last = next(reversed(attempts.of_run(snapshot.tx, run.id)), None)
    following = f"Attempt {run.attempt} is due at {snapshot.when(until)}."
    if last is None or last.outcome == "retry":
        asked = f"Its {'handler' if run.queue else 'consumer'} asked to be run again later."
        return story("retry_wait", asked, following, advice=BY_ITSELF)
    lost = {"lost": "was lost", "handed_back": "was stopped"}.get(last.outcome)
    return story(
        "worker_lost" if lost else "retry_wait",
        f"Attempt {last.attempt} {lost or 'failed'} "
        f"at {snapshot.time(last.finished_at)}: {brief(last.error)}",
        following,
        advice=f"It is tried again by itself. To stop that, run {command('cancel', run.id)}.",
    )
