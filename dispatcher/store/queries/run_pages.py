"""Lists a page of runs. One index gives the order, unless a filter matches only a few runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, and_, func, select, text, true, tuple_

from dispatcher.common.keys import DEFAULT_GROUP, Selector
from dispatcher.store.database.sql import among, any_row, constant, leading, opaque, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.finished_runs import SELECT_HISTORY
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.runs import (
    BY_JOB_INDEX,
    BY_SENT_INDEX,
    SELECT_RUNS,
    UNFINISHED,
    in_state,
    load,
)
from dispatcher.store.schema import FOR_LISTINGS, NOT_SUCCEEDED, history, references, runs

# Fewer matches than this are fetched and sorted. With more, an ordered scan soon fills a page.
FEW = 1000

Condition = ColumnElement[bool]
_IDS = select(history.c.id)
_UNSUCCESSFUL = text(NOT_SUCCEEDED)
_TAGGED = references.c.relation == constant(Relation.TAGGED)


@dataclass(frozen=True, slots=True)
class RunFilter:
    job: Selector | None = None
    trigger: str | None = None
    states: Sequence[State] = ()
    since: int | None = None
    until: int | None = None

    @property
    def by_due_time(self) -> bool:
        return not (self.trigger is None and self.since is None and self.until is None)

    @property
    def order(self) -> tuple[str, ...]:
        return ("scheduled_for", "id") if self.by_due_time else ("id",)

    @property
    def only_failed(self) -> bool:
        """Whether only failed runs are wanted. They have partial indexes of their own."""
        return list(self.states) == [State.FAILED]

    @property
    def job_key(self) -> str | None:
        return self.job.value if self.job is not None and self.job.by == "key" else None


def page_of_runs(
    tx: Transaction, wanted: RunFilter, after: tuple[int, str] | None, limit: int
) -> list[RunRow]:
    """Newest first: by due time if a trigger or a time is asked for, and otherwise as made.

    `after` is the scheduled time and id of the previous page's last run.
    """
    states = wanted.states or list(State)
    # Runs move from `runs` to `history`. Read in that order, none is missed, and the later wins.
    found = _unfinished(
        tx, replace(wanted, states=[s for s in states if s in UNFINISHED]), after, limit
    )
    found += _finished(
        tx, replace(wanted, states=[s for s in states if s not in UNFINISHED]), after, limit
    )
    once = {run.id: run for run in found}.values()
    return sorted(once, key=attrgetter(*wanted.order), reverse=True)[:limit]


def _unfinished(
    tx: Transaction, wanted: RunFilter, after: tuple[int, str] | None, limit: int
) -> list[RunRow]:
    if not wanted.states:
        return []
    query = SELECT_RUNS.where(*_checks(runs, wanted, after)).limit(limit)
    query = query.order_by(*(runs.c[name].desc() for name in wanted.order))
    if wanted.trigger is not None:
        parts: list[Any] = [runs.c.origin == constant(o) for o in (Origin.TRIGGER, Origin.BACKFILL)]
    else:
        parts = [BY_JOB_INDEX, BY_SENT_INDEX]
    return [run for part in parts for run in load(tx, query.where(part))]


def _finished(
    tx: Transaction, wanted: RunFilter, after: tuple[int, str] | None, limit: int
) -> list[RunRow]:
    if not wanted.states:
        return []
    order = wanted.order
    query = SELECT_HISTORY.limit(limit)
    newest_first = [history.c[name].desc() for name in order]
    checks = list(_checks(history, wanted, after))

    def fetch(ids: list[str] | None, bounds: list[Condition], *more: Condition) -> list[RunRow]:
        checked = query.where(opaque(and_(true(), *checks, *more)))
        if ids is not None:
            chosen = checked.where(among(history.c.id, "ids")).order_by(*newest_first)
            return load(tx, chosen, ids=ids) if ids else []
        # Each condition is one short, ordered index scan, and the results are merged here.
        checked = checked.where(*bounds).order_by(*_leading_columns(wanted), *newest_first)
        found = [run for walk in _walks(wanted) for run in load(tx, checked.where(walk))]
        return sorted(found, key=attrgetter(*order), reverse=True)[:limit]

    bounds = list(_upper_bounds(history, wanted, after))
    ids = _few_of_a_filter(tx, wanted)
    if ids is None and wanted.job is not None and not (wanted.job_key or wanted.by_due_time):
        # This group or tag has many runs. If they aren't among the latest, sort all their ids.
        latest = _IDS.where(*bounds).order_by(history.c.id.desc()).offset(5 * FEW).limit(1)
        found = fetch(None, [*bounds, history.c.id >= (tx.scalar(latest) or "")])
        if len(found) == limit:
            return found
        rest = opaque(and_(in_state(*wanted.states, table=history), *bounds))
        of_jobs = _IDS.where(_from_job_index(wanted.job), rest)
        ids = tx.column(of_jobs.order_by(unindexed(history.c.id).desc()).limit(limit))
    if ids is not None or wanted.since is None:
        return fetch(ids, bounds)
    found = fetch(None, [*bounds, history.c.scheduled_for >= wanted.since])
    if len(found) < limit:
        # Last come the skipped ranges that began earlier, and reach into the period.
        earlier = history.c.scheduled_for < wanted.since
        reaching = _IDS.where(history.c.until >= wanted.since, earlier).order_by(history.c.until)
        found += fetch(few(tx, reaching), [*bounds, earlier], earlier)
    return found[:limit]


def _checks(table: Table, wanted: RunFilter, after: tuple[int, str] | None) -> Iterator[Condition]:
    """Yield the conditions of the whole filter, which apply whichever index is scanned."""
    if wanted.job is not None:
        yield _of_jobs(wanted.job, table)
    if wanted.trigger is not None:
        yield table.c.trigger == wanted.trigger
    yield in_state(*wanted.states, table=table)
    if wanted.since is not None:
        last = table.c.scheduled_for
        yield (func.coalesce(history.c.until, last) if table is history else last) >= wanted.since
    yield from _upper_bounds(table, wanted, after)
    if after is not None and wanted.by_due_time:
        yield tuple_(table.c.scheduled_for, table.c.id) < after


def _upper_bounds(
    table: Table, wanted: RunFilter, after: tuple[int, str] | None
) -> Iterator[Condition]:
    if after is not None and not wanted.by_due_time:
        yield table.c.id < after[1]
    elif after is not None and (wanted.until is None or after[0] <= wanted.until):
        by_id_too = tuple_(table.c.scheduled_for, table.c.id) < after
        yield by_id_too if wanted.trigger is None else table.c.scheduled_for <= after[0]
    elif wanted.until is not None:
        yield table.c.scheduled_for <= wanted.until


def _walks(wanted: RunFilter) -> list[Any]:
    """Conditions that each pick a stretch of an index, in the listing's order."""
    if wanted.by_due_time and wanted.only_failed:
        of_trigger = true() if wanted.trigger is None else history.c.trigger == wanted.trigger
        return [and_(of_trigger, in_state(State.FAILED, table=history))]
    if wanted.trigger is not None:
        return [
            and_(history.c.trigger == wanted.trigger, history.c.origin == constant(origin))
            for origin in (Origin.TRIGGER, Origin.BACKFILL)
        ]
    if wanted.by_due_time:
        return [text(FOR_LISTINGS)]
    if wanted.job_key is not None:
        of_job = leading(history.c.job, wanted.job_key)
        return [and_(of_job, in_state(state, table=history)) for state in wanted.states]
    if State.SUCCEEDED in wanted.states:
        # Most runs succeed, so those have no index of their own.
        return [true()]
    return [and_(leading(history.c.state, constant(s)), _UNSUCCESSFUL) for s in wanted.states]


