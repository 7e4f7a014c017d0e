"""The other names of renamed jobs, and the statements that move a job's rows to its new key."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sqlalchemy import Table, Text, func, select

from dispatcher.store import definition_index
from dispatcher.store.database.sql import any_row, constant, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.run_row import Origin
from dispatcher.store.runs import BY_JOB_INDEX, LIMIT, SENT, claiming
from dispatcher.store.schema import history, lanes, pauses, references, runs

_OLD, _NEW = param("old", Text), param("new", Text)


def jobs_named(tx: Transaction, names: Iterable[str]) -> dict[str, str]:
    """Return the job that each name stands for, leaving out the names that are not aliases."""
    return dict(definition_index.owners(tx, Relation.ALSO_NAMED, names))


def resolve(tx: Transaction, name: str) -> str:
    return jobs_named(tx, [name]).get(name, name)


def job_named(name: Any) -> Any:
    """The same as an expression, which is null for a name that is not an alias."""
    is_its = (references.c.relation == constant(Relation.ALSO_NAMED), references.c.target == name)
    found = select(func.min(references.c.owner)).where(*is_its)
    return found.correlate_except(references).scalar_subquery()


def every(tx: Transaction) -> dict[str, str]:
    return {name: job for job, name in definition_index.all_references(tx, Relation.ALSO_NAMED)}


def put(tx: Transaction, jobs_by_name: Mapping[str, str], dropped: Collection[str] = ()) -> None:
    definition_index.forget_targets(tx, Relation.ALSO_NAMED, [*jobs_by_name, *dropped])
    pairs = [(job, name) for name, job in jobs_by_name.items()]
    definition_index.set_references(tx, Relation.ALSO_NAMED, (), pairs)


def _can_move(table: Table, new: Any) -> Any:
    """If one trigger fired both jobs, only one run of each instant can have the new key."""
    other, is_fire = table.alias("other"), constant(Origin.TRIGGER)
    same = (other.c[name] == table.c[name] for name in ("trigger", "scheduled_for"))
    taken = select(other.c.id).where(other.c.origin == is_fire, *same, other.c.job == new)
    return (unindexed(table.c.origin) != is_fire) | ~taken.correlate_except(other).exists()


_MOVE_RUNS = runs.update().where(_can_move(runs, _NEW)).values(job=_NEW)
_MOVE_UNSENT = _MOVE_RUNS.where(runs.c.job == _OLD, BY_JOB_INDEX)
_MOVE_SENT = _MOVE_RUNS.where(unindexed(runs.c.job) == _OLD, SENT)
_MOVE_NOTES = lanes.update().where(lanes.c.job == _OLD).values(job=_NEW)
_FINISHED = select(history.c.id).where(history.c.job == _OLD, _can_move(history, _NEW))
_NEWEST_FINISHED = _FINISHED.order_by(history.c.state.desc(), history.c.id.desc()).limit(LIMIT)
_MOVE_HISTORY = history.update().values(job=_NEW)
_MOVE_NEWEST = _MOVE_HISTORY.where(history.c.id.in_(claiming(_NEWEST_FINISHED).correlate(None)))
_MOVE_HOLDING = _MOVE_HISTORY.where(
    history.c.job == _OLD, history.c.holds_lane, _can_move(history, _NEW)
)


def move_unfinished(tx: Transaction, old: str, new: str) -> int:
    """Move all at once whatever limits, keys and order depend on. Return how many runs moved."""
    # A run that is sent or put back between two statements is found by the third.
    moves = (_MOVE_SENT, _MOVE_UNSENT, _MOVE_SENT, _MOVE_HOLDING)
    moved = sum(tx.change(each, old=old, new=new) for each in moves)
    # These come last, since a transaction that had one of the runs locked may have added some.
    tx.change(_MOVE_NOTES, old=old, new=new)
    return moved


def move_history(tx: Transaction, old: str, new: str, limit: int) -> int:
    """The newest successes go first, because `unique_for` and `expect_every` look for them."""
    return tx.change(_MOVE_NEWEST, old=old, new=new, limit=limit)


def _has_rows(table: Table, *conditions: Any) -> Any:
    of_alias = table.c.job == references.c.target
    return any_row(of_alias, _can_move(table, references.c.owner), *conditions)


_WITH_RUNS = (
    select(references.c.target, references.c.owner)
    .where(references.c.relation == constant(Relation.ALSO_NAMED))
    .where(_has_rows(runs, BY_JOB_INDEX) | _has_rows(history))
    .limit(LIMIT)
)


def with_runs(tx: Transaction, limit: int) -> list[tuple[str, str]]:
    """Return pairs of an alias that still has runs, and its job."""
    return tx.tuples(_WITH_RUNS, limit=limit)


_MOVE_PAUSES = (
    pauses.update()
    .where(pauses.c.selector == _OLD, pauses.c.kind == param("kind", Text))
    .values(selector=_NEW)
)


def move_pauses(tx: Transaction, kind: str, old: str, new: str) -> None:
    tx.change(_MOVE_PAUSES, kind=kind, old=old, new=new)
