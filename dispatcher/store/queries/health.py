"""Queries for `doctor` and the metrics. Each count has a cap, so none grows with the store."""

from itertools import islice
from typing import Any

from sqlalchemy import Select, Text, func, select

from dispatcher.store import leases
from dispatcher.store.database.sql import constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import id_floor
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, in_state, load
from dispatcher.store.schema import Key, changes, jobs, runs, triggers

_QUEUED = select(runs.c.queued_at).where(leases.UNSUSPECTED, runs.c.queue == param("queue", Text))
_FIRST_QUEUED = _QUEUED.order_by(runs.c.queued_at).limit(LIMIT)
_IN_QUEUE = select(func.count()).select_from(_FIRST_QUEUED.subquery())


def queued_by_queue(tx: Transaction, most_queues: int, cap: int) -> dict[str, tuple[int, int]]:
    """For each queue, how many runs the broker holds, and since when it has held the oldest."""
    return {
        queue: (tx.scalar(_IN_QUEUE, queue=queue, limit=cap), since)
        for queue, since in islice(leases.oldest_by_queue(tx), most_queues)
    }


def _on_a_timer_by(state: State, group: str, since: str) -> Select[Any, int, Any]:
    first = (
        select(runs.c[group], runs.c[since])
        .where(in_state(state), runs.c.next_action_at.is_not(None))
        .order_by(runs.c.next_action_at)
        .limit(LIMIT)
        .subquery()
    )
    return select(first.c[group], func.count(), func.min(first.c[since])).group_by(first.c[group])


_PENDING_BY_JOB = _on_a_timer_by(State.PENDING, "job", "next_action_at")
_SUSPECTED_BY_QUEUE = _on_a_timer_by(State.QUEUED, "queue", "queued_at")


def pending_by_job(tx: Transaction, cap: int) -> list[tuple[str, int, int]]:
    """Count the first `cap` pending runs by job, with each job's earliest `next_action_at`."""
    return tx.tuples(_PENDING_BY_JOB, limit=cap)


def suspected_by_queue(tx: Transaction, cap: int) -> list[tuple[str | None, int, int]]:
    """Count runs that may be lost by queue. Those that await a reply have the queue None."""
    return tx.tuples(_SUSPECTED_BY_QUEUE, limit=cap)


_TIMED = (
    select(runs.c.id, runs.c.job, runs.c.next_action_at, runs.c.reason, runs.c.detail)
    .where(runs.c.next_action_at.is_not(None))
    .order_by(runs.c.next_action_at)
    .limit(LIMIT)
)
_PENDING = _TIMED.where(in_state(State.PENDING))
_RUNNING = (
    SELECT_RUNS.where(in_state(State.RUNNING), runs.c.next_action_at.is_not(None))
    .order_by(runs.c.next_action_at)
    .limit(LIMIT)
)
_UNHANDLED = (
    select(runs.c.id, runs.c.detail, runs.c.queue)
    .where(in_state(State.WAITING), runs.c.reason == constant(Reason.NO_HANDLER))
    .limit(LIMIT)
)


def pending(tx: Transaction, limit: int) -> list[Any]:
    return tx.rows(_PENDING, limit=limit)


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