def _leading_columns(wanted: RunFilter) -> list[Any]:
    if wanted.by_due_time or (not wanted.job_key and State.SUCCEEDED in wanted.states):
        return []
    return [(history.c.job if wanted.job_key else history.c.state).desc()]


def _few_of_a_filter(tx: Transaction, wanted: RunFilter) -> list[str] | None:
    """The ids that a filter matches, if they are few and a walk would have to search for them."""
    job, probes = wanted.job, []
    of_jobs = _IDS.order_by(history.c.job, history.c.state, history.c.id)
    if State.SUCCEEDED not in wanted.states and wanted.by_due_time and not wanted.only_failed:
        probes.append(
            _IDS.where(in_state(*wanted.states, table=history), _UNSUCCESSFUL).order_by(
                history.c.state, history.c.id
            )
        )
    if job is not None and job.by == "tag":
        if (keys := few(tx, _tagged(job.value))) is not None:
            probes.append(of_jobs.where(history.c.job.in_(keys)))
    elif job is not None and job.by == "group":
        # A bare key has no prefix to look up, so the default group can only be walked.
        probes += [of_jobs.where(_of_jobs(job))] if job.value != DEFAULT_GROUP else []
    elif job is not None and wanted.by_due_time:
        probes.append(of_jobs.where(_of_jobs(job), in_state(*wanted.states, table=history)))
    return next((ids for probe in probes if (ids := few(tx, probe)) is not None), None)


def few(tx: Transaction, probe: Select[Any]) -> list[str] | None:
    """All that the query finds, or None if that is too much to sort."""
    found = tx.column(probe.limit(FEW))
    return found if len(found) < FEW else None


def _tagged(tag: str) -> Select[Any]:
    return select(references.c.owner).where(_TAGGED, references.c.target == tag)


def _from_job_index(selector: Selector) -> Condition:
    return (
        history.c.job.in_(_tagged(selector.value)) if selector.by == "tag" else _of_jobs(selector)
    )


def _of_jobs(selector: Selector, table: Table = history) -> Condition:
    if selector.by == "key":
        return table.c.job == selector.value
    if selector.by == "tag":
        return any_row(
            _TAGGED, references.c.target == selector.value, references.c.owner == table.c.job
        )
    if selector.value == DEFAULT_GROUP:
        return table.c.job.not_like("%/%")
    # "0" is the character after "/".
    return and_(table.c.job > f"{selector.value}/", table.c.job < f"{selector.value}0")
