"""Counts the runs of job queues. A count reads index entries and not rows, and has a cap."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from sqlalchemy import Integer, Select, Text, func, select, tuple_

from dispatcher.store import backlog
from dispatcher.store.backlog import IN_QUEUE, IS_READY
from dispatcher.store.database.sql import param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, SENT, in_state, load
from dispatcher.store.schema import runs

IS_SET_BACK = in_state(State.PENDING) & runs.c.next_action_at.is_not(None)
SENT_STATES = (State.PENDING, State.QUEUED, State.RUNNING)

# The oldest run is among the first that were sent, and the index doesn't hold `ready_at`.
_FIRST_SENT = 100
# Sorting in an index's order keeps a planner on that index.
_IN_TURN = (runs.c.queue, runs.c.priority.desc(), runs.c.ready_at, runs.c.turn)


def _summary(values: Select[Any]) -> Any:
    return select(func.count(), func.min(*values.limit(LIMIT).subquery().c))


def _of_queue(queue_is_none: bool) -> Any:
    return runs.c.queue.is_(None) if queue_is_none else IN_QUEUE


_BACKLOG = select(runs.c.ready_at).where(IS_READY, IN_QUEUE).order_by(*_IN_TURN)
_IN_BACKLOG = _summary(_BACKLOG)
_PRIORITY = param("priority", Integer)
_OF_PRIORITY = _BACKLOG.where(runs.c.priority == _PRIORITY)
_JOB, _LANE = param("job", Text), param("lane", Text)
# These read the index by which jobs and lanes take turns.
_BY_LANE = _OF_PRIORITY.order_by(None).order_by(runs.c.job, runs.c.lane, *_IN_TURN[2:])
_AHEAD = (
    _summary(_BACKLOG.where(runs.c.priority > _PRIORITY)),
    _summary(
        _BY_LANE.where(runs.c.job == _JOB, runs.c.lane == _LANE).where(
            tuple_(runs.c.ready_at, runs.c.turn) < tuple_(param("ready_at"), param("turn"))
        )
    ),
)
_ENDS = [
    _OF_PRIORITY.with_only_columns(runs.c.job, runs.c.lane).order_by(None).order_by(*order).limit(1)
    for order in ((runs.c.job, runs.c.lane), (runs.c.job.desc(), runs.c.lane.desc()))
]
_SENT = {
    state: select(runs.c.sent_at)
    .where(SENT, in_state(state))
    .order_by(runs.c.queue, runs.c.sent_at)
    for state in SENT_STATES
}
_COUNT_SENT = {state: _summary(query.where(IN_QUEUE)) for state, query in _SENT.items()}
_OLDEST_SENT = {
    state: _summary(query.where(IN_QUEUE).with_only_columns(runs.c.ready_at))
    for state, query in _SENT.items()
}
_NEXT_QUEUE = [
    query.with_only_columns(runs.c.queue).where(runs.c.queue > param("after", Text)).limit(1)
    for query in _SENT.values()
]
_SET_BACK = (
    select(runs.c.queue, runs.c.ready_at)
    .where(IS_SET_BACK)
    .order_by(runs.c.next_action_at)
    .limit(LIMIT)
    .subquery()
)
_SET_BACK_BY_QUEUE = select(
    _SET_BACK.c.queue, func.count(), func.min(_SET_BACK.c.ready_at)
).group_by(_SET_BACK.c.queue)


def queues_with_runs(tx: Transaction) -> Iterator[str]:
    """Yield the job queues that have a backlog or have been sent runs. Some come more than once."""
    yield from filter(None, backlog.queues(tx))
    for query in _NEXT_QUEUE:
        queue = ""
        while queue := tx.scalar(query, after=queue):
            yield queue


def in_backlog(tx: Transaction, queue: str, cap: int) -> tuple[int, int | None]:
    """Count the runs that wait for room in a queue. Return their earliest `ready_at` too."""
    [(count, oldest)] = tx.tuples(_IN_BACKLOG, queue=queue, limit=cap)
    return count, oldest


def sent(tx: Transaction, queue: str, state: State, cap: int) -> tuple[int, int | None]:
    """Like `in_backlog`, for the runs in one state that a queue has been sent."""
    if not (count := tx.scalar(_COUNT_SENT[state], queue=queue, limit=cap)):
        return 0, None
    [(_, oldest)] = tx.tuples(_OLDEST_SENT[state], queue=queue, limit=_FIRST_SENT)
    return count, oldest


def set_back(tx: Transaction, cap: int) -> dict[str, tuple[int, int | None]]:
    """Like `in_backlog`, for each queue's runs that pause after a failed publish."""
    found = tx.tuples(_SET_BACK_BY_QUEUE, limit=cap)
    return {queue: (count, oldest) for queue, count, oldest in found if queue}


def ahead_of(tx: Transaction, run: RunRow, cap: int) -> int:
    """Count the runs in the backlog that are more urgent than this one, or earlier in its lane."""
    names = ("queue", "priority", "job", "lane", "ready_at", "turn")
    place = {name: getattr(run, name) for name in names}
    return min(cap, sum(int(tx.scalar(query, limit=cap, **place)) for query in _AHEAD))


def takes_turns(tx: Transaction, run: RunRow) -> bool:
    """Whether another job or lane has runs of the same priority in this run's backlog."""
    ends = (tx.tuples(query, queue=run.queue, priority=run.priority) for query in _ENDS)
    return any(tuple(row) != (run.job, run.lane) for found in ends for row in found)


@cache
def _front(queue_is_none: bool) -> Select[Any]:
    return SELECT_RUNS.where(IS_READY, _of_queue(queue_is_none)).order_by(*_IN_TURN).limit(1)


def front(tx: Transaction, queue: str | None) -> RunRow | None:
    """Return a backlog's oldest run of the highest priority. None stands for publish jobs."""
    return next(iter(load(tx, _front(queue is None), queue=queue)), None)


@cache
def _sent_since(queue_is_none: bool, state: State) -> Select[Any]:
    return _SENT[state].where(_of_queue(queue_is_none), runs.c.sent_at >= param("since")).limit(1)


def was_sent_since(tx: Transaction, queue: str | None, since: int) -> bool:
    """Whether any of a queue's unfinished runs was sent at this time or later."""
    queries = (_sent_since(queue is None, state) for state in SENT_STATES)
    return any(tx.tuples(query, queue=queue, since=since) for query in queries)
