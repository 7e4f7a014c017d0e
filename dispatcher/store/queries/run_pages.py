"""Lists a page of runs. One index gives the order, unless a filter matches only a few runs."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from sqlalchemy import Select, Table, and_, select, text, true, tuple_

from dispatcher.common.keys import DEFAULT_GROUP, Selector
from dispatcher.store.backlog import IS_READY
from dispatcher.store.database.sql import among, constant, leading, opaque, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.finished_runs import SELECT_HISTORY
from dispatcher.store.queries.queue_counts import IS_SET_BACK
from dispatcher.store.queries.run_filter import Condition, RunFilter, of_trigger
from dispatcher.store.queries.selected import of_jobs, tagged
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.runs import BY_JOB_INDEX, SELECT_RUNS, SENT, in_state, load
from dispatcher.store.schema import (
    FOR_LISTINGS,
    HAS_LANE,
    LISTED_WAITING,
    NOT_SUCCEEDED,
    history,
    runs,
)

# Fewer matches than this are fetched and sorted. With more, an ordered scan soon fills a page.
FEW = 1000

_UNSUCCESSFUL = text(NOT_SUCCEEDED)
# Without the queue, SQLite would look through the waiting ones too.
_READY = (IS_READY & runs.c.queue.is_(None), IS_READY & (runs.c.queue > ""))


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
        self.states = wanted.states_in(table)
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
            is_theirs = of_jobs(job, columns.job)
        elif (keys := few(self.tx, tagged(job.value))) is not None:
            is_theirs = columns.job.in_(keys)
        else:
            return None
        if job.by == "key":
            is_theirs &= in_state(*self.states, table=self.table)
        probe = self.ids.where(is_theirs, *conditions)
        return few(self.tx, probe.order_by(columns.job, columns.state, columns.id))

    def sort_ids_of_jobs(self, job: Selector) -> list[RunRow]:
        """Like `sort` for a group or a tag, but it reads only the job index."""
        columns = self.table.c
        is_theirs = of_jobs(job, columns.job)
        rest = opaque(and_(in_state(*self.states, table=self.table), *self._bounds))
        return self._of_first(self.ids.where(is_theirs, rest))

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
        return [run for each in of_trigger(wanted.trigger, runs) for run in search.walk(each)]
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
            # A planner would read the whole backlog to find that none is set back.
            set_back = few(search.tx, search.ids.where(IS_SET_BACK).order_by(runs.c.next_action_at))
            found += search.sort(IS_SET_BACK) if set_back is None else search.of_ids(set_back)
            found += [run for part in _READY for run in search.sort(part)]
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
    stretches: list[Any] = [text(FOR_LISTINGS)]
    if wanted.trigger:
        stretches = of_trigger(wanted.trigger, history)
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
