"""Leases, and the marker that they are judged against.

A running run is under its worker's lease, which one row holds for all of that worker's runs. A
queued or running run has a lease of its own, in `next_action_at`, only while it is in doubt.
"""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Integer, Text, case, func, select

from dispatcher.store.backlog import IN_QUEUE, SENT_FRONT
from dispatcher.store.database.sql import (
    Greatest,
    any_row,
    bulk_update,
    constant,
    opaque,
    param,
    unindexed,
)
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, SENT, claiming, in_state, load
from dispatcher.store.schema import deferred_reports, meta, nodes, runs

_MARKER = select(meta.c.marker_at)
_SET_MARKER = meta.update().values(marker_at=param("at"))


def marker_at(tx: Transaction) -> int:
    return int(tx.scalar(_MARKER))


def set_marker(tx: Transaction, at: int) -> None:
    tx.change(_SET_MARKER, at=at)


_HELD = in_state(State.QUEUED, State.RUNNING)
_UNDOUBTED = runs.c.next_action_at.is_(None)
# A run with a deferred report is not lost: its worker has spoken.
_UNREPORTED = ~any_row(deferred_reports.c.run_id == runs.c.id)
# Sorting in an index's order keeps a planner with stale statistics on that index.
_BY_EXPIRY = (runs.c.state, runs.c.next_action_at)
_EXPIRED = claiming(
    SELECT_RUNS.where(_HELD, runs.c.next_action_at <= param("before"), _UNREPORTED)
    # A lease includes its last instant. A reply's timeout, at which a manual clock stops, does not.
    .where(opaque((runs.c.next_action_at < param("before")) | runs.c.lease.is_(None)))
    .order_by(*_BY_EXPIRY)
    .limit(LIMIT)
)
_UNMARKED = claiming(
    SELECT_RUNS.where(SENT, in_state(State.PENDING), _UNREPORTED)
    # A lease that began far in the future was taken while the clock was ahead.
    .where(func.abs(runs.c.sent_at - param("now")) > param("lease"))
    .order_by(runs.c.queue, runs.c.sent_at)
    .limit(LIMIT)
)
_UNMARKED_IN_QUEUE = _UNMARKED.where(IN_QUEUE, SENT_FRONT.above_floor)
_UNMARKED_PUBLISH_JOBS = _UNMARKED.where(runs.c.queue.is_(None), SENT_FRONT.above_floor)
_SHORTEST = (
    select(runs.c.worker, func.min(func.coalesce(runs.c.lease, 0)).label("lease"))
    .where(in_state(State.RUNNING), _UNDOUBTED)
    .group_by(runs.c.worker)
    .subquery()
)
_BUSY_WORKERS = select(
    _SHORTEST, select(nodes.c.lease_from).where(nodes.c.id == _SHORTEST.c.worker).scalar_subquery()
)
_OF_WORKER = SELECT_RUNS.where(in_state(State.RUNNING), runs.c.worker == param("worker", Text))
_EXPIRED_WITH_WORKER = claiming(
    _OF_WORKER.where(
        _UNDOUBTED, func.coalesce(runs.c.lease, 0) < param("silence"), _UNREPORTED
    ).limit(LIMIT)
)


def claim_expired(tx: Transaction, before: int, limit: int) -> list[RunRow]:
    """Lock queued and running runs whose own lease, or whose worker's, ended before this time."""
    expired = load(tx, _EXPIRED, before=before, limit=limit)
    for worker, shortest, lease_from in tx.tuples(_BUSY_WORKERS):
        if (silence := before - (lease_from or 0)) > shortest:
            expired += load(tx, _EXPIRED_WITH_WORKER, worker=worker, silence=silence, limit=limit)
    return expired


def claim_unmarked(tx: Transaction, lease: int, limit: int) -> list[RunRow]:
    """Lock runs that a scheduler took to publish longer than `lease` ago, and never marked."""
    values = {"now": tx.now, "lease": lease, "limit": limit}
    if not tx.floors:
        return load(tx, _UNMARKED, **values)
    found = []
    for (queue,), first in SENT_FRONT.firsts(tx).items():
        statement = _UNMARKED_PUBLISH_JOBS if queue is None else _UNMARKED_IN_QUEUE
        found += load(tx, statement, queue=queue, floor=first, **values)
    return found


_IS_TO_GO_ON = runs.c.cancel.is_(None) & runs.c.result.is_(None)
_UNDOUBTED_ON = _OF_WORKER.with_only_columns(
    runs.c.id, runs.c.delivery, case((_IS_TO_GO_ON, runs.c.attempt))
).where(_UNDOUBTED)


