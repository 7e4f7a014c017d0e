"""For a clock that jumps: the next instant at which anything can change.

Rechecks that are only safety nets are passed over, as are further offers of a run to a worker that
lacks its handler. They are due, and so are made, at whichever stop comes next.
"""

from typing import Any

from sqlalchemy import ColumnElement, func, or_, select

from dispatcher.store.database.sql import constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, State
from dispatcher.store.runs import in_state
from dispatcher.store.schema import jobs, pauses, runs, triggers

_RECHECKS = [constant(each) for each in (Reason.NO_HANDLER, Reason.BEHIND, Reason.PAUSED)]


def _next(column: ColumnElement[int], *conditions: ColumnElement[bool]) -> Any:
    found = select(column).where(column > param("now"), *conditions)
    return found.order_by(column).limit(1).scalar_subquery()


_GIVING_UP = runs.c.unhandled_since + param("patience")
_STOPS = select(
    _next(triggers.c.wake_at),
    _next(
        runs.c.next_action_at,
        in_state(State.WAITING),
        or_(runs.c.reason.is_(None), runs.c.reason.not_in(_RECHECKS)),
    ),
    _next(runs.c.next_action_at, in_state(State.PENDING)),
    _next(runs.c.next_action_at, in_state(State.QUEUED)),
    _next(jobs.c.admit_at, jobs.c.rate_next_at.is_not(None)),
    select(func.min(pauses.c.until)).where(pauses.c.until > param("now")).scalar_subquery(),
    select(func.min(_GIVING_UP))
    .where(in_state(State.WAITING), runs.c.reason == constant(Reason.NO_HANDLER))
    .where(param("now") < _GIVING_UP)
    .scalar_subquery(),
)


def next_stop(tx: Transaction, unhandled_for_at_most: int) -> int | None:
    [found] = tx.tuples(_STOPS, now=tx.now, patience=unhandled_for_at_most)
    return min((each for each in found if each is not None), default=None)
