"""Lists a page of runs. One index gives the order, unless a filter matches only a few runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, and_, func, select, text, true, tuple_

from dispatcher.common.keys import DEFAULT_GROUP, Selector
from dispatcher.store.backlog import IS_READY
from dispatcher.store.database.sql import among, any_row, constant, leading, opaque, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.finished_runs import SELECT_HISTORY
from dispatcher.store.queries.queue_counts import IS_SET_BACK
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.runs import BY_JOB_INDEX, SELECT_RUNS, SENT, UNFINISHED, in_state, load
from dispatcher.store.schema import (
    FOR_LISTINGS,
    HAS_LANE,
    LISTED_WAITING,
    NOT_SUCCEEDED,
    history,
    references,
    runs,
)

# Fewer matches than this are fetched and sorted. With more, an ordered scan soon fills a page.
FEW = 1000

Condition = ColumnElement[bool]
_UNSUCCESSFUL = text(NOT_SUCCEEDED)
# These are the pending runs. Without the queue, SQLite would look through the waiting ones too.
_UNSENT = (IS_SET_BACK, IS_READY & runs.c.queue.is_(None), IS_READY & (runs.c.queue > ""))
_TAGGED = references.c.relation == constant(Relation.TAGGED)


@dataclass(frozen=True, slots=True)
class RunFilter:
    job: Selector | None = None
    trigger: str | None = None
    states: Sequence[State] = ()
    since: int | None = None
    until: int | None = None
    batch: str | None = None
    parent: str | None = None
    lane: str | None = None
    finished_since: int | None = None
    finished_until: int | None = None

    @property
    def by_due_time(self) -> bool:
        return not (self.trigger is None and self.since is None and self.until is None)

    @property
    def order(self) -> tuple[str, ...]:
        return ("scheduled_for", "id") if self.by_due_time else ("id",)

    @property
    def relations(self) -> dict[str, str]:
        """The columns that must have a value, beginning with the one that matches fewest runs."""
        given = {"parent": self.parent, "batch": self.batch, "lane": self.lane}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def job_key(self) -> str | None:
        return self.job.value if self.job is not None and self.job.by == "key" else None

    def conditions(self, table: Table) -> Iterator[Condition]:
        """Yield what a run must meet, apart from its state."""
        columns, due = table.c, table.c.scheduled_for
        yield from (columns[name] == value for name, value in self.relations.items())
        if self.job is not None:
            yield _of_jobs(self.job, table)
        if self.trigger is not None:
            yield columns.trigger == self.trigger
        if self.since is not None:
            yield (func.coalesce(columns.until, due) if "until" in columns else due) >= self.since
        if self.until is not None:
            yield due <= self.until
        if self.finished_since is not None:
            yield columns.finished_at >= self.finished_since
        if self.finished_until is not None:
            yield columns.finished_at <= self.finished_until


def page_of_runs(
    tx: Transaction, wanted: RunFilter, after: tuple[int, str] | None, limit: int
) -> list[RunRow]:
    """Newest first: by due time if a trigger or a time is asked for, and otherwise as made.

    `after` is the scheduled time and id of the previous page's last run.
    """
    live, ended = (_Search(tx, table, wanted, after, limit) for table in (runs, history))
    # Runs move from `runs` to `history`. Read in that order, none is missed, and the later wins.
    finders = (_related, _related) if wanted.relations else (_unfinished, _finished)
    searches = zip(finders, (live, ended), strict=True)
    return ended.newest([run for find, search in searches if search.states for run in find(search)])


class _Search:
    """The ways to find a page in one table. Each applies the whole filter to what it reads."""

    def __init__(
        self,
        tx: Transaction,
        table: Table,
        wanted: RunFilter,
        after: tuple[int, str] | None,
        limit: int,
    ) -> None:
        self.tx, self.table, self.wanted, self.limit = tx, table, wanted, limit
        self.states = [s for s in wanted.states or State if (s in UNFINISHED) == (table is runs)]
        self.ids = select(table.c.id)
        self._after = after
        self._bounds = list(self._upper_bounds())
        self._matches = opaque(and_(*self._checks()))
        self._rows = (SELECT_RUNS if table is runs else SELECT_HISTORY).where(self._matches)

    def newest(self, found: Iterable[RunRow]) -> list[RunRow]:
        once = {run.id: run for run in found}.values()
        return sorted(once, key=attrgetter(*self.wanted.order), reverse=True)[: self.limit]

    def walk(self, *stretch: Any, first: Sequence[str] = (), earlier: bool = False) -> list[RunRow]:
        """Scan a stretch of the index that has the columns `first`, and then the listing's order.

        With `earlier`, scan what was due before the period, instead of the period.
        """
        query = self._rows.where(*stretch, *self._bounds)
        if (since := self.wanted.since) is not None:
            due = self.table.c.scheduled_for
            query = query.where(due < since if earlier else due >= since)
        order = (self.table.c[name].desc() for name in (*first, *self.wanted.order))
        return load(self.tx, query.order_by(*order).limit(self.limit))

    def walk_job(self, state: State, *more: Any) -> list[RunRow]:
        of_job = leading(self.table.c.job, self.wanted.job_key)
        return self.walk(of_job, in_state(state, table=self.table), *more, first=["job"])

    def of_trigger(self) -> list[Condition]:
        """Return the stretches of indexes that hold the trigger's runs."""
        columns, origins = self.table.c, (Origin.TRIGGER, Origin.BACKFILL)
        is_its = columns.trigger == self.wanted.trigger
        return [is_its & (columns.origin == constant(origin)) for origin in origins]

    def sort(self, *conditions: Any) -> list[RunRow]:
        """Read all that the conditions pick from an index, and sort it."""
        return self._of_first(self.ids.where(*conditions, self._matches))

    def _of_first(self, ids: Select[Any]) -> list[RunRow]:
        # Ids are far cheaper to sort than rows. No index must be chosen for its order.
        by_due_time = [self.table.c.scheduled_for + 0] if self.wanted.by_due_time else []
        order = (each.desc() for each in (*by_due_time, unindexed(self.table.c.id)))
        return self.of_ids(self.tx.column(ids.order_by(*order).limit(self.limit)))

    def of_ids(self, ids: list[str]) -> list[RunRow]:
        order = (self.table.c[name].desc() for name in self.wanted.order)
        query = self._rows.where(among(self.table.c.id, "ids")).order_by(*order).limit(self.limit)
        return load(self.tx, query, ids=ids) if ids else []

    def among_latest(self) -> list[RunRow] | None:
        """Return the page if the runs that were made last are enough to tell it."""
        if self.wanted.by_due_time:
            return None
        latest = self.ids.where(*self._bounds).order_by(self.table.c.id.desc())
        oldest = self.tx.scalar(latest.offset(5 * FEW).limit(1))
        found = self.walk(self.table.c.id >= (oldest or ""))
        return found if oldest is None or len(found) == self.limit else None

    def few_of_jobs(self, *conditions: Any) -> list[str] | None:
        """Return the ids that the job index has for the filter's jobs, if they are few."""
        job, columns = self.wanted.job, self.table.c
        # A bare key has no prefix to look up, so the default group needs a scan.
        if job is None or job == Selector("group", DEFAULT_GROUP):
            return None
        if job.by != "tag":
            of_jobs = _of_jobs(job, self.table)
        elif (keys := few(self.tx, _tagged(job.value))) is not None:
            of_jobs = columns.job.in_(keys)
        else:
            return None
        if job.by == "key":
            of_jobs &= in_state(*self.states, table=self.table)
        probe = self.ids.where(of_jobs, *conditions)
        return few(self.tx, probe.order_by(columns.job, columns.state, columns.id))

    def sort_ids_of_jobs(self, job: Selector) -> list[RunRow]:
        """Like `sort` for a group or a tag, but it reads only the job index."""
        columns = self.table.c
        of_jobs = (
            columns.job.in_(_tagged(job.value)) if job.by == "tag" else _of_jobs(job, self.table)
        )
        rest = opaque(and_(in_state(*self.states, table=self.table), *self._bounds))
        return self._of_first(self.ids.where(of_jobs, rest))

    def _checks(self) -> Iterator[Condition]:
        columns = self.table.c
        yield in_state(*self.states or State, table=self.table)
        yield from self._bounds
        yield from self.wanted.conditions(self.table)
        if self._after is not None and self.wanted.by_due_time:
            yield tuple_(columns.scheduled_for, columns.id) < self._after

    def _upper_bounds(self) -> Iterator[Condition]:
        wanted, after, columns = self.wanted, self._after, self.table.c
        if after is not None and not wanted.by_due_time:
            yield columns.id < after[1]
        elif after is not None and (wanted.until is None or after[0] <= wanted.until):
            by_id_too = tuple_(columns.scheduled_for, columns.id) < after
            yield by_id_too if wanted.trigger is None else columns.scheduled_for <= after[0]
        elif wanted.until is not None:
            yield columns.scheduled_for <= wanted.until


