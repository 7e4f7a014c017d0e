"""Finds the runs that any filter matches, newest first, in short steps that a caller can stop."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import Table, Text, and_, func, null, select, text, true

from dispatcher.common.error_patterns import pattern_of
from dispatcher.common.keys import DEFAULT_GROUP
from dispatcher.store import jobs
from dispatcher.store.database.sql import constant, leading, opaque, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import AFTER_ANY_ID
from dispatcher.store.limit_queues import HOLDS_LANE
from dispatcher.store.queries.capped_count import capped_count
from dispatcher.store.queries.causes import CAUSES, Stretch
from dispatcher.store.queries.run_filter import RunFilter, of_trigger
from dispatcher.store.queries.selected import of_jobs
from dispatcher.store.run_row import State
from dispatcher.store.runs import BY_JOB_INDEX, SENT, in_state
from dispatcher.store.schema import (
    FOR_LISTINGS,
    HAS_LANE,
    KEYED_HISTORY,
    LISTED_WAITING,
    NOT_SUCCEEDED,
    history,
    runs,
)

SCANNED_AT_ONCE = 5000

_BELOW, _FLOOR = param("below", Text), param("floor", Text)


class Match(NamedTuple):
    id: str
    job: str
    scheduled_for: int


class _Read(NamedTuple):
    rows: Any
    # This finds how far one step should go. A stretch with few entries has no say in that.
    floor: Any = None


class Scan:
    """Reads each table through an index that has few entries for the filter, or else by id."""

    def __init__(self, wanted: RunFilter, below: str | None = None) -> None:
        self._wanted = wanted
        # Every run from this id up has been looked at. It is empty once they all have.
        self.floor = below or AFTER_ANY_ID
        self._reads: list[_Read] | None = None

    def step(self, tx: Transaction) -> list[Match]:
        """Return the matches from the last floor down to a new one."""
        if self._reads is None:
            # Runs move from `runs` to `history`, so each step reads them in that order.
            self._reads = [read for table in (runs, history) for read in self._plan(tx, table)]
        below = self.floor
        floors = (tx.scalar(r.floor, below=below) for r in self._reads if r.floor is not None)
        self.floor = max(filter(None, floors), default="")
        found = (match for read in self._reads for match in self._matches(tx, read.rows, below))
        return sorted({each.id: each for each in found}.values(), reverse=True)

    def _plan(self, tx: Transaction, table: Table) -> list[_Read]:
        if not (states := self._wanted.states_in(table)):
            return []
        wanted, ids = self._wanted, select(table.c.id)
        in_step = (table.c.id < _BELOW, table.c.id >= _FLOOR)
        matches = and_(*in_step, in_state(*states, table=table), *wanted.conditions(table))
        rows = select(*self._columns(table)).where(opaque(matches))
        for stretches in _shortcuts(wanted, table, states):
            sizes = (capped_count(ids.where(condition), *order) for condition, order in stretches)
            cap = SCANNED_AT_ONCE
            if all(tx.scalar(size, now=tx.now, limit=cap) < cap for size in sizes):
                return [_Read(rows.where(c).order_by(*order)) for c, order in stretches]
        walks = []
        for condition, first in _walks(wanted, table, states):
            order = [column.desc() for column in (*first, table.c.id)]
            rest = ids.where(condition, table.c.id < _BELOW).order_by(*order)
            step = rows.where(condition, *in_step).order_by(*order)
            walks.append(_Read(step, rest.offset(SCANNED_AT_ONCE).limit(1)))
        return walks

    def _columns(self, table: Table) -> Iterator[Any]:
        wanted, columns = self._wanted, table.c
        yield from (columns.id, columns.job, columns.scheduled_for)
        yield func.coalesce(columns.queue, columns.own_queue) if wanted.queue else null()
        yield columns.error if wanted.failure else null()
        yield columns.data if wanted.data else null()

    def _matches(self, tx: Transaction, query: Any, below: str) -> list[Match]:
        """Apply the parts of the filter that SQL can only narrow down."""
        wanted, rows = self._wanted, tx.tuples(query, below=below, floor=self.floor, now=tx.now)
        if wanted.queue:
            # A run has no queue of its own until it is ready to be sent.
            options = jobs.readable_options(tx, list({row[1] for row in rows if not row[3]}))
            using = {key for key, job in options.items() if job.queue_for(None) == wanted.queue}
            rows = [row for row in rows if row[3] or row[1] in using]
        if wanted.failure:
            rows = [row for row in rows if pattern_of(row[4]) == wanted.failure]
        if wanted.data:
            rows = [row for row in rows if wanted.data.matches(row[5])]
        return [Match(*row[:3]) for row in rows]


def _shortcuts(wanted: RunFilter, table: Table, states: list[State]) -> Iterator[list[Stretch]]:
    """Yield sets of stretches, each of which holds every match. The likeliest come first."""
    columns, is_live = table.c, table is runs
    if wanted.key is not None:
        is_keyed = columns.key == wanted.key
        yield [Stretch(is_keyed if is_live else is_keyed & text(KEYED_HISTORY), (columns.job,))]
    if wanted.trigger is not None:
        due = wanted.period(table) if is_live else ()
        yield [
            Stretch(and_(each, *due), (columns.scheduled_for,))
            for each in of_trigger(wanted.trigger, table)
        ]
    if is_live:
        yield from _live_shortcuts(wanted, states)
    else:
        yield from _history_shortcuts(wanted, states)


def _live_shortcuts(wanted: RunFilter, states: list[State]) -> Iterator[list[Stretch]]:
    sent = [Stretch(SENT & in_state(s), (runs.c.queue,)) for s in states if s != State.WAITING]
    if wanted.lane is not None:
        yield [Stretch((runs.c.lane == wanted.lane) & text(HAS_LANE), (runs.c.job, runs.c.id))]
    if wanted.waits_for is not None:
        yield CAUSES[wanted.waits_for]
    if wanted.error or wanted.failure:
        yield [Stretch(runs.c.error.is_not(None), (runs.c.id,))]
    if set(states) <= {State.QUEUED, State.RUNNING}:
        yield sent
    if _has_prefix(wanted):
        assert wanted.job is not None
        unsent = Stretch(of_jobs(wanted.job, runs.c.job) & BY_JOB_INDEX, (runs.c.job, runs.c.state))
        # Between two reads, a run may be sent, or may come back to wait for a retry.
        yield [unsent, *sent, unsent]


def _history_shortcuts(wanted: RunFilter, states: list[State]) -> Iterator[list[Stretch]]:
    columns = history.c
    if wanted.holds_lane and wanted.batch is None:
        yield [Stretch(HOLDS_LANE, (columns.job, columns.lane))]
    if ends := wanted.finish_period(history):
        only_failed = [in_state(State.FAILED, table=history)] * (states == [State.FAILED])
        yield [Stretch(and_(*ends, *only_failed), (columns.finished_at,))]
    if wanted.since is not None:
        due: list[Any] = [
            columns.scheduled_for >= wanted.since,
            *wanted.period(history),
            text(FOR_LISTINGS),
        ]
        # A skipped range may begin before the period, and reach into it.
        yield [
            Stretch(and_(*due), (columns.scheduled_for,)),
            Stretch(columns.until >= wanted.since, (columns.until,)),
        ]
    if _has_prefix(wanted) and wanted.job_key is None:
        assert wanted.job is not None
        yield [Stretch(of_jobs(wanted.job, columns.job), (columns.job, columns.state))]


def _has_prefix(wanted: RunFilter) -> bool:
    """Whether the filter's jobs are next to each other in an index of keys."""
    job = wanted.job
    return job is not None and job.by != "tag" and (job.by, job.value) != ("group", DEFAULT_GROUP)


