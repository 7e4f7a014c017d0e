"""Waiting runs: those on a timer, those in a limited job's line, and those that may be thinned."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Text, literal_column, select, union_all

from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, claiming, in_state, load
from dispatcher.store.schema import runs
from dispatcher.store.statements import among, constant, param, unindexed
from dispatcher.store.transaction import Transaction

_OF_JOB = runs.c.job == param("job", Text)
_OF_TRIGGERS = among(runs.c.trigger, "triggers")
_STATE = unindexed(runs.c.state)

_DUE = claiming(
    SELECT_RUNS.where(in_state(State.WAITING), runs.c.next_action_at <= param("now"))
    .order_by(runs.c.next_action_at, runs.c.priority.desc())
    .limit(LIMIT)
)


def claim_due(tx: Transaction, limit: int) -> list[RunRow]:
    return load(tx, _DUE, now=tx.now, limit=limit)


_LINE = SELECT_RUNS.where(
    _OF_JOB, in_state(State.WAITING), runs.c.next_action_at.is_(None)
).order_by(runs.c.admitted.desc(), runs.c.priority.desc(), runs.c.scheduled_for, runs.c.id)
_HEAD = claiming(_LINE.limit(LIMIT))
_FIRST = _LINE.with_only_columns(runs.c.id).limit(1)


def has_line(tx: Transaction, job: str) -> bool:
    return tx.scalar(_FIRST, job=job) is not None


def claim_head(tx: Transaction, job: str, limit: int) -> list[RunRow]:
    """The front of a job's line: retries, which hold a place already, and then the rest."""
    return load(tx, _HEAD, job=job, limit=limit)


_HOLDER = select(runs.c.id, runs.c.state, runs.c.cancel, runs.c.scheduled_for).where(_OF_JOB)
_HOLDERS = union_all(
    _HOLDER.where(in_state(State.PENDING, State.QUEUED, State.RUNNING)),
    _HOLDER.where(in_state(State.WAITING), literal_column("admitted")),
).limit(LIMIT)


def holders(tx: Transaction, job: str, limit: int) -> list[Any]:
    """Rows of id, state, cancel and scheduled_for, for the runs that hold the job's places."""
    return tx.rows(_HOLDERS, job=job, limit=limit)


_BY_ID = claiming(SELECT_RUNS.where(among(runs.c.id, "ids")))


def claim(tx: Transaction, ids: list[str]) -> list[RunRow]:
    return load(tx, _BY_ID, ids=ids) if ids else []


_STALE = select(runs.c.trigger, runs.c.job, runs.c.id, runs.c.admitted).where(
    _OF_TRIGGERS, runs.c.stale_at < param("now")
)


def stale(tx: Transaction, triggers: Iterable[str]) -> list[tuple[str, str, str, bool]]:
    """The trigger, job, id and `admitted` of these triggers' runs that have sat for too long."""
    triggers = list(triggers)
    return tx.tuples(_STALE, triggers=triggers, now=tx.now) if triggers else []


_THINNABLE = SELECT_RUNS.where(
    _OF_TRIGGERS, runs.c.stale_at.is_not(None), constant(State.WAITING) == _STATE
)
_CLAIM_THINNABLE = claiming(_THINNABLE)


def claim_thinnable(tx: Transaction, triggers: Iterable[str]) -> list[RunRow]:
    triggers = list(triggers)
    return load(tx, _CLAIM_THINNABLE, triggers=triggers) if triggers else []


_BEHIND = claiming(
    _THINNABLE.with_only_columns(runs.c.id).where(
        unindexed(runs.c.reason) == constant(Reason.BEHIND)
    )
)
_PAUSED = (
    select(runs.c.id)
    .where(in_state(State.WAITING), runs.c.reason == constant(Reason.PAUSED))
    .order_by(runs.c.next_action_at)
)
_WAKE = runs.update().where(constant(State.WAITING) == _STATE).values(next_action_at=param("now"))
_WAKE_BEHIND = _WAKE.where(runs.c.id.in_(_BEHIND.correlate(None)))
_WAKE_PAUSED = _WAKE.where(runs.c.id.in_(_PAUSED.correlate(None)))


def wake_behind(tx: Transaction, triggers: Iterable[str]) -> None:
    """Have `admit` look again at runs that waited for an earlier run of these triggers."""
    if triggers := list(triggers):
        tx.change(_WAKE_BEHIND, triggers=triggers, now=tx.now)


def wake_paused(tx: Transaction) -> None:
    tx.change(_WAKE_PAUSED, now=tx.now)
