"""Reading for people: pages of runs and definitions, each found through an index."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, Text, func, select, tuple_

from dispatcher.definitions.keys import DEFAULT_GROUP, Selector
from dispatcher.store.catalog import Relation
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, in_state, load
from dispatcher.store.schema import attempts, calendars, changes, jobs, mentions, runs, triggers
from dispatcher.store.statements import among, constant, param, unindexed
from dispatcher.store.transaction import Transaction
from dispatcher.store.triggers import TriggerRow


@dataclass(frozen=True, slots=True)
class RunFilter:
    job: Selector | None = None
    trigger: str | None = None
    states: Sequence[State] = ()
    since: int | None = None
    until: int | None = None


def page_of_runs(
    tx: Transaction, wanted: RunFilter, after: tuple[int, str] | None, limit: int
) -> list[RunRow]:
    """Newest first. `after` is the scheduled time and id of the previous page's last run."""
    query = SELECT_RUNS.limit(limit)
    if wanted.since is not None:
        query = query.where(func.coalesce(runs.c.until, runs.c.scheduled_for) >= wanted.since)
    if wanted.until is not None:
        query = query.where(runs.c.scheduled_for <= wanted.until)
    if wanted.trigger is not None:
        order = attrgetter("scheduled_for", "id")
        queries = _of_trigger(query, wanted, after)
    else:
        order = attrgetter("id")
        queries = _of_states(query, wanted, after)
    # One short, ordered index scan each, merged here.
    found = [run for each in queries for run in load(tx, each)]
    return sorted(found, key=order, reverse=True)[:limit]


def _of_trigger(
    query: Select[Any], wanted: RunFilter, after: tuple[int, str] | None
) -> list[Select[Any]]:
    query = query.where(runs.c.trigger == wanted.trigger)
    if wanted.job is not None:
        query = query.where(_of_jobs(unindexed(runs.c.job), wanted.job))
    if wanted.states:
        query = query.where(unindexed(runs.c.state).in_(list(wanted.states)))
    if after is not None:
        query = query.where(runs.c.scheduled_for <= after[0])
        query = query.where(tuple_(runs.c.scheduled_for, runs.c.id) < after)
    query = query.order_by(runs.c.scheduled_for.desc(), runs.c.id.desc())
    return [query.where(runs.c.origin == constant(o)) for o in (Origin.TRIGGER, Origin.BACKFILL)]


def _of_states(
    query: Select[Any], wanted: RunFilter, after: tuple[int, str] | None
) -> list[Select[Any]]:
    query = query.order_by(runs.c.id.desc())
    if after is not None:
        query = query.where(runs.c.id < after[1])
    states = wanted.states
    if wanted.job is not None and wanted.job.by == "key":
        query, states = query.where(runs.c.job == wanted.job.value), states or list(State)
    elif wanted.job is not None:
        query = query.where(_of_jobs(unindexed(runs.c.job), wanted.job))
    return [query.where(in_state(state)) for state in states] or [query]


def _of_jobs(key: ColumnElement[str], selector: Selector) -> ColumnElement[bool]:
    if selector.by == "key":
        return key == selector.value
    if selector.by == "tag":
        return key.in_(_owners(Relation.TAGGED, mentions.c.target == selector.value))
    if selector.value == DEFAULT_GROUP:
        return key.not_like("%/%")
    return func.substr(key, 1, len(selector.value) + 1) == f"{selector.value}/"


def _owners(relation: Relation, target: ColumnElement[bool]) -> Select[Any]:
    return select(mentions.c.owner).where(mentions.c.relation == constant(relation), target)


_RUN = select(runs).where(runs.c.id == param("id", Text))
_PROGRESS = SELECT_RUNS.where(among(runs.c.id, "ids"))
_ATTEMPTS = (
    select(attempts).where(attempts.c.run_id == param("id", Text)).order_by(attempts.c.attempt)
)


def whole_run(tx: Transaction, run_id: str) -> RunRow | None:
    return next(iter(load(tx, _RUN, id=run_id)), None)


def runs_by_id(tx: Transaction, ids: Sequence[str]) -> list[RunRow]:
    return load(tx, _PROGRESS, ids=list(ids))


def attempts_of(tx: Transaction, run_id: str) -> list[Any]:
    return tx.rows(_ATTEMPTS, id=run_id)


def _page(table: Table, selector: Selector | None, after: str | None, limit: int | None) -> Any:
    query = select(table).order_by(table.c.key).limit(limit)
    if after is not None:
        query = query.where(table.c.key > after)
    if selector is None:
        return query
    if selector.by != "tag":
        return query.where(
            table.c["key" if selector.by == "key" else "group_name"] == selector.value
        )
    tagged = _owners(Relation.TAGGED, mentions.c.target == selector.value)
    if table is triggers:
        tagged = _owners(Relation.FIRES, mentions.c.target.in_(tagged.correlate(None)))
    return query.where(table.c.key.in_(tagged))


def page_of_jobs(
    tx: Transaction, selector: Selector | None, after: str | None, limit: int | None
) -> list[Any]:
    return tx.rows(_page(jobs, selector, after, limit))


def page_of_triggers(
    tx: Transaction,
    selector: Selector | None,
    after: str | None,
    limit: int | None,
    job: str | None,
) -> list[TriggerRow]:
    """A tag selects the triggers of the jobs that have it."""
    query = _page(triggers, selector, after, limit)
    if job is not None:
        of_job = _owners(Relation.FIRES, mentions.c.target == job)
        if selector is None:
            of_job = of_job.where(mentions.c.owner > (after or "")).order_by(mentions.c.owner)
            of_job = of_job.limit(limit)
        query = query.where(triggers.c.key.in_(of_job))
    return list(starmap(TriggerRow, tx.tuples(query)))


def all_calendars(tx: Transaction) -> list[Any]:
    return tx.rows(_page(calendars, None, None, None))


_CHANGES = (
    select(changes)
    .where(changes.c.id < param("before", Text))
    .order_by(changes.c.id.desc())
    .limit(LIMIT)
)
_CHANGES_TO = _CHANGES.where(changes.c.key == param("key", Text))


def recent_changes(
    tx: Transaction, key: str | None, limit: int, after: str | None = None
) -> list[Any]:
    query = _CHANGES if key is None else _CHANGES_TO
    # Every id sorts before "g".
    return tx.rows(query, key=key, before=after or "g", limit=limit)
