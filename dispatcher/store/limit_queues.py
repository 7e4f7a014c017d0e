"""The runs that wait under a lane's limits or a shared limit, and those that hold their places."""

from collections.abc import Collection, Sequence
from itertools import starmap
from typing import Any

from sqlalchemy import Integer, Select, Text, case, func, literal_column, select, text, true

from dispatcher.store import aliases
from dispatcher.store.database.per_row import PerRow
from dispatcher.store.database.sql import among, bulk_update, constant, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.lanes import LANE, Note
from dispatcher.store.lanes import add as add_notes
from dispatcher.store.run_row import Lane, Reason, RunRow, State
from dispatcher.store.runs import (
    BY_JOB_INDEX,
    SELECT_RUNS,
    SENT,
    claiming,
    in_state,
    locking,
)
from dispatcher.store.schema import HAS_LANE, HAS_PLACE, HAS_SHARED_PLACE, history, runs
from dispatcher.store.turns import Turns

_ONE: Any = literal_column("1")
_IS_WAITING = in_state(State.WAITING)
IN_LANE_QUEUE = _IS_WAITING & runs.c.next_action_at.is_(None) & runs.c.shared_limit.is_(None)
_IN_SHARED_QUEUE = _IS_WAITING & runs.c.shared_limit.is_not(None)
_STATE = unindexed(runs.c.state)

SHARED_QUEUES = Turns(_IN_SHARED_QUEUE, runs.c.shared_limit)


def _of(row: Any, table: Any = runs) -> Any:
    return (table.c.job == row.job) & (table.c.lane == row.lane)


def _queue(row: Any) -> Select[Any]:
    in_turn = (runs.c.admitted.desc(), runs.c.priority.desc(), runs.c.scheduled_for, runs.c.id)
    return SELECT_RUNS.where(_of(row), IN_LANE_QUEUE).order_by(*in_turn)


_HEADS = PerRow({**LANE, "most": Integer()}, lambda row: claiming(_queue(row).limit(row.most)))
_NOT_EMPTY = PerRow(
    LANE, lambda row: _queue(row).with_only_columns(runs.c.job, runs.c.lane).limit(_ONE)
)


def claim_heads(tx: Transaction, wanted: Sequence[tuple[str, str, int]]) -> list[RunRow]:
    """Lock the fronts of lanes' queues. Retries come first, because they hold places already."""
    return list(starmap(RunRow, _HEADS(tx, wanted)))


def not_empty(tx: Transaction, lanes: Sequence[Lane]) -> set[Lane]:
    return set(map(tuple, _NOT_EMPTY(tx, lanes)))


def _count(condition: Any, name: str) -> Any:
    return func.count(case((condition, _ONE))).label(name)


_IS_BETWEEN_ATTEMPTS = (constant(State.WAITING) == _STATE) & runs.c.shared_limit.is_(None)
_PLACES = (
    func.count().label("taken"),
    _count(_IS_BETWEEN_ATTEMPTS, "between_attempts"),
    _count(_IS_BETWEEN_ATTEMPTS & runs.c.next_action_at.is_(None), "ready_to_retry"),
    # Someone else's consumer never says that it has started.
    _count(
        ~_IS_BETWEEN_ATTEMPTS & runs.c.started_at.is_(None)
        & ((constant(State.QUEUED) != _STATE) | runs.c.queue.is_not(None)),
        "unstarted",
    ),
    func.min(runs.c.id).label("first"),
)  # fmt: skip
_LANE_PLACES = PerRow(
    LANE,
    lambda row: select(
        row.job.label("job"),
        row.lane.label("lane"),
        *_PLACES,
        aliases.job_named(row.job).label("renamed_to"),
    ).where(_of(row), text(HAS_PLACE)),
)
_OF_LIMIT = (runs.c.shared_limit == param("name", Text), text(HAS_SHARED_PLACE))
_SHARED_PLACES = select(*_PLACES).where(*_OF_LIMIT)


def places(tx: Transaction, lanes: Sequence[Lane]) -> dict[Lane, Any]:
    """Count the places that are taken in each lane, in the ways that `_PLACES` names.

    `renamed_to` is set for a lane of an alias.
    """
    return {(row.job, row.lane): row for row in _LANE_PLACES(tx, lanes)}


def shared_places(tx: Transaction, name: str) -> Any:
    return tx.rows(_SHARED_PLACES, name=name)[0]


_HOLDER = select(
    *(runs.c[name] for name in ("id", "job", "lane", "state", "origin", "cancel", "scheduled_for"))
)
_HOLDERS = PerRow(LANE, lambda row: _HOLDER.where(_of(row), text(HAS_PLACE)))
_RUNNING = PerRow(
    LANE, lambda row: _HOLDER.where(_of(row), text(HAS_PLACE), constant(State.RUNNING) == _STATE)
)
_SHARED_HOLDERS = _HOLDER.where(*_OF_LIMIT)


def holders(tx: Transaction, lanes: Sequence[Lane], running: bool = False) -> list[Any]:
    """The runs in these lanes' places, with the columns of `_HOLDER`."""
    return (_RUNNING if running else _HOLDERS)(tx, lanes)


