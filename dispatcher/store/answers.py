"""Replies from other people's consumers: how far each has got, and which runs await one.

Runs stand in lines, which lifecycle/replies.py names. For each second in which a line was answered,
a row has the frontmost position among those runs.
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
    ("line", "second", "answered_at", "position"),
    lambda new: {
        "answered_at": new.answered_at,
        "position": -Greatest(-answers.c.position, -new.position),
    },
)
_LAST = (
    select(answers.c.position, answers.c.answered_at)
    .where(answers.c.line == param("line", Text), answers.c.position <= param("position"))
    .where(answers.c.second.between(param("first"), param("last")))
    .order_by(answers.c.second.desc())
    .limit(1)
)


def note(tx: Transaction, frontmost: Mapping[str, int]) -> None:
    """Record that a run at this position in each line has just been answered."""
    rows = [(line, tx.now // SECOND, tx.now, at) for line, at in sorted(frontmost.items())]
    tx.change_each(_NOTE, rows)


def last(tx: Transaction, line: str, position: int, since: int) -> tuple[int, int] | None:
    """Find the latest answer to a run at this position or ahead. Return its position and time."""
    seconds = {"first": since // SECOND, "last": tx.now // SECOND}
    return next(iter(tx.tuples(_LAST, line=line, position=position, **seconds)), None)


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
