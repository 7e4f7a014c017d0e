"""When each service next has work: one statement, cheap enough to run forty times a second."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, literal_column, select

from dispatcher.store.database.sql import DatabaseClock, constant
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Cancel, State
from dispatcher.store.runs import in_state
from dispatcher.store.schema import jobs, runs, triggers


class Timers(NamedTuple):
    trigger: int | None
    waiting: int | None
    line: int | None
    pending: int | None
    cancel: int | None


# With no parameter at all, PostgreSQL plans the statement once.
_ONE: ColumnElement[int] = literal_column("1")


def _earliest(column: ColumnElement[int], *conditions: ColumnElement[bool]) -> Any:
    found = select(column).where(column.is_not(None), *conditions)
    return found.order_by(column).limit(_ONE).scalar_subquery()


_TIMERS = select(
    DatabaseClock(),
    _earliest(triggers.c.wake_at),
    _earliest(runs.c.next_action_at, in_state(State.WAITING)),
    _earliest(jobs.c.admit_at),
    _earliest(runs.c.next_action_at, in_state(State.PENDING)),
    select(literal_column("0"))
    .where(runs.c.cancel == constant(Cancel.ASKED))
    .order_by(runs.c.cancel)
    .limit(_ONE)
    .scalar_subquery(),
)


def earliest(tx: Transaction) -> Timers:
    [(now, *found)] = tx.tuples(_TIMERS)
    tx.learn_time(now)
    return Timers(*found)