def running_on(tx: Transaction, worker: str) -> list[tuple[str, str, int | None]]:
    """Return the id, delivery and attempt of each run that is under this worker's lease.

    The attempt is None if the run should be stopped. A worker may have 50,000, so rows are narrow.
    """
    return tx.tuples(_UNDOUBTED_ON, worker=worker)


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
_EXTEND_RUNS = (
    runs.update()
    .where(runs.c.id.in_(_LEASED.correlate(None)))
    .values(next_action_at=Greatest(runs.c.next_action_at, _EXTENDED))
)
_EXTEND_WORKERS = bulk_update(nodes, "id", "lease_from")


def extend_all(tx: Transaction, gap: int) -> None:
    """Extend every lease by a gap in which no heartbeat could arrive.

    A gap of a third of a lease or more starts that lease afresh. If every gap did, frequent short
    ones would keep a dead worker's leases alive for ever.
    """
    tx.change(_EXTEND_RUNS, now=tx.now, gap=gap, thrice_gap=3 * gap)
    extended = [
        (worker, min(tx.now, (lease_from or 0) + gap) if shortest > 3 * gap else tx.now)
        for worker, shortest, lease_from in tx.tuples(_BUSY_WORKERS)
    ]
    tx.change_each(_EXTEND_WORKERS, extended)


_ALL_HELD = claiming(SELECT_RUNS.where(SENT, _HELD).limit(LIMIT))


def claim_held(tx: Transaction, limit: int) -> list[RunRow]:
    return load(tx, _ALL_HELD, limit=limit)


_QUEUED = SENT & in_state(State.QUEUED)
_NEXT_QUEUE = (
    select(runs.c.queue, runs.c.sent_at)
    .where(_QUEUED, runs.c.queue > param("after", Text))
    .order_by(runs.c.queue, runs.c.sent_at)
    .limit(1)
)
_OLDEST = (
    select(runs.c.queue, runs.c.sent_at)
    .where(_QUEUED, IN_QUEUE, SENT_FRONT.above_floor)
    .order_by(runs.c.sent_at)
    .limit(1)
)


def oldest_by_queue(tx: Transaction) -> Iterator[tuple[str, int]]:
    """Yield each queue that should hold runs, and when its oldest run was sent."""
    if tx.floors:
        for (queue,), first in SENT_FRONT.firsts(tx).items():
            yield from tx.tuples(_OLDEST, queue=queue, floor=first)
        return
    queue = ""
    while found := tx.tuples(_NEXT_QUEUE, after=queue):
        queue, sent_at = found[0]
        yield queue, sent_at


_SUSPECTS = claiming(
    select(runs.c.id)
    .where(_QUEUED, _UNDOUBTED, IN_QUEUE, SENT_FRONT.above_floor)
    .where(runs.c.sent_at < param("before"), runs.c.queued_at < param("before"))
    .where(runs.c.priority.between(param("lowest", Integer), param("highest", Integer)))
    .order_by(runs.c.sent_at)
    .limit(LIMIT)
)
_BACKOFF = case((runs.c.sends > 3, 8), (runs.c.sends > 2, 4), (runs.c.sends > 1, 2), else_=1)
_SUSPECT = (
    runs.update()
    .where(runs.c.id.in_(_SUSPECTS.correlate(None)))
    .where(unindexed(runs.c.state) == constant(State.QUEUED))
    .values(
        next_action_at=param("now") + runs.c.lease * _BACKOFF,
        detail=case((runs.c.cancel.is_(None), param("evidence", Text)), else_=runs.c.detail),
    )
)


def suspect(
    tx: Transaction, queue: str, before: int, priorities: range, evidence: str, limit: int
) -> int:
    """Start a lease on runs that should have left their queue. A report or heartbeat clears it."""
    values: dict[str, Any] = {"lowest": priorities[0], "highest": priorities[-1], "now": tx.now}
    values["floor"] = SENT_FRONT.floor(tx, queue)
    return tx.change(_SUSPECT, queue=queue, before=before, evidence=evidence, limit=limit, **values)


_RESET_RUNS = (
    runs.update()
    .where(in_state(State.PENDING, State.QUEUED, State.RUNNING))
    .where(runs.c.next_action_at > param("horizon"))
    # The wait for someone else's reply may really be that long.
    .where(
        runs.c.lease.is_not(None)
        | in_state(State.PENDING)
        | (func.coalesce(runs.c.started_at, runs.c.queued_at) > param("horizon"))
    )
    .values(next_action_at=param("now") + func.coalesce(runs.c.lease, 0))
)
_RESET_WORKERS = (
    nodes.update().where(nodes.c.lease_from > param("horizon")).values(lease_from=param("now"))
)


def reset_future_timers(tx: Transaction, horizon: int) -> None:
    """Shorten leases that were set while the clock was ahead."""
    for statement in (_RESET_RUNS, _RESET_WORKERS):
        tx.change(statement, horizon=horizon, now=tx.now)
