"""Counts a job's runs that are due and have not started, wherever they wait."""

from typing import Any

from sqlalchemy import Text, select

from dispatcher.store.database.sql import constant, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.limit_queues import IN_LANE_QUEUE
from dispatcher.store.queries.capped_count import capped_count
from dispatcher.store.run_row import Reason, State
from dispatcher.store.runs import BY_JOB_INDEX, SENT, in_state
from dispatcher.store.schema import runs

_JOB = param("job", Text)
_HELD_FOR = (Reason.PAUSED, Reason.NO_HANDLER, Reason.HELD, Reason.TOO_NEW, Reason.RETRY)
_WAITING, _OF_JOB = in_state(State.WAITING), unindexed(runs.c.job) == _JOB


def _count(index: tuple[Any, ...], *conditions: Any) -> Any:
    return capped_count(select(*index).where(*conditions), *index)


_COUNTS = [
    _count((runs.c.id,), runs.c.job == _JOB, in_state(State.PENDING), BY_JOB_INDEX),
    _count((runs.c.queue, runs.c.sent_at), SENT, in_state(State.QUEUED), _OF_JOB),
    _count((runs.c.lane,), IN_LANE_QUEUE, runs.c.job == _JOB),
    _count(
        (runs.c.reason, runs.c.next_action_at),
        _WAITING & runs.c.reason.in_([constant(reason) for reason in _HELD_FOR]),
        _OF_JOB,
    ),
]
_UNDER_LIMIT = _count(
    (runs.c.shared_limit,), _WAITING, runs.c.shared_limit == param("name", Text), _OF_JOB
)


def count(tx: Transaction, job: str, shared_limit: str | None, cap: int) -> int:
    total = 0
    for query in [*_COUNTS, _UNDER_LIMIT] if shared_limit else _COUNTS:
        if total < cap:
            total += tx.scalar(query, job=job, name=shared_limit, limit=cap - total)
    return total
