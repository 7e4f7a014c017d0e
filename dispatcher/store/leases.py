"""Leases on queued and running runs, and the marker that they are judged against."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Integer, Text, case, func, select

from dispatcher.store.database.sql import Greatest, constant, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, claiming, in_state, load
from dispatcher.store.schema import meta, runs

_MARKER = select(meta.c.marker_at)
_SET_MARKER = meta.update().values(marker_at=param("at"))


def marker_at(tx: Transaction) -> int:
    return int(tx.scalar(_MARKER))


def set_marker(tx: Transaction, at: int) -> None:
    tx.change(_SET_MARKER, at=at)


_HELD = in_state(State.QUEUED, State.RUNNING)
# Sorting in an index's order keeps a planner with stale statistics on that index.
_BY_EXPIRY = (runs.c.state, runs.c.next_action_at)
_EXPIRED = claiming(
    SELECT_RUNS.where(_HELD, runs.c.next_action_at < param("before"))
    .order_by(*_BY_EXPIRY)
    .limit(LIMIT)
)
_LEASED = claiming(
    select(runs.c.id)
    .where(_HELD, runs.c.next_action_at.is_not(None), runs.c.lease.is_not(None))
    .order_by(*_BY_EXPIRY)
)
_AFRESH = runs.c.lease + param("now")
_CREDITED = runs.c.next_action_at + param("gap")
_EXTENDED = case(
    ((runs.c.lease > param("thrice_gap")) & (_CREDITED < _AFRESH), _CREDITED), else_=_AFRESH
)
_EXTEND_ALL = (
    runs.update()
    .where(runs.c.id.in_(_LEASED.correlate(None)))
    .values(next_action_at=Greatest(runs.c.next_action_at, _EXTENDED))
)
_ALL_HELD = claiming(SELECT_RUNS.where(_HELD).limit(LIMIT))


def claim_expired(tx: Transaction, before: int, limit: int) -> list[RunRow]:
    return load(tx, _EXPIRED, before=before, limit=limit)


def extend_all(tx: Transaction, gap: int) -> None:
    """Extend every lease by a gap in which no heartbeat could arrive.

    A gap of a third of a lease or more starts that lease afresh. If every gap did, frequent short
    ones would keep a dead worker's leases alive for ever.
    """
    tx.change(_EXTEND_ALL, now=tx.now, gap=gap, thrice_gap=3 * gap)


def claim_held(tx: Transaction, limit: int) -> list[RunRow]:
    return load(tx, _ALL_HELD, limit=limit)


UNSUSPECTED = in_state(State.QUEUED) & runs.c.next_action_at.is_(None)
_NEXT_QUEUE = (
    select(runs.c.queue, runs.c.queued_at)
    .where(UNSUSPECTED, runs.c.queue > param("after", Text))
    .order_by(runs.c.queue, runs.c.queued_at)
    .limit(1)
)


def oldest_by_queue(tx: Transaction) -> Iterator[tuple[str, int]]:
    """Yield each queue that should hold runs, and when its oldest run was queued."""
    queue = ""
    while found := tx.tuples(_NEXT_QUEUE, after=queue):
        queue, queued_at = found[0]
        yield queue, queued_at


_LATER_IN_QUEUE = (
    select(runs.c.id, runs.c.job, runs.c.queued_at)
    .where(UNSUSPECTED, runs.c.queue == param("queue", Text), runs.c.queued_at > param("after"))
    .order_by(runs.c.queued_at)
)
_PAGE_END = select(func.max(_LATER_IN_QUEUE.limit(LIMIT).subquery().c.queued_at))
_PAGE = _LATER_IN_QUEUE.where(runs.c.queued_at <= _PAGE_END.scalar_subquery())


def queued_after(tx: Transaction, queue: str, after: int, limit: int) -> list[Any]:
    """Id, job and queued_at of a queue's next `limit` runs, and of any that tie with the last."""
    return tx.rows(_PAGE, queue=queue, after=after, limit=limit)


_SUSPECTS = claiming(
    select(runs.c.id)
    .where(UNSUSPECTED, runs.c.queue == param("queue", Text), runs.c.queued_at < param("before"))
    .where(runs.c.priority.between(param("lowest", Integer), param("highest", Integer)))
    .order_by(runs.c.queued_at)
    .limit(LIMIT)
)
_BACKOFF = case((runs.c.sends > 3, 8), (runs.c.sends > 2, 4), (runs.c.sends > 1, 2), else_=1)
_SUSPECT = (
    runs.update()
    .where(runs.c.id.in_(_SUSPECTS.correlate(None)))
    .where(unindexed(runs.c.state) == constant(State.QUEUED))
    .values(next_action_at=param("now") + runs.c.lease * _BACKOFF)
)


def suspect(tx: Transaction, queue: str, before: int, priorities: range, limit: int) -> int:
    """Start a lease on runs that should have left their queue. A report or heartbeat clears it."""
    bounds = {"lowest": priorities[0], "highest": priorities[-1]}
    return tx.change(_SUSPECT, queue=queue, before=before, now=tx.now, limit=limit, **bounds)


_RESET_FUTURE = (
    runs.update()
    .where(in_state(State.PENDING, State.QUEUED, State.RUNNING))
    .where(runs.c.next_action_at > param("horizon"))
    # The wait for someone else's reply may really be that long.
    .where(~in_state(State.QUEUED) | (runs.c.queued_at > param("horizon")))
    .values(next_action_at=param("now") + func.coalesce(runs.c.lease, 0))
)


def reset_future_timers(tx: Transaction, horizon: int) -> None:
    """Shorten leases that were set while the clock was ahead."""
    tx.change(_RESET_FUTURE, horizon=horizon, now=tx.now)
