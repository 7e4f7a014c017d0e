"""Queries for `doctor` and the metrics. Each count has a cap, so none grows with the store."""

from typing import Any

from sqlalchemy import Text, select

from dispatcher.store.backlog import IS_READY
from dispatcher.store.database.sql import among, constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import id_floor
from dispatcher.store.queries.queue_counts import IS_SET_BACK
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, in_state, load
from dispatcher.store.schema import Key, changes, deferred_reports, jobs, runs, triggers

_REASONS = select(runs.c.id, runs.c.job, runs.c.reason, runs.c.detail).limit(LIMIT)
# Sorting in an index's order keeps a planner on that index.
_PENDING = (
    _REASONS.where(IS_SET_BACK).order_by(runs.c.next_action_at),
    _REASONS.where(IS_READY).order_by(runs.c.queue),
)
_RUNNING = SELECT_RUNS.where(in_state(State.RUNNING)).order_by(runs.c.worker).limit(LIMIT)
_HELD = {
    reason: _REASONS.where(in_state(State.WAITING), runs.c.reason == constant(reason)).order_by(
        runs.c.next_action_at
    )
    for reason in (Reason.NO_HANDLER, Reason.TOO_NEW)
}
_DEFERRED = select(deferred_reports.c.run_id).order_by(deferred_reports.c.id).limit(LIMIT)
_DEFERRED_BEFORE = _DEFERRED.where(deferred_reports.c.id < param("floor", Key))
_DEFERRED_ON_RUN = select(deferred_reports.c.worker).where(
    deferred_reports.c.run_id == param("id", Text)
)


def pending(tx: Transaction, limit: int) -> list[Any]:
    """Return the id, job, reason and detail of runs that are still to be published."""
    return [row for query in _PENDING for row in tx.rows(query, limit=limit)]


def held(tx: Transaction, reason: Reason, limit: int) -> list[Any]:
    """Like `pending`, for runs that wait for a handler or for a newer scheduler."""
    return tx.rows(_HELD[reason], limit=limit)


def running(tx: Transaction, limit: int) -> list[RunRow]:
    return load(tx, _RUNNING, limit=limit)


def deferred_before(tx: Transaction, before: int, limit: int) -> list[str]:
    """Return the runs that have had a deferred report since before this time, oldest first."""
    return list(dict.fromkeys(tx.column(_DEFERRED_BEFORE, floor=id_floor(before), limit=limit)))


def has_deferred_report(tx: Transaction, run_id: str) -> bool:
    return bool(tx.tuples(_DEFERRED_ON_RUN, id=run_id))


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
_JOB_OPTIONS = select(jobs.c.key, jobs.c.options).order_by(jobs.c.key)
_JOB_OPTIONS_AFTER = _JOB_OPTIONS.where(jobs.c.key > param("after", Text)).limit(LIMIT)
_JOB_OPTIONS_BY_KEY = _JOB_OPTIONS.where(among(jobs.c.key, "keys"))


def overdue_triggers(tx: Transaction, before: int, limit: int) -> list[tuple[str, int]]:
    """Return the key of each overdue trigger and when it came due, oldest first."""
    return tx.tuples(_OVERDUE, before=before, limit=limit)


def triggers_set_aside(tx: Transaction, limit: int) -> list[tuple[str, str]]:
    return tx.tuples(_SET_ASIDE, limit=limit)


def triggers_changed_since(tx: Transaction, at: int, limit: int) -> set[str]:
    return set(tx.column(_LOGGED_AHEAD, floor=id_floor(at), limit=limit))


def packed_job_options(tx: Transaction, limit: int, after: str = "") -> list[tuple[str, bytes]]:
    return tx.tuples(_JOB_OPTIONS_AFTER, after=after, limit=limit)


def packed_options_of(tx: Transaction, keys: list[str]) -> list[tuple[str, bytes]]:
    return tx.tuples(_JOB_OPTIONS_BY_KEY, keys=keys) if keys else []
