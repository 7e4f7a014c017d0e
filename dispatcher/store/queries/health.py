"""Queries for `doctor` and the metrics. Each count has a cap, so none grows with the store."""

from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, func, select

from dispatcher.store import backlog, leases
from dispatcher.store.database.sql import constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import id_floor
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, SENT, in_state, load
from dispatcher.store.schema import Key, changes, jobs, runs, triggers


def _summary(since: ColumnElement[int], *conditions: Any) -> Any:
    first = select(since).where(backlog.IN_QUEUE, *conditions).limit(LIMIT).subquery()
    return select(func.count(), func.min(*first.c))


_UNSTARTED = (
    _summary(runs.c.ready_at, SENT, in_state(State.PENDING, State.QUEUED)),
    _summary(runs.c.ready_at, backlog.IS_READY),
)
_ON_A_TIMER = in_state(State.PENDING) & runs.c.next_action_at.is_not(None)
_SET_BACK = select(runs.c.queue, runs.c.ready_at).where(_ON_A_TIMER).limit(LIMIT).subquery()
_SET_BACK_BY_QUEUE = select(
    _SET_BACK.c.queue, func.count(), func.min(_SET_BACK.c.ready_at)
).group_by(_SET_BACK.c.queue)


def unstarted_by_queue(tx: Transaction, most_queues: int, cap: int) -> list[tuple[str, int, int]]:
    """Return counts of pending and queued runs, each with its queue and earliest `ready_at`."""
    queued = (queue for queue, _ in leases.oldest_by_queue(tx))
    names = {*islice(queued, most_queues), *islice(backlog.queues(tx), most_queues)}
    found = tx.tuples(_SET_BACK_BY_QUEUE, limit=cap) + [
        (queue, *tx.tuples(summary, queue=queue, limit=cap)[0])
        for queue in names
        for summary in _UNSTARTED
    ]
    return [(queue, count, since) for queue, count, since in found if queue and count]


_PENDING = [
    select(runs.c.id, runs.c.job, since.label("next_action_at"), runs.c.reason, runs.c.detail)
    .where(rows)
    .limit(LIMIT)
    for since, rows in ((runs.c.next_action_at, _ON_A_TIMER), (runs.c.ready_at, backlog.IS_READY))
]
_RUNNING = SELECT_RUNS.where(in_state(State.RUNNING)).order_by(runs.c.worker).limit(LIMIT)
_UNHANDLED = (
    select(runs.c.id, runs.c.detail, runs.c.queue)
    .where(in_state(State.WAITING), runs.c.reason == constant(Reason.NO_HANDLER))
    .limit(LIMIT)
)


def pending(tx: Transaction, limit: int) -> list[Any]:
    return [row for query in _PENDING for row in tx.rows(query, limit=limit)]


def running(tx: Transaction, limit: int) -> list[RunRow]:
    return load(tx, _RUNNING, limit=limit)


def handed_back(tx: Transaction, limit: int) -> list[Any]:
    """The id, handler (as `detail`) and queue of runs that wait for a worker with the handler."""
    return tx.rows(_UNHANDLED, limit=limit)


_OVERDUE = (
    select(triggers.c.key, triggers.c.wake_at)
    .where(triggers.c.wake_at < param("before"))
    .order_by(triggers.c.wake_at)
    .limit(LIMIT)
)
_SET_ASIDE = (
    select(triggers.c.key, triggers.c.error)
    .where(triggers.c.error.is_not(None))
    .order_by(triggers.c.key)
    .limit(LIMIT)
)
_LOGGED_AHEAD = (
    select(changes.c.key)
    .where(changes.c.id >= param("floor", Key), changes.c.kind == constant("trigger"))
    .order_by(changes.c.id)
    .limit(LIMIT)
)
_JOB_OPTIONS = select(jobs.c.key, jobs.c.options).order_by(jobs.c.key).limit(LIMIT)


def overdue_triggers(tx: Transaction, before: int, limit: int) -> list[tuple[str, int]]:
    """Return the key of each overdue trigger and when it came due, oldest first."""
    return tx.tuples(_OVERDUE, before=before, limit=limit)


def triggers_set_aside(tx: Transaction, limit: int) -> list[tuple[str, str]]:
    return tx.tuples(_SET_ASIDE, limit=limit)


def triggers_changed_since(tx: Transaction, at: int, limit: int) -> set[str]:
    return set(tx.column(_LOGGED_AHEAD, floor=id_floor(at), limit=limit))


def packed_job_options(tx: Transaction, limit: int) -> list[tuple[str, bytes]]:
    return tx.tuples(_JOB_OPTIONS, limit=limit)
