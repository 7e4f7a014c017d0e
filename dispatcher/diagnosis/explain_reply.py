"""Explains a run that awaits a reply from someone else's consumer."""

from dispatcher.diagnosis.results import Explanation, story
from dispatcher.diagnosis.run_wording import last_progress
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import brief, command, counted
from dispatcher.lifecycle.replies import Answers
from dispatcher.operations import feeds
from dispatcher.store.run_row import Reason, RunRow, State


def tell(snapshot: Snapshot, run: RunRow) -> Explanation:
    sent = f"It was published at {snapshot.when(run.queued_at or run.sent_at or snapshot.now)}"
    if uncollected := snapshot.uncollected(f"{sent}, and awaits a reply."):
        return uncollected
    deadline, cancel = run.next_action_at or snapshot.now, command("cancel", run.id)
    job = snapshot.options(run.job)
    publish, timeout = (job.publish, job.timeout_micros or 0) if job else (None, 0)
    ahead = (
        Answers(snapshot.tx).last_ahead_of(run, publish, snapshot.now - timeout) if publish else 0
    )
    if is_in_line := run.state == State.QUEUED and ahead:
        deadline = max(deadline, ahead + timeout)
    fails = f"With no further word, the attempt fails at {snapshot.when(deadline)}."
    if run.reason == Reason.BAD_REPLY:
        return story(
            "bad_reply",
            f"{sent}. A reply came, but could not be used: {brief(run.detail)}",
            fails,
            advice=f"Mend the consumer. See {command('dead-letters')}, or give up with {cancel}.",
        )
    if run.state == State.RUNNING:
        return story(
            "running",
            f"Its consumer reported a start at {snapshot.when(run.started_at or snapshot.now)}.",
            last_progress(snapshot, run),
            fails,
            advice=f"Wait, or stop waiting with {cancel}.",
        )
    name = publish and publish.queue
    queue = feeds.outside_queues(snapshot.tx).get(name) if name else None
    if queue and queue.consumers == 0:
        held = counted(queue.messages or 0, "message")
        line = f"{sent}, to queue {name!r}, which has {held} and no consumer."
        return story("no_consumer", line, fails, advice="Start that queue's consumer.")
    place = "exchange" if publish and publish.exchange else "queue"
    return story(
        "awaiting_reply",
        f"{sent}, and awaits a reply.",
        "Celery has said that it will retry the task." if run.reason == Reason.RETRY else None,
        f"Runs ahead of it in the same {place} are still being answered." if is_in_line else None,
        fails,
        advice=f"Wait, or stop waiting with {cancel}."
        if is_in_line or run.reason == Reason.RETRY
        else "Check that the consumer runs, and that it answers to the message's reply_to "
        f"with its correlation_id. To stop waiting, run {cancel}.",
    )
