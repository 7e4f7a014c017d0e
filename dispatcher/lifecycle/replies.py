"""The timeout of a run that awaits a consumer's reply. It measures the consumer, not the queue."""

from collections.abc import Sequence

from dispatcher.common.times import format_duration, to_micros
from dispatcher.definitions.job import JobOptions
from dispatcher.formats.publish import Publish
from dispatcher.formats.replies import Reply
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store import answers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, RunRow, State

NO_REPLY = "no reply came within the timeout"
_CELERY_IS_SILENT = (
    "; Celery sends none for a task that raises Ignore or calls replace, "
    "or if its result_backend is not rpc://"
)


# The place of a removed job's runs is not known, so they count as being ahead everywhere.
_ANYWHERE = ""


def _positions(publish: Publish, sent_at: int, priority: int) -> dict[str, int]:
    """A run stands in two lines at its place: one by the time it was sent, and one by priority."""
    return {publish.place: sent_at, f"{publish.place}\nby priority": -max(priority, 0)}


class Answers:
    """Finds when a consumer last answered a run that was ahead of another."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        # For each line and `since`: the position that was asked about, and what was found.
        self._known: dict[tuple[str, int], tuple[int, tuple[int, int] | None]] = {}

    def last_ahead_of(self, run: RunRow, publish: Publish, since: int) -> int:
        """Return zero if there was none after `since`. It is quickest if later runs come first."""
        sent_at, times = run.sent_at or 0, [0]
        ahead = _positions(publish, sent_at, max(run.priority, 0) + 1) | {_ANYWHERE: sent_at}
        for line, position in ahead.items():
            asked, found = self._known.get((line, since), (position - 1, None))
            if position > asked or (found and found[0] > position):
                found = answers.last(self._tx, line, position, since)
                self._known[line, since] = position, found
            times += [found[1]] if found and found[1] > max(since, sent_at) else []
        return max(times)


def note_answer(changes: ChangeSet, run: RunRow, reply: Reply, attempt: int) -> None:
    """Record that the consumer is working, and apply a reply that does not end its attempt."""
    job, is_current = changes.options(run.job), attempt == run.attempt and run.sent_at is not None
    # The time at which an earlier attempt was sent is not kept, but it was after this.
    sent_at = (is_current and run.sent_at) or run.created_at
    publish = job.publish if job else None
    lines = _positions(publish, sent_at, run.priority) if publish else {_ANYWHERE: sent_at}
    for line, position in lines.items():
        changes.answered[line] = min(position, changes.answered.get(line, position))
    if job is None or publish is None:
        return
    if reply.outcome == "retry" and reply.retry_after is None:
        reply.retry_after = to_micros(job.backoff)
    if reply.outcome or not is_current or run.finished_at or run.queue or not job.timeout_micros:
        return
    if reply.interim is None:
        # Celery has put the task back in its queue, to run after a countdown.
        run.started_at, run.sent_at = None, changes.now
        transitions.queue(changes, run, changes.now + (reply.retry_after or 0) + job.timeout_micros)
        run.reason = Reason.RETRY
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
    """Give more time to the runs whose consumer is answering those ahead of them. Return them."""
    extended, known = set(), Answers(changes.tx)
    unstarted = [run for run in expired if run.queue is None and run.state == State.QUEUED]
    for run in sorted(unstarted, key=lambda run: -(run.sent_at or 0)):
        job, sent_at = changes.options(run.job), run.sent_at or 0
        if not (job and job.publish and (timeout := job.timeout_micros)):
            continue
        answered_at = known.last_ahead_of(run, job.publish, heard_until - timeout)
        if (deadline := max(run.queued_at or 0, answered_at) + timeout) > heard_until:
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
    elif run.reason == Reason.RETRY:
        error += ", after Celery said that it would retry the task"
    elif job and job.publish and job.publish.format == "celery":
        error += _CELERY_IS_SILENT
    transitions.fail(changes, run, error, timed_out=True)
