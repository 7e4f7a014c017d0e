"""The gauges of other people's consumers and producers, and of dead letters."""

from collections.abc import Iterator
from typing import Any

from dispatcher.diagnosis.outside_checks import CAP, DEAD_LETTER_CAP, overdue_replies
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.operations import feeds
from dispatcher.process.metrics import gauge
from dispatcher.store import dead_letters
from dispatcher.store.queries import health
from dispatcher.store.run_row import Reason

MOST_FEED_LABELS = 200


def outside_gauges(snapshot: Snapshot) -> Iterator[Any]:
    tx, queues = snapshot.tx, feeds.outside_queues(snapshot.tx)
    messages = {name: queue.messages or 0 for name, queue in queues.items()}
    consumers = {name: queue.consumers or 0 for name, queue in queues.items()}
    yield gauge("outside_queue_messages", "Messages ready in a queue of yours.", messages, "queue")
    yield gauge("outside_queue_consumers", "Consumers of a queue of yours.", consumers, "queue")
    unroutable = sum(run.reason == Reason.UNROUTABLE for run in health.pending(tx, CAP))
    yield gauge("unroutable_runs", "Runs whose message reached no queue.", unroutable)
    by_cause = overdue_replies(snapshot)._asdict().items()
    overdue = {cause: sum(map(len, by_job.values())) for cause, by_job in by_cause}
    yield gauge("overdue_replies", "Runs with no reply within their timeout.", overdue, "cause")
    letters = sum(count for _, count, _ in dead_letters.count_by_queue(tx, DEAD_LETTER_CAP))
    yield gauge("dead_letters", "Messages that could not be used.", letters)
    listed = feeds.listed(tx)[:MOST_FEED_LABELS]
    reading = {each.name: each.state in ("reading", "full") for each in listed}
    full = {each.name: each.state == "full" for each in listed}
    yield gauge("feed_up", "1 if a feed or delay can take messages in.", reading, "feed")
    yield gauge("feed_full", "1 if a feed waits for its job's backlog to shrink.", full, "feed")
