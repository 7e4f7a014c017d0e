"""Lists feeds and delays, and other people's queues as the schedulers last saw them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from dispatcher.operations.incoming import inlets
from dispatcher.store import nodes, readers
from dispatcher.store.database.transaction import Transaction

FeedState = Literal["reading", "full", "problem", "unread"]


class OutsideQueue(NamedTuple):
    # This is one job that publishes to it, or None if it is a feed's.
    job: str | None
    # These are None if the queue is missing.
    messages: int | None
    consumers: int | None


def outside_queues(tx: Transaction) -> dict[str, OutsideQueue]:
    newest_last = sorted(nodes.live(tx), key=lambda node: node.heartbeat_at)
    return {
        name: OutsideQueue(*status[:3])
        for node in newest_last
        for name, status in node.details.get("outside", {}).items()
    }


@dataclass(frozen=True, slots=True)
class FeedRecord:
    """A feed or a delay, and whether it is taking messages in."""

    name: str
    kind: Literal["feed", "delay"]
    job: str
    # It is `full` behind its job's backlog, and `unread` if no scheduler is reading it.
    state: FeedState
    problem: str | None
    # This many messages wait in a feed's queue, if that is known.
    messages: int | None
    max_backlog: int | None
    description: str | None


def listed(tx: Transaction) -> list[FeedRecord]:
    if not (every := inlets(tx)):
        return []
    live, queues, found = readers.live(tx), outside_queues(tx), []
    for inlet in every:
        row, queue = live.get(inlet.key), queues.get(inlet.name) if inlet.kind == "feed" else None
        problem = row.problem if row else None
        state: FeedState = "unread" if not row else "full" if row.is_full else "reading"
        facts = (problem, queue.messages if queue else None, inlet.max_backlog, inlet.description)
        found.append(
            FeedRecord(inlet.name, inlet.kind, inlet.job, "problem" if problem else state, *facts)
        )
    return found
