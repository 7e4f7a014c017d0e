"""Explains one run: how it was made, and how it ended."""

from dataclasses import replace

from dispatcher.common.times import SECOND
from dispatcher.diagnosis import explain_skip, explain_waiting
from dispatcher.diagnosis.explain_limits import free_the_lane
from dispatcher.diagnosis.results import Explanation, story
from dispatcher.diagnosis.run_wording import describe_run
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import brief, command, counted, lane_name, span
from dispatcher.store import attempts, run_counts
from dispatcher.store.queries import instants
from dispatcher.store.queries.run_filter import RunFilter
from dispatcher.store.queries.run_pages import page_of_runs
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import Origin, Reason, RunRow, State


def tell(snapshot: Snapshot, run: RunRow, instant: int | None = None) -> Explanation:
    """Explain a run. For a skipped range, `instant` picks one of its instants."""
    instant = run.scheduled_for if instant is None else instant
    for into in runs_by_id(snapshot.tx, [run.merged_into] if run.merged_into else []):
        merged = (
            f"This call was made at {snapshot.when(run.created_at)}, with the key {run.key!r}. "
            f"It was merged into run {into.id}, which stands for it."
        )
        return tell(snapshot, into).led_by(merged)
    if run.state == State.SKIPPED:
        told = explain_skip.tell(snapshot, run, instant)
        if backfilled := _backfill_line(snapshot, run, instant):
            told = replace(told.followed_by(backfilled), advice="Nothing more to do for this fire.")
    elif run.finished_at is None:
        told = explain_waiting.tell(snapshot, run)
    else:
        told = _ENDINGS[State(run.state)](snapshot, run, run.finished_at)
    told = _with_late_success(snapshot, run, told)
    if run.holds_lane:
        holds = f"The job is ordered, so this run holds {lane_name(run.job, run.lane)}."
        advice = f"To let the next go without repeating its work, run {command('cancel', run.id)}."
        was_done = any(each.succeeded_at for each in attempts.of_run(snapshot.tx, run.id))
        told = replace(
            told.followed_by(holds), advice=advice if was_done else free_the_lane(run.id)
        )
    told = told.led_by(_opening(snapshot, run, instant), _merged_calls(run))
    return replace(snapshot.about(told, run.trigger, run.job, instant), run_id=run.id)


def due_line(snapshot: Snapshot, trigger: str | None, job: str | None, instant: int) -> str:
    tense = "is" if instant > snapshot.now else "was"
    if job is None or job == trigger:
        return f"{trigger!r} {tense} due at {snapshot.when(instant)}."
    return f"{job!r} {tense} due at {snapshot.when(instant)}, by trigger {trigger!r}."


def _opening(snapshot: Snapshot, run: RunRow, instant: int) -> str:
    if run.origin == Origin.TRIGGER:
        return due_line(snapshot, run.trigger, run.job, instant)
    how = {
        Origin.FIRE: "fired on request",
        Origin.BACKFILL: f"backfilled, for {snapshot.time(instant)},",
        Origin.FEED: "enqueued by a message to its feed",
        Origin.CHAIN: f"enqueued by run {run.parent}",
        Origin.BATCH: f"enqueued, to follow batch {run.parent},",
    }.get(Origin(run.origin), f"enqueued in batch {run.batch}" if run.batch else "enqueued")
    return f"{run.job!r} was {how} at {snapshot.when(run.created_at)}."


def _merged_calls(run: RunRow) -> str | None:
    if not run.merged_calls:
        return None
    calls = counted(run.merged_calls, "later call")
    were = "was" if run.merged_calls == 1 else "were"
    return f"{calls} with its key, {run.key!r}, {were} merged into it."


def _backfill_line(snapshot: Snapshot, run: RunRow, instant: int) -> str | None:
    for other in instants.backfilled(snapshot.tx, run.trigger or "", instant):
        if other.job == run.job:
            words = describe_run(snapshot, other.id)
            return f"It has since been backfilled, as {words}"
    return None


def _with_late_success(snapshot: Snapshot, run: RunRow, told: Explanation) -> Explanation:
    late = next((each for each in attempts.of_run(snapshot.tx, run.id) if each.succeeded_at), None)
    if late is None or late.succeeded_at is None:
        return told
    line = (
        f"Attempt {late.attempt} was given up, but its {'worker' if run.queue else 'consumer'} "
        "then reported that it succeeded "
        f"at {snapshot.time(late.succeeded_at)}."
    )
    if run.state == State.SUCCEEDED and run.finished_at == late.succeeded_at:
        return story("succeeded", line, "That success ended the run.")
    if run.state in (State.FAILED, State.CANCELLED):
        told = replace(told, advice="Its work was done, so a retry would do it a second time.")
    return told.followed_by(line)


def _promptness(run: RunRow) -> str:
    if run.attempt > 1:
        return f"on attempt {run.attempt}"
    late = run_counts.lateness(run)
    return "on time" if late < SECOND else f"{span(late)} late"


