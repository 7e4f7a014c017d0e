"""Lists a page of runs. One index gives the order, unless a filter matches only a few runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, func, select, text, true, tuple_

from dispatcher.common.keys import DEFAULT_GROUP, Selector
from dispatcher.store.database.sql import among, any_row, constant, leading, opaque, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.runs import SELECT_RUNS, in_state, load
from dispatcher.store.schema import FOR_LISTINGS, references, runs

# Fewer matches than this are fetched and sorted. With more, an ordered scan soon fills a page.
FEW = 1000

Condition = ColumnElement[bool]
_IDS = select(runs.c.id)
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
    order = ("scheduled_for", "id") if wanted.by_due_time else ("id",)
    query = SELECT_RUNS.limit(limit)
    newest_first = [runs.c[name].desc() for name in order]
    checks = list(_checks(wanted, after))

    def fetch(ids: list[str] | None, bounds: list[Condition], *more: Condition) -> list[RunRow]:
        checked = query.where(opaque(and_(true(), *checks, *more)))
        if ids is not None:
            chosen = checked.where(among(runs.c.id, "ids")).order_by(*newest_first)
            return load(tx, chosen, ids=ids) if ids else []
        # Each condition is one short, ordered index scan, and the results are merged here.
        checked = checked.where(*bounds).order_by(*_leading_columns(wanted), *newest_first)
        found = [run for walk in _walks(wanted) for run in load(tx, checked.where(walk))]
        return sorted(found, key=attrgetter(*order), reverse=True)[:limit]

    bounds = list(_upper_bounds(wanted, after))
    ids = _few_of_a_filter(tx, wanted)
    if ids is None and wanted.job is not None and not (wanted.job_key or wanted.by_due_time):
        # This group or tag has many runs. If they aren't among the latest, sort all their ids.
        latest = _IDS.where(*bounds).order_by(runs.c.id.desc()).offset(5 * FEW).limit(1)
        found = fetch(None, [*bounds, runs.c.id >= (tx.scalar(latest) or "")])
        if len(found) == limit:
            return found
        rest = opaque(and_(in_state(*wanted.states or State), *bounds))
        of_jobs = _IDS.where(_from_job_index(wanted.job), rest)
        ids = tx.column(of_jobs.order_by(unindexed(runs.c.id).desc()).limit(limit))
    if ids is not None or wanted.since is None:
        return fetch(ids, bounds)
    found = fetch(None, [*bounds, runs.c.scheduled_for >= wanted.since])
    if len(found) < limit:
        # Last come the skipped ranges that began earlier, and reach into the period.
        earlier = runs.c.scheduled_for < wanted.since
        reaching = _IDS.where(runs.c.until >= wanted.since, earlier).order_by(runs.c.until)
        found += fetch(few(tx, reaching), [*bounds, earlier], earlier)
    return found[:limit]


def _checks(wanted: RunFilter, after: tuple[int, str] | None) -> Iterator[Condition]:
    """Yield the conditions of the whole filter, which apply whichever index is scanned."""
    if wanted.job is not None:
        yield _of_jobs(wanted.job)
    if wanted.trigger is not None:
        yield runs.c.trigger == wanted.trigger
    if wanted.states:
        yield in_state(*wanted.states)
    if wanted.since is not None:
        yield func.coalesce(runs.c.until, runs.c.scheduled_for) >= wanted.since
    yield from _upper_bounds(wanted, after)
    if after is not None and wanted.by_due_time:
        yield tuple_(runs.c.scheduled_for, runs.c.id) < after


def _upper_bounds(wanted: RunFilter, after: tuple[int, str] | None) -> Iterator[Condition]:
    if after is not None and not wanted.by_due_time:
        yield runs.c.id < after[1]
    elif after is not None and (wanted.until is None or after[0] <= wanted.until):
        by_id_too = tuple_(runs.c.scheduled_for, runs.c.id) < after
        yield by_id_too if wanted.trigger is None else runs.c.scheduled_for <= after[0]
    elif wanted.until is not None:
        yield runs.c.scheduled_for <= wanted.until


def _walks(wanted: RunFilter) -> list[Any]:
    """Conditions that each pick a stretch of an index, in the listing's order."""
    if wanted.by_due_time and wanted.only_failed:
        of_trigger = true() if wanted.trigger is None else runs.c.trigger == wanted.trigger
        return [and_(of_trigger, in_state(State.FAILED))]
    if wanted.trigger is not None:
        return [
            and_(runs.c.trigger == wanted.trigger, runs.c.origin == constant(origin))
            for origin in (Origin.TRIGGER, Origin.BACKFILL)
        ]
    if wanted.by_due_time:
        return [text(FOR_LISTINGS)]
    if wanted.job_key is not None:
        of_job = leading(runs.c.job, wanted.job_key)
        return [and_(of_job, in_state(state)) for state in wanted.states or State]
    return [leading(runs.c.state, constant(state)) for state in wanted.states] or [true()]


def _leading_columns(wanted: RunFilter) -> list[Any]:
    if wanted.by_due_time or not (wanted.job_key or wanted.states):
        return []
    return [(runs.c.job if wanted.job_key else runs.c.state).desc()]


def _few_of_a_filter(tx: Transaction, wanted: RunFilter) -> list[str] | None:
    """The ids that a filter matches, if they are few and a walk would have to search for them."""
    job, probes = wanted.job, []
    of_jobs = _IDS.order_by(runs.c.job, runs.c.state, runs.c.id)
    if wanted.states and wanted.by_due_time and not wanted.only_failed:
        probes.append(_IDS.where(in_state(*wanted.states)).order_by(runs.c.state, runs.c.id))
    if job is not None and job.by == "tag":
        if (keys := few(tx, _tagged(job.value))) is not None:
            probes.append(of_jobs.where(runs.c.job.in_(keys)))
    elif job is not None and job.by == "group":
        # A bare key has no prefix to look up, so the default group can only be walked.
        probes += [of_jobs.where(_of_jobs(job))] if job.value != DEFAULT_GROUP else []
    elif job is not None and wanted.by_due_time:
        probes.append(of_jobs.where(_of_jobs(job), in_state(*wanted.states or State)))
    return next((ids for probe in probes if (ids := few(tx, probe)) is not None), None)


def few(tx: Transaction, probe: Select[Any]) -> list[str] | None:
    """All that the query finds, or None if that is too much to sort."""
    found = tx.column(probe.limit(FEW))
    return found if len(found) < FEW else None


def _tagged(tag: str) -> Select[Any]:
    return select(references.c.owner).where(_TAGGED, references.c.target == tag)


def _from_job_index(selector: Selector) -> Condition:
    return runs.c.job.in_(_tagged(selector.value)) if selector.by == "tag" else _of_jobs(selector)


def _of_jobs(selector: Selector) -> Condition:
    if selector.by == "key":
        return runs.c.job == selector.value
    if selector.by == "tag":
        return any_row(
            _TAGGED, references.c.target == selector.value, references.c.owner == runs.c.job
        )
    if selector.value == DEFAULT_GROUP:
        return runs.c.job.not_like("%/%")
    # "0" is the character after "/".
    return and_(runs.c.job > f"{selector.value}/", runs.c.job < f"{selector.value}0")