def shared_holders(tx: Transaction, name: str) -> list[Any]:
    return tx.rows(_SHARED_HOLDERS, name=name)


def _first_in_order(row: Any) -> Select[Any]:
    # A call that was committed late can be older than the run that it has to follow.
    follows_later_run = (runs.c.reason == constant(Reason.SUCCESSOR)) & (
        unindexed(runs.c.id) < runs.c.detail
    )
    found = select(runs.c.job, runs.c.lane, runs.c.id).where(_of(row), text(HAS_LANE))
    return (
        found.where(case((follows_later_run, ~true()), else_=true()))
        .order_by(runs.c.id)
        .limit(_ONE)
    )


_FIRST_IN_ORDER = PerRow(LANE, _first_in_order)
HOLDS_LANE: Any = literal_column("holds_lane")
_FAILED = PerRow(
    LANE,
    lambda row: (
        select(history.c.job, history.c.lane, history.c.id)
        .where(_of(row, history), HOLDS_LANE)
        .limit(_ONE)
    ),
)


def first_in_order(tx: Transaction, lanes: Sequence[Lane]) -> dict[Lane, str]:
    """Return the id of the unfinished run that was enqueued first, in each lane that has one."""
    return {(job, lane): run_id for job, lane, run_id in _FIRST_IN_ORDER(tx, lanes)}


def held_by_failure(tx: Transaction, lanes: Sequence[Lane]) -> dict[Lane, str]:
    """Return the id of the failed run that holds each of these ordered lanes, if one does."""
    return {(job, lane): run_id for job, lane, run_id in _FAILED(tx, lanes)}


_RELEASE = history.update().where(HOLDS_LANE).values(holds_lane=False)
_RELEASE_RUN = _RELEASE.where(history.c.id == param("id", Text))
_RELEASE_JOBS = _RELEASE.where(among(history.c.job, "jobs")).returning(
    history.c.job, history.c.lane
)


def release_lane(tx: Transaction, run_id: str) -> None:
    tx.change(_RELEASE_RUN, id=run_id)


def release_lanes_of(tx: Transaction, jobs: Collection[str]) -> None:
    if jobs:
        released = tx.tuples(_RELEASE_JOBS, jobs=list(jobs))
        add_notes(tx, [Note(job, lane, tx.now) for job, lane in released])


_OF_JOB = runs.c.job == param("job", Text)
_UNSENT = (
    runs.update().where(_OF_JOB, BY_JOB_INDEX).values(limited=param("limited", runs.c.limited.type))
)
# These go through `AdmitRuns` again. Only a run that has begun keeps its place meanwhile.
_READMIT = _UNSENT.where(
    runs.c.next_action_at.is_(None) | (constant(State.PENDING) == _STATE),
    # A run that was denied its permit waits in a queue, though it has been sent.
    (runs.c.sends == 0) | (constant(State.WAITING) == _STATE),
).values(
    state=constant(State.WAITING),
    next_action_at=param("now"),
    shared_limit=None,
    admitted=runs.c.admitted & ((runs.c.attempt > 1) | (runs.c.sends > 0)),
)
_MARK_SENT = (
    runs.update()
    .where(unindexed(runs.c.job) == param("job", Text), SENT)
    .values(limited=param("limited", runs.c.limited.type), shared_limit=param("name", Text))
)


def apply_limits(tx: Transaction, job: str, is_limited: bool, shared_limit: str | None) -> None:
    """Have a job's unpublished runs admitted again, and its published ones count as holders."""
    tx.change(_UNSENT, job=job, limited=is_limited)
    tx.change(_READMIT, job=job, limited=is_limited, now=tx.now)
    tx.change(_MARK_SENT, job=job, limited=is_limited, name=shared_limit)


_WITH_DATA = locking(select(runs.c.id, runs.c.data).where(among(runs.c.id, "ids")))
_IDS = [select(runs.c.id).where(_OF_JOB, each) for each in (BY_JOB_INDEX, SENT, BY_JOB_INDEX)]
_SET_LANE = bulk_update(runs, "id", "lane")


_HOLDING = select(history.c.id).where(HOLDS_LANE, history.c.job == param("job", Text))
_SET_FINISHED_LANE = bulk_update(history, "id", "lane")
_FINISHED_DATA = select(history.c.id, history.c.data).where(among(history.c.id, "ids"))


def ids_holding_lanes(tx: Transaction, job: str) -> list[str]:
    return tx.column(_HOLDING, job=job)


def ids_of_job(tx: Transaction, job: str) -> list[str]:
    """A run that goes back to wait between two of the statements is found by the third."""
    return list(dict.fromkeys(run_id for each in _IDS for run_id in tx.column(each, job=job)))


def lock_data(tx: Transaction, ids: Sequence[str], finished: bool) -> list[tuple[str, bytes]]:
    return tx.tuples(_FINISHED_DATA if finished else _WITH_DATA, ids=list(ids))


def set_lanes(tx: Transaction, rows: Sequence[tuple[str, str]], finished: bool = False) -> None:
    tx.change_each(_SET_FINISHED_LANE if finished else _SET_LANE, rows)