def _delay(snapshot: Snapshot, run: RunRow) -> str | None:
    """Say where most of the delay was spent, if the run started notably late."""
    if run_counts.lateness(run) < 10 * SECOND or run.sent_at is None:
        return None
    ready = max(run.created_at, run.scheduled_for)
    unnoticed = ready - run.scheduled_for if run.origin == Origin.TRIGGER else 0
    held, queued = run.sent_at - ready, (run.started_at or run.sent_at) - run.sent_at
    if unnoticed >= max(held, queued):
        return f"No scheduler fired it until {snapshot.time(run.created_at)}."
    if queued >= held:
        return f"It waited {span(queued)} in queue {run.queue!r} for a worker."
    return (
        f"It waited {span(held)} before it was last sent: for "
        f"{f'room in queue {run.queue!r}, or for ' if run.queue else ''}"
        "a limit, a hold, a pause, its handler, jitter or an outage."
    )


def _succeeded(snapshot: Snapshot, run: RunRow, ended: int) -> Explanation:
    began = run.started_at or ended
    where = f" on worker {run.worker}" if run.worker else ""
    failed = page_of_runs(snapshot.tx, RunFilter(states=[State.FAILED], parent=run.id), None, 20)
    refused = next((each for each in failed if each.reason == Reason.REFUSED), None)
    ran = f"It ran{where}, {_promptness(run)}, and succeeded at {snapshot.time(ended)}, "
    if run.queue is None and began == run.sent_at:
        # Its consumer reported no start, so the wait in the queue can't be told from the work.
        ran = f"It was published {_promptness(run)}. It succeeded at {snapshot.time(ended)}, "
    return story(
        "succeeded",
        f"{ran}after {span(ended - began)}.",
        f"It has no result: {brief(run.detail)}" if run.reason == Reason.NO_RESULT else None,
        f"But {brief(run.detail)}" if run.reason == Reason.BAD_REPLY else None,
        _delay(snapshot, run),
        f"Not all that it enqueued was made, as {brief(refused.error)}" if refused else None,
        advice=f"See {command('runs', '--parent', run.id)}." if refused else "Nothing to do.",
    )


def _delivered(snapshot: Snapshot, run: RunRow, ended: int) -> Explanation:
    job = snapshot.options(run.job)
    target = ""
    if job and (publish := job.publish):
        target = f"queue {publish.routing_key!r}"
        if publish.exchange:
            target = f"exchange {publish.exchange!r}, with key {publish.routing_key!r}"
    return story(
        "delivered",
        f"The broker accepted its message at {snapshot.time(ended)}, {_promptness(run)}.",
        _delay(snapshot, run),
        f"The job publishes to {target}, and expects no reply." if target else None,
        advice="If the work was not done, look at the consumer of that message.",
    )


def _failed(snapshot: Snapshot, run: RunRow, ended: int) -> Explanation:
    if run.reason == Reason.REFUSED:
        return story(
            "refused",
            f"It never ran, as {brief(run.error)}",
            advice=f"Mend the follow-up that run {run.parent} asks for.",
        )
    outcome, first = {
        Reason.TIMEOUT: (
            "timed_out",
            "Find what it hung on, or raise the job's timeout"
            if run.queue
            else "Check that the consumer runs and replies. If it is slow, have it report progress",
        ),
        Reason.WORKER_LOST: (
            "worker_lost",
            "Look for a crash or a lack of memory on the worker, and check what the run had done",
        ),
        Reason.NO_HANDLER: ("no_handler", "Start a worker that has the handler"),
        Reason.EXPIRED: ("expired", "It expired before its next retry. Mend the cause"),
    }.get(Reason(run.reason or Reason.RETRY), ("failed", "Mend the cause"))
    where = f" on worker {run.worker}" if run.worker else ""
    return story(
        outcome,
        f"It failed{where} at {snapshot.time(ended)}, after {counted(run.attempt, 'attempt')}.",
        f"Error: {brief(run.error)}",
        advice=f"{first}, then run it again with {command('retry', run.id)}.",
    )


def _cancelled(snapshot: Snapshot, run: RunRow, ended: int) -> Explanation:
    when = f"at {snapshot.time(ended)}, {'while it ran' if run.started_at else 'before it started'}"
    if run.reason == Reason.REPLACED:
        return story(
            "replaced",
            f"It was cancelled {when}, to make way for {describe_run(snapshot, run.detail)}",
            advice='If runs should finish, change the job\'s overlap from "replace" to "wait".',
        )
    retry = command("retry", run.id)
    if run.queue is None and run.sends:
        when = f"at {snapshot.time(ended)}, after its message had gone to the consumer"
    if run.reason == Reason.VETOED:
        line = f"It was cancelled {when}, by a veto hook in the scheduler: {brief(run.detail)}"
        return story("vetoed", line, advice=f"See the hooks given to scheduler.veto(), or {retry}.")
    if run.reason == Reason.JOB_REMOVED:
        line = f"It was cancelled {when}, because its job was removed."
        return story("cancelled", line, advice=f"To run it, define the job again, then {retry}.")
    cause = f" The cause: {brief(run.detail)}" if run.detail else ""
    line = f"It was cancelled on request {when}.{cause}"
    return story("cancelled", line, advice=f"To run it: {retry}.")


_ENDINGS = {
    State.SUCCEEDED: _succeeded,
    State.DELIVERED: _delivered,
    State.FAILED: _failed,
    State.CANCELLED: _cancelled,
}
