"""Takes runs from a queue so that its jobs take turns, and each job's lanes within its turns.

The index is in the order of job and lane, so finding the next few costs the same however many
runs each has. Whose turn is next is kept in memory, by each scheduler for itself.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sqlalchemy import Column, ColumnElement, Integer, Text, literal_column, select

from dispatcher.store.database.per_row import PerRow
from dispatcher.store.database.sql import param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.runs import LIMIT, claiming
from dispatcher.store.schema import runs

Item = TypeVar("Item")

_ONE: Any = literal_column("1")
# Names have no control characters, so a name with this added comes just after that name.
_JUST_AFTER = "\x01"


class Turns:
    """`rows` picks an index on `scope`, priority, job, lane, `ready_at` and `turn`."""

    def __init__(self, rows: ColumnElement[bool], scope: Column[str]) -> None:
        def first(column: Any, *conditions: Any, order: Any = None) -> Any:
            found = select(column).where(rows, scope == param("scope", Text), *conditions)
            found = found.order_by(column if order is None else order).limit(_ONE)
            return found.correlate_except(runs).scalar_subquery()

        def walk(column: Any, *conditions: Any) -> Any:
            start = first(column, *conditions, column >= param("start", Text))
            found = select(start.label("name")).cte("found", recursive=True)
            following = first(column, *conditions, column > found.c.name)
            return found.union_all(select(following).where(found.c.name.is_not(None)))

        def take(row: Any) -> Any:
            same = (scope == row.scope, runs.c.priority == row.priority)
            found = select(runs.c.id).where(
                rows, *same, runs.c.job == row.job, runs.c.lane == row.lane
            )
            return claiming(found.order_by(runs.c.ready_at, runs.c.turn).limit(row.most))

        self._top = select(first(runs.c.priority, order=runs.c.priority.desc()))
        in_priority = runs.c.priority == param("priority", Integer)
        jobs = walk(runs.c.job, in_priority)
        last_lane = first(
            runs.c.lane, in_priority, runs.c.job == jobs.c.name, order=runs.c.lane.desc()
        )
        self._jobs = select(jobs.c.name, last_lane).where(jobs.c.name.is_not(None)).limit(LIMIT)
        of_job = (runs.c.job == param("job", Text), runs.c.lane <= param("end", Text))
        lanes = walk(runs.c.lane, in_priority, *of_job)
        self._lanes = select(lanes.c.name).where(lanes.c.name.is_not(None)).limit(LIMIT)
        text, number = Text(), Integer()
        columns = {"job": text, "lane": text, "most": number, "scope": text, "priority": number}
        self._take = PerRow(columns, take)

    def shares(self, tx: Transaction, scope: str, count: int) -> list[tuple[Any, ...]]:
        """Divide `count` turns among the jobs and lanes that have runs of the highest priority."""
        if (priority := tx.scalar(self._top, scope=scope)) is None:
            return []
        where = {"scope": scope, "priority": priority}
        cursors = tx.cursors.setdefault((self, scope, priority), {})

        def jobs_from(start: str, most: int) -> list[tuple[Any, ...]]:
            return tx.tuples(self._jobs, start=start, limit=most, **where)

        start = cursors.get(None, "")
        jobs = _around(
            jobs_from(start, count), count, lambda most: jobs_from("", most) if start else []
        )
        cursors[None] = jobs[(count - 1) % len(jobs)][0] + _JUST_AFTER if jobs else ""
        return [
            (job, lane, most, scope, priority)
            for (job, last_lane), share in _divide(count, jobs)
            for lane, most in _divide(
                share, self._lanes_of(tx, where, cursors, job, last_lane, share)
            )
        ]

    def claim(self, tx: Transaction, shares: Sequence[tuple[Any, ...]]) -> list[str]:
        """Lock the oldest runs of each share, and return their ids."""
        return [row.id for row in self._take(tx, shares)]

    def _lanes_of(
        self,
        tx: Transaction,
        where: dict[str, Any],
        cursors: dict[Any, Any],
        job: str,
        last_lane: str,
        count: int,
    ) -> list[str]:
        if not last_lane:
            return [""]

        def between(start: str, end: str, most: int) -> list[str]:
            return tx.column(self._lanes, job=job, start=start, end=end, limit=most, **where)

        # A round ends at the lane that was last when it began. Otherwise a stream of new lanes
        # with rising names, such as order numbers, would keep it from ever coming round again.
        start, end = cursors.get(job, ("", last_lane))
        rest = between(start, end, count)
        lanes = _around(rest, count, lambda most: between("", last_lane, most))
        if lanes:
            last = (count - 1) % len(lanes)
            cursors[job] = (lanes[last] + _JUST_AFTER, end if last < len(rest) else last_lane)
        return lanes


def _around(rest: list[Item], count: int, from_start: Callable[[int], list[Item]]) -> list[Item]:
    """Go on from the start if the rest of a round has fewer than `count` items."""
    return list(dict.fromkeys(rest + from_start(count - len(rest)))) if len(rest) < count else rest


def _divide(count: int, items: Sequence[Item]) -> list[tuple[Item, int]]:
    each, extra = divmod(count, len(items) or 1)
    return [(item, each + (index < extra)) for index, item in enumerate(items)]
