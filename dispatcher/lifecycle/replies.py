"""The timeout of a run that awaits a consumer's reply. It measures the consumer, not the queue."""

from collections.abc import Sequence

from dispatcher.common.times import format_duration, to_micros
from dispatcher.definitions.job import JobOptions
from dispatcher.formats.replies import Reply
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store import answers
from dispatcher.store.run_row import Reason, RunRow, State

NO_REPLY = "no reply came within the timeout"
_CELERY_IS_SILENT = (
    "; Celery sends none for a task that raises Ignore or calls replace, "
    "or if its result_backend is not rpc://"
)


def note_answer(changes: ChangeSet, run: RunRow, reply: Reply, attempt: int) -> None:
    """Record that the consumer is working, and apply a reply that does not end its attempt."""
    job = changes.options(run.job)
    if job is None or job.publish is None:
        return
    is_current, place = attempt == run.attempt and run.sent_at is not None, job.publish.place
    # The time at which an earlier attempt was sent is not kept, but it was after this.
    sent_at = (is_current and run.sent_at) or run.created_at
    changes.answered[place] = min(sent_at, changes.answered.get(place, sent_at))
    if reply.outcome == "retry" and reply.retry_after is None:
        reply.retry_after = to_micros(job.backoff)
    if reply.outcome or not is_current or run.finished_at or run.queue or not job.timeout_micros:
        return
    if reply.interim is None:
        # Celery has put the task back in its queue.
        run.started_at = None
        run.sent_at = changes.now
        transitions.queue(changes, run, changes.now + job.timeout_micros)
    elif run.cancel is not None:
        transitions.finish(changes, run, State.CANCELLED)
    else:
        transitions.start(changes, run, "", "", changes.now)
        run.next_action_at = changes.now + job.timeout_micros
        run.progress = reply.progress or run.progress
        run.reason, run.detail = reply.problem and Reason.BAD_REPLY, reply.problem


def unused_part(reply: Reply, job: JobOptions | None) -> str | None:
    """Say what could not be used of a reply that reports success."""
    if reply.state is not None and not (job and job.persist_state):
        return "the reply's state was not kept; give the job persist_state = true"
    return reply.problem


def extend_those_in_line(
    changes: ChangeSet, expired: Sequence[RunRow], heard_until: int, is_crowded: bool
) -> set[RunRow]:
    """Give more time to the runs whose consumer is still answering earlier ones. Return them."""
    extended = set()
    latest: dict[tuple[str, int], tuple[int, int] | None] = {}
    unstarted = [run for run in expired if run.queue is None and run.state == State.QUEUED]
    for run in sorted(unstarted, key=lambda run: -(run.sent_at or 0)):
        job, sent_at = changes.options(run.job), run.sent_at or 0
        if not (job and job.publish and (timeout := job.timeout_micros)):
            continue
        # The answer that was found for a later run serves this one too, unless it came after it.
        found = latest.get(kind := (job.publish.place, timeout))
        if kind not in latest or (found and found[0] > sent_at):
            found = latest[kind] = answers.last(changes.tx, kind[0], sent_at, heard_until - timeout)
        if (deadline := max(run.queued_at or 0, found[1] if found else 0) + timeout) > heard_until:
            # A long line would otherwise be rewritten once in every timeout.
            patience = (changes.now - sent_at) // 4 if is_crowded else 0
            run.next_action_at = max(deadline, changes.now + patience)
            changes.update(run)
            extended.add(run)
    return extended


def time_out(changes: ChangeSet, run: RunRow) -> None:
    job = changes.options(run.job)
    error = NO_REPLY + (f" of {format_duration(job.timeout)}" if job and job.timeout else "")
    if run.reason == Reason.BAD_REPLY:
        error = f"{error}, except one that could not be used: {run.detail}"
    elif job and job.publish and job.publish.format == "celery":
        error += _CELERY_IS_SILENT
    transitions.fail(changes, run, error, timed_out=True)
