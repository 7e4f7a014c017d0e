"""The stored times at which work falls due, for the engine and for the test kit's clock."""

from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, literal_column, null, or_, select

from dispatcher.store import backlog
from dispatcher.store.database.sql import DatabaseClock, constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.lanes import WAKE_FRONT
from dispatcher.store.run_row import Cancel, Reason, State
from dispatcher.store.runs import in_state
from dispatcher.store.schema import lanes, pauses, runs, triggers
from dispatcher.store.triggers import DUE_FRONT
from dispatcher.store.waiting_runs import TIMER_FRONTS

Value = TypeVar("Value")
Condition = ColumnElement[bool]


class Timers(NamedTuple, Generic[Value]):
    """One value for each timer that wakes a service: its query, its due time or its service."""

    trigger: Value
    waiting: Value
    lane: Value
    send_again: Value
    backlog: Value
    cancel: Value


class _Timer(NamedTuple):
    due_at: ColumnElement[int]
    rows: tuple[Condition, ...] = ()
    # Leaves out the rows that are due only to be checked again. A manual clock skips those.
    without_rechecks: tuple[Condition, ...] = ()
    # The indexed column, if that is not `due_at`.
    order: ColumnElement[Any] | None = None

    def first(self, *conditions: Condition) -> Any:
        found = select(self.due_at).where(self.due_at.is_not(None), *self.rows, *conditions)
        found = found.order_by(self.due_at if self.order is None else self.order)
        # PostgreSQL plans a statement only once if it has no parameter, so the limit is a literal.
        return found.limit(literal_column("1")).scalar_subquery()


_RECHECKS = [
    constant(each)
    for each in (
        Reason.NO_HANDLER,
        Reason.BEHIND,
        Reason.PAUSED,
        Reason.TOO_NEW,
        Reason.SUCCESSOR,
        Reason.BATCH,
    )
]
_POLLED = Timers(
    trigger=_Timer(triggers.c.wake_at),
    waiting=_Timer(
        runs.c.next_action_at,
        (in_state(State.WAITING),),
        without_rechecks=(or_(runs.c.reason.is_(None), runs.c.reason.not_in(_RECHECKS)),),
    ),
    lane=_Timer(
        lanes.c.wake_at,
        without_rechecks=(or_(lanes.c.rate_next_at.is_not(None), lanes.c.held_until.is_not(None)),),
    ),
    send_again=_Timer(runs.c.next_action_at, (in_state(State.PENDING),)),
    backlog=_Timer(literal_column("0"), (backlog.IS_READY,), order=runs.c.queue),
    cancel=_Timer(
        literal_column("0"), (runs.c.cancel == constant(Cancel.ASKED),), order=runs.c.cancel
    ),
)
# These wake no service, because the engine's regular rounds and rechecks find them. They are the
# deadlines of a queued run and of a reply, a pause's end, and the end of the wait for a handler.
_FOUND_BY_RECHECKS = (
    _Timer(runs.c.next_action_at, (in_state(State.QUEUED),)),
    _Timer(runs.c.next_action_at, (in_state(State.RUNNING), runs.c.queue.is_(None))),
    _Timer(pauses.c.until),
    _Timer(
        runs.c.unhandled_since + param("patience"),
        (in_state(State.WAITING), runs.c.reason == constant(Reason.NO_HANDLER)),
    ),
)

_EARLIEST = select(DatabaseClock(), *(timer.first() for timer in _POLLED))
# These belong to the first four timers. The backlog has a front for each queue and priority.
_FRONTS = (DUE_FRONT, TIMER_FRONTS[State.WAITING], WAKE_FRONT, TIMER_FRONTS[State.PENDING])
_EARLIEST_ABOVE_FLOORS = select(
    DatabaseClock(),
    *(
        timer.first(timer.due_at >= param(name))
        for name, timer in zip(Timers._fields, _POLLED[:4], strict=False)
    ),
    null(),
    _POLLED.cancel.first(),
)
_NEXT_CHANGE = select(
    *(
        timer.first(timer.due_at > param("now"), *timer.without_rechecks)
        for timer in (*_POLLED, *_FOUND_BY_RECHECKS)
    )
)


def earliest(tx: Transaction) -> Timers[int | None]:
    """When each timer is first due. It is one statement, cheap enough for forty calls a second."""
    floors = {name: front.floor(tx) for name, front in zip(Timers._fields, _FRONTS, strict=False)}
    [(now, *found)] = tx.tuples(_EARLIEST_ABOVE_FLOORS if tx.floors else _EARLIEST, **floors)
    tx.learn_time(now)
    times: Timers[int | None] = Timers(*found)
    return times._replace(backlog=0) if tx.floors and backlog.READY_FRONT.firsts(tx) else times


def next_change(tx: Transaction, unhandled_for_at_most: int) -> int | None:
    """The first time after now at which anything can change, which is where a manual clock stops.

    The rechecks that it skips are overdue at that time, and so are made then.
    """
    [found] = tx.tuples(_NEXT_CHANGE, now=tx.now, patience=unhandled_for_at_most)
    return min((each for each in found if each is not None), default=None)
