"""Which runs are wanted, and the conditions that say so in SQL."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from sqlalchemy import ColumnElement, Table, func, or_, text

from dispatcher.common.data_search import DataSearch
from dispatcher.common.keys import Selector
from dispatcher.store.database.sql import constant
from dispatcher.store.queries.causes import CAUSES, Cause
from dispatcher.store.queries.contains import contains_any, contains_text
from dispatcher.store.queries.selected import of_jobs
from dispatcher.store.run_row import Origin, State
from dispatcher.store.runs import UNFINISHED
from dispatcher.store.schema import KEYED_HISTORY, runs

Condition = ColumnElement[bool]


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
    # No index gives a page of runs for the rest, so only a `Scan` applies them.
    finished_since: int | None = None
    finished_until: int | None = None
    key: str | None = None
    queue: str | None = None
    waits_for: Cause | None = None
    # This is part of the error's text.
    error: str | None = None
    # This is the error's whole pattern, as `pattern_of` gives it.
    failure: str | None = None
    data: DataSearch | None = None
    holds_lane: bool = False

    @property
    def needs_scan(self) -> bool:
        indexed = (self.job, self.trigger, self.states, self.since, self.until)
        return self != RunFilter(*indexed, self.batch, self.parent, self.lane)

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

    def cancellable(self) -> list[Self]:
        """Narrow it to unfinished runs, and to the failed ones it asks for that hold lanes."""
        states = [each for each in self.states or UNFINISHED if each in UNFINISHED]
        parts = [replace(self, states=states)] if states else []
        # Freeing a lane cannot be undone, so it has to be asked for.
        if State.FAILED in self.states:
            parts.append(replace(self, states=[State.FAILED], holds_lane=True))
        return parts

    def states_in(self, table: Table) -> list[State]:
        """Return the states in which this table may have a match."""
        has_ended = self.holds_lane or (self.finished_since, self.finished_until) != (None, None)
        if has_ended if table is runs else self.waits_for is not None:
            return []
        return [each for each in self.states or State if (each in UNFINISHED) == (table is runs)]

    def period(self, table: Table) -> list[Condition]:
        due = table.c.scheduled_for
        last_due = func.coalesce(table.c.until, due) if "until" in table.c else due
        return _between(last_due, self.since, None) + _between(due, None, self.until)

    def finish_period(self, table: Table) -> list[Condition]:
        if table is runs:
            return []
        return _between(table.c.finished_at, self.finished_since, self.finished_until)

    def conditions(self, table: Table) -> Iterator[Any]:
        """Yield what a run must meet, apart from its state."""
        columns = table.c
        yield from (columns[name] == value for name, value in self.relations.items())
        yield from self.period(table) + self.finish_period(table)
        if self.job is not None:
            yield of_jobs(self.job, columns.job)
        if self.trigger is not None:
            yield columns.trigger == self.trigger
        if self.key is not None:
            yield columns.key == self.key
            if table is not runs:
                yield text(KEYED_HISTORY)
        if self.queue is not None:
            yield func.coalesce(columns.queue, columns.own_queue, self.queue) == self.queue
        if self.waits_for is not None:
            yield or_(*(each.condition for each in CAUSES[self.waits_for]))
        if self.error is not None:
            yield contains_text(columns.error, self.error)
        if self.failure is not None and table is runs:
            yield columns.error.is_not(None)
        if self.data is not None:
            yield from (contains_any(columns.data, each) for each in self.data.needles)
        if self.holds_lane:
            yield columns.holds_lane


def _between(column: Any, first: int | None, last: int | None) -> list[Condition]:
    return ([] if first is None else [column >= first]) + ([] if last is None else [column <= last])


def of_trigger(key: str, table: Table) -> list[Condition]:
    """Return the stretches of indexes that hold a trigger's runs."""
    origins = (Origin.TRIGGER, Origin.BACKFILL, Origin.FIRE)
    return [(table.c.trigger == key) & (table.c.origin == constant(each)) for each in origins]