def _related(search: _Search) -> list[RunRow]:
    """Find a page through the index of the runs' parent, batch or lane."""
    wanted, table = search.wanted, search.table
    name, value = next(iter(wanted.relations.items()))
    stretch: list[Any] = [leading(table.c[name], value)]
    if name == "lane":
        stretch.append(text(HAS_LANE if table is runs else "lane <> ''"))
    if wanted.by_due_time:
        return search.sort(*stretch)
    if name == "batch" and table is history:
        states = (in_state(state, table=history) for state in search.states)
        return [run for state in states for run in search.walk(*stretch, state, first=[name])]
    if name == "lane" and table is runs:
        # This index has the job before the id. A lane's name is seldom used by many jobs.
        found, jobs = [], select(runs.c.job).where(*stretch).order_by(runs.c.lane, runs.c.job)
        job = ""
        while job := search.tx.scalar(jobs.where(runs.c.job > job).limit(1)):
            if wanted.job_key in (None, job):
                found += search.walk(*stretch, runs.c.job == job, first=[name])
        return found
    return search.walk(*stretch, first=[name])


def _unfinished(search: _Search) -> list[RunRow]:
    """Only waiting runs have indexes for listings. The others would slow down every run."""
    wanted, states = search.wanted, search.states
    if wanted.trigger is not None:
        return [run for stretch in search.of_trigger() for run in search.walk(stretch)]
    if (latest := search.among_latest()) is not None:
        return latest
    found: list[RunRow] = []
    if wanted.job_key and not wanted.by_due_time:
        for state in (state for state in (State.WAITING, State.PENDING) if state in states):
            found += search.walk_job(state, BY_JOB_INDEX)
    elif (ids := search.few_of_jobs(BY_JOB_INDEX)) is not None:
        found += search.of_ids(ids)
    else:
        if State.WAITING in states:
            ids = search.few_of_jobs(BY_JOB_INDEX, in_state(State.WAITING))
            found += search.walk(text(LISTED_WAITING)) if ids is None else search.of_ids(ids)
        if State.PENDING in states:
            found += [run for part in _UNSENT for run in search.sort(part)]
    if sent := [state for state in states if state != State.WAITING]:
        found += search.sort(SENT, in_state(*sent))
    return found