def _walks(wanted: RunFilter, table: Table, states: list[State]) -> list[Stretch]:
    """Return stretches that hold every match. Each is sorted by its `order`, and then by id."""
    columns = table.c

    def of(name: str, value: Any, *more: Any) -> Stretch:
        return Stretch(and_(leading(columns[name], value), *more), (columns[name],))

    each_state = [in_state(state, table=table) for state in states]
    if wanted.parent is not None:
        return [of("parent", wanted.parent)]
    if table is runs:
        if wanted.batch is not None:
            return [of("batch", wanted.batch)]
        return [Stretch(text(LISTED_WAITING) if states == [State.WAITING] else true(), ())]
    if wanted.batch is not None:
        # A batch's ids are close together, so a planner would otherwise walk all runs by id.
        in_order = (columns.batch, columns.state)
        stretches = (of("batch", wanted.batch, leading(columns.state, constant(s))) for s in states)
        return [Stretch(each.condition, in_order) for each in stretches]
    if wanted.lane is not None:
        return [of("lane", wanted.lane, text("lane <> ''"))]
    if wanted.job_key is not None:
        return [of("job", wanted.job_key, state) for state in each_state]
    if State.SUCCEEDED in states:
        return [Stretch(true(), ())]
    return [of("state", constant(state), text(NOT_SUCCEEDED)) for state in states]
