"""The `doctor` checks of other people's consumers and producers, and of dead letters."""

from collections.abc import Iterator
from typing import NamedTuple

from dispatcher.common.times import SECOND
from dispatcher.diagnosis.results import Finding
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import as_sentence, brief, command, counted
from dispatcher.operations import feeds
from dispatcher.store import answers, dead_letters

CAP = 1000
DEAD_LETTER_CAP = 100_000
RECENT = 900 * SECOND


class OverdueReplies(NamedTuple):
    """The ids of runs, by job."""

    # These were sent longer ago than their timeout, to a consumer that is answering earlier ones.
    behind: dict[str, list[str]]
    # These have lately failed for want of a reply.
    timed_out: dict[str, list[str]]


def overdue_replies(snapshot: Snapshot) -> OverdueReplies:
    found = OverdueReplies({}, {})
    for run in answers.unstarted(snapshot.tx, CAP):
        job = snapshot.options(run.job)
        if job and job.timeout_micros and run.sent_at + job.timeout_micros < snapshot.now:
            found.behind.setdefault(run.job, []).append(run.id)
    for run in answers.timed_out(snapshot.tx, snapshot.now - RECENT, CAP):
        found.timed_out.setdefault(run.job, []).append(run.id)
    return found


def consumers(snapshot: Snapshot) -> Iterator[Finding]:
    found, queues = [], feeds.outside_queues(snapshot.tx)
    for name, (job, messages, count) in queues.items():
        if job is None or count:
            continue
        has = "is missing" if count is None else "has no consumer"
        held = f", and holds {counted(messages, 'message')}" if messages else ""
        message = f"Queue {name!r}, which job {job!r} publishes to, {has}{held}."
        advice = "Start its consumer, or correct the job's routing_key."
        found.append(Finding("consumers", "problem" if messages else "warning", message, advice))
    behind, timed_out = overdue_replies(snapshot)
    for job, ids in timed_out.items():
        message = f"{counted(len(ids), 'run', CAP)} of job {job!r} got no reply in the last 15m."
        found.append(Finding("consumers", "problem", message, f"See {command('why', ids[0])}."))
    for job, ids in behind.items():
        message = (
            f"The consumer of job {job!r} is behind: it has yet to reply to "
            f"{counted(len(ids), 'run', CAP)} sent longer ago than the timeout."
        )
        advice = f"Add a consumer. See {command('why', ids[0])}."
        found.append(Finding("consumers", "warning", message, advice))
    well = "No publish job lacks a consumer, and no reply is overdue."
    yield from found or [Finding("consumers", "ok", well)]


def inlets(snapshot: Snapshot) -> Iterator[Finding]:
    found = []
    for each in feeds.listed(snapshot.tx):
        subject = f"{each.kind.capitalize()} {each.name!r}"
        if each.problem:
            cause, _, fix = each.problem.partition("; ")
            message = f"{subject} takes in no messages: {brief(cause)}"
            advice = brief(as_sentence(fix)) if fix else "See the scheduler's log."
            found.append(Finding("feeds", "problem", message, advice))
        elif each.state == "full":
            message = f"{subject} has stopped reading until job {each.job!r} has a shorter backlog."
            advice = f"Add workers, or raise its max_backlog from {each.max_backlog:,}."
            found.append(Finding("feeds", "warning", message, advice))
        elif each.state == "unread":
            advice = f"Start a scheduler that has the broker, with {command('run')}."
            found.append(Finding("feeds", "warning", f"{subject} is not being read.", advice))
    yield from found or [Finding("feeds", "ok", "No feed or delay is held up.")]


def letters(snapshot: Snapshot) -> Iterator[Finding]:
    counts = dead_letters.count_by_queue(snapshot.tx, DEAD_LETTER_CAP)
    reasons = {row.id: row.reason for row in dead_letters.some(snapshot.tx, [c[2] for c in counts])}
    for queue, count, last in counts:
        yield Finding(
            "dead_letters",
            "problem",
            f"Queue {queue!r} has left {counted(count, 'dead letter', DEAD_LETTER_CAP)}. "
            f"The last: {brief(reasons.get(last))}",
            f"See {command('dead-letters', '--queue', queue)}, and then replay or purge them.",
        )
    if not counts:
        yield Finding("dead_letters", "ok", "There are no dead letters.")
