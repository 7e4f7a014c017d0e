"""Queries on waiting runs: those on a timer, and those that are stale."""

from collections.abc import Iterable, Mapping

from sqlalchemy import LargeBinary, Text, exists, func, select

from dispatcher.store.database.sql import among, constant, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.fronts import Front
from dispatcher.store.run_row import DATA_RENEWED, Origin, Reason, RunRow, State
from dispatcher.store.runs import (
    LIMIT,
    SELECT_RUNS,
    claiming,
    in_state,
    load,
    locking,
)
from dispatcher.store.schema import attempts, runs

_OF_TRIGGERS = among(runs.c.trigger, "triggers")
_STATE = unindexed(runs.c.state)

TIMER_FRONTS = {
    state: Front(runs.c.next_action_at, in_state(state)) for state in (State.WAITING, State.PENDING)
}
_DUE = {
    front: claiming(
        SELECT_RUNS.where(in_state(state), runs.c.next_action_at <= param("now"), front.above_floor)
        .order_by(runs.c.next_action_at, runs.c.priority.desc())
        .limit(LIMIT)
    )
    for state, front in TIMER_FRONTS.items()
}


def claim_due(tx: Transaction, limit: int) -> list[RunRow]:
    """Lock runs whose wait has ended, and pending ones whose pause after a setback has."""
    return [
        run
        for front, due in _DUE.items()
        for run in load(tx, due, now=tx.now, limit=limit, floor=front.floor(tx))
    ]


_STALE = select(runs.c.trigger, runs.c.job, runs.c.id, runs.c.admitted).where(
    _OF_TRIGGERS, runs.c.stale_at < param("now")
)


def stale(tx: Transaction, triggers: Iterable[str]) -> list[tuple[str, str, str, bool]]:
    """Return the trigger, job, id and `admitted` of these triggers' stale runs."""
    triggers = list(triggers)
    return tx.tuples(_STALE, triggers=triggers, now=tx.now) if triggers else []


_SKIPPABLE = SELECT_RUNS.where(
    _OF_TRIGGERS, runs.c.stale_at.is_not(None), constant(State.WAITING) == _STATE
)
_CLAIM_SKIPPABLE = claiming(_SKIPPABLE)


def claim_skippable(tx: Transaction, triggers: Iterable[str]) -> list[RunRow]:
    triggers = list(triggers)
    return load(tx, _CLAIM_SKIPPABLE, triggers=triggers) if triggers else []


# This waits for locks, because `AdmitRuns` may be holding a run back on what it read just before
# our commit. Runs with no reason yet are included, as they are due anyway.
_BEHIND = locking(
    _SKIPPABLE.with_only_columns(runs.c.id).where(
        func.coalesce(runs.c.reason, constant(Reason.BEHIND)) == constant(Reason.BEHIND)
    )
)
_WAKE = runs.update().where(constant(State.WAITING) == _STATE).values(next_action_at=param("now"))
_WAKE_BEHIND = _WAKE.where(runs.c.id.in_(_BEHIND.correlate(None)))


def wake_behind(tx: Transaction, triggers: Iterable[str]) -> None:
    """Have `AdmitRuns` look again at runs that waited for an earlier run of these triggers."""
    if triggers := list(triggers):
        tx.change(_WAKE_BEHIND, triggers=triggers, now=tx.now)


_UNHANDLED = (
    select(runs.c.id)
    .where(in_state(State.WAITING), runs.c.reason == constant(Reason.NO_HANDLER))
    .where(unindexed(runs.c.job) == param("job", Text))
    .order_by(runs.c.next_action_at)
    .limit(LIMIT)
)
_COUNT_UNHANDLED = select(func.count()).select_from(_UNHANDLED.subquery())
_WAKE_UNHANDLED = _WAKE.where(
    runs.c.id.in_(claiming(_UNHANDLED.where(runs.c.next_action_at > param("now"))).correlate(None))
)


def count_unhandled(tx: Transaction, job: str, limit: int) -> int:
    """Count the job's runs that wait because a worker without their handler gave them back."""
    return int(tx.scalar(_COUNT_UNHANDLED, job=job, limit=limit))


def wake_unhandled(tx: Transaction, counts: Mapping[str, int]) -> None:
    for job, count in counts.items():
        tx.change(_WAKE_UNHANDLED, job=job, limit=count, now=tx.now)


_UNSTARTED = locking(
    SELECT_RUNS.where(_OF_TRIGGERS, runs.c.origin == constant(Origin.TRIGGER)).where(
        constant(State.RUNNING) != _STATE, runs.c.attempt == 1
    )
)


def lock_unstarted(tx: Transaction, triggers: list[str]) -> list[RunRow]:
    return load(tx, _UNSTARTED, triggers=triggers) if triggers else []


# A handler may ask for any wait, so a retry counts only if its last attempt ended in the future.
_ENDED_AHEAD = exists().where(
    attempts.c.run_id == runs.c.id,
    attempts.c.attempt == runs.c.attempt - 1,
    attempts.c.finished_at > param("horizon"),
)
_OUR_WAITS = (
    Reason.TOO_NEW,
    Reason.RETRY,
    Reason.WORKER_LOST,
    Reason.NO_HANDLER,
    Reason.PAUSED,
    Reason.BEHIND,
    Reason.SUCCESSOR,
    Reason.OPEN_CALL,
    Reason.HELD,
)
_AHEAD = claiming(
    select(runs.c.id)
    .where(in_state(State.WAITING), runs.c.reason.in_([constant(each) for each in _OUR_WAITS]))
    .where(runs.c.next_action_at > param("horizon"))
    .where((runs.c.reason != constant(Reason.RETRY)) | _ENDED_AHEAD)
    .order_by(runs.c.reason, runs.c.next_action_at)
)
_RESET_FUTURE = _WAKE.where(runs.c.id.in_(_AHEAD.correlate(None)))


def reset_future_timers(tx: Transaction, horizon: int) -> None:
    """End waits that were set while the clock was ahead."""
    tx.change(_RESET_FUTURE, horizon=horizon, now=tx.now)


_RENEW_DATA = (
    runs.update()
    .where(runs.c.trigger == param("trigger", Text), runs.c.origin == constant("trigger"))
    .where(runs.c.started_at.is_(None))
    .values(data=param("data", LargeBinary), refused_by=param("refused_by", Text))
)


def renew_data(tx: Transaction, trigger: str, data: bytes) -> None:
    """Replace the data of a trigger's runs that are not under way, and forget who refused it."""
    tx.change(_RENEW_DATA, trigger=trigger, data=data, refused_by=DATA_RENEWED)
