"""Replies from other people's consumers: how far each has got, and which runs await one.

A consumer is known by the place that it reads from. For each second in which it answered, a row
has the time at which the earliest of those runs was sent.
"""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Text, func, select

from dispatcher.common.times import SECOND
from dispatcher.store.database.sql import BulkInsert, Greatest, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, State
from dispatcher.store.runs import LIMIT, SENT, claiming, in_state
from dispatcher.store.schema import answers, history, runs

_NOTE = BulkInsert(
    answers,
    ("place", "second", "answered_at", "sent_at"),
    lambda new: {
        "answered_at": new.answered_at,
        "sent_at": -Greatest(-answers.c.sent_at, -new.sent_at),
    },
)
_LAST = (
    select(answers.c.sent_at, answers.c.answered_at)
    .where(answers.c.place == param("place", Text), answers.c.sent_at <= param("sent_at"))
    .where(answers.c.second.between(param("first"), param("last")))
    .order_by(answers.c.second.desc())
    .limit(1)
)


def note(tx: Transaction, earliest: Mapping[str, int]) -> None:
    """Record that each place has just answered a run which was sent at this time."""
    rows = [(place, tx.now // SECOND, tx.now, at) for place, at in sorted(earliest.items())]
    tx.change_each(_NOTE, rows)


def last(tx: Transaction, place: str, sent_at: int, since: int) -> tuple[int, int] | None:
    """Find the latest answer to a run that was sent by `sent_at`. Return both its times."""
    seconds = {"first": since // SECOND, "last": tx.now // SECOND}
    return next(iter(tx.tuples(_LAST, place=place, sent_at=sent_at, **seconds)), None)


def awaiting(state: State) -> Any:
    """The condition for runs of publish jobs, in this state, that a consumer has to answer."""
    return SENT & in_state(state) & runs.c.queue.is_(None)


_OLDEST = select(func.min(runs.c.sent_at)).where(awaiting(State.QUEUED))
_PRUNE = answers.delete().where(answers.c.answered_at < param("before"))


def prune(tx: Transaction) -> None:
    """An answer matters only to the runs that were sent before it came."""
    tx.change(_PRUNE, before=tx.scalar(_OLDEST) or tx.now)


_SHIFT = [
    runs.update()
    .where(
        runs.c.id.in_(
            claiming(
                select(runs.c.id).where(awaiting(state), runs.c.job == param("job", Text))
            ).correlate(None)
        )
    )
    .values(next_action_at=runs.c.next_action_at + param("change"))
    for state in (State.QUEUED, State.RUNNING)
]


def shift_timeouts(tx: Transaction, job: str, change: int) -> None:
    for statement in _SHIFT:
        tx.change(statement, job=job, change=change)


_UNSTARTED = (
    select(runs.c.id, runs.c.job, runs.c.sent_at)
    .where(awaiting(State.QUEUED))
    .order_by(runs.c.queue, runs.c.sent_at)
    .limit(LIMIT)
)
_FAILED = (
    select(*history.c["id", "job", "queue", "reason", "finished_at"])
    .where(in_state(State.FAILED, table=history))
    .order_by(history.c.scheduled_for.desc(), history.c.id.desc())
    .limit(LIMIT)
)


def unstarted(tx: Transaction, limit: int) -> list[Any]:
    """Return the id, job and `sent_at` of the runs that have had no answer, oldest first."""
    return tx.rows(_UNSTARTED, limit=limit)


def timed_out(tx: Transaction, since: int, limit: int) -> list[Any]:
    """Return those of the latest failed runs that got no reply, and ended after this time."""
    failed = (run for run in tx.rows(_FAILED, limit=limit) if run.finished_at > since)
    return [run for run in failed if run.queue is None and run.reason == Reason.TIMEOUT]