def _finished(search: _Search) -> list[RunRow]:
    wanted, states = search.wanted, search.states
    if not wanted.by_due_time and wanted.job_key:
        return [run for state in states for run in search.walk_job(state)]
    if (ids := search.few_of_jobs()) is not None:
        return search.of_ids(ids)
    if wanted.by_due_time:
        return _finished_by_due_time(search)
    if wanted.job is not None:
        latest = search.among_latest()
        return search.sort_ids_of_jobs(wanted.job) if latest is None else latest
    if State.SUCCEEDED in states:
        # Most runs succeed, so those have no index of their own.
        return search.walk()
    stretches = (leading(history.c.state, constant(state)) for state in states)
    return [run for each in stretches for run in search.walk(each, _UNSUCCESSFUL, first=["state"])]


def _finished_by_due_time(search: _Search) -> list[RunRow]:
    wanted, in_states = search.wanted, in_state(*search.states, table=history)
    stretches: list[Any] = search.of_trigger() if wanted.trigger else [text(FOR_LISTINGS)]
    if search.states == [State.FAILED]:
        # Failed runs have partial indexes of their own.
        stretches = [
            in_states & (history.c.trigger == wanted.trigger if wanted.trigger else true())
        ]
    elif State.SUCCEEDED not in search.states:
        probe = search.ids.where(in_states, _UNSUCCESSFUL).order_by(history.c.state, history.c.id)
        if (ids := few(search.tx, probe)) is not None:
            return search.of_ids(ids)
    found = [run for stretch in stretches for run in search.walk(stretch)]
    if wanted.since is None or len(found) >= search.limit:
        return found
    # Last come the skipped ranges that began earlier, and reach into the period.
    reaching = (history.c.until >= wanted.since) & (history.c.scheduled_for < wanted.since)
    if (ids := few(search.tx, search.ids.where(reaching).order_by(history.c.until))) is not None:
        return found + search.of_ids(ids)
    return found + [run for stretch in stretches for run in search.walk(stretch, earlier=True)]


def few(tx: Transaction, probe: Select[Any]) -> list[str] | None:
    """All that the query finds, or None if that is too much to sort."""
    found = tx.column(probe.limit(FEW))
    return found if len(found) < FEW else None


def _tagged(tag: str) -> Select[Any]:
    return select(references.c.owner).where(_TAGGED, references.c.target == tag)


def _of_jobs(selector: Selector, table: Table) -> Condition:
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
