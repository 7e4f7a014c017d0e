"""The rules inside calendars. Each says whether an instant is left out, and for how long."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from datetime import date, tzinfo
from functools import cached_property, lru_cache
from math import inf
from typing import NamedTuple

from dispatcher.common.times import SECOND
from dispatcher.common.zones import (
    BEGINNING,
    DAY,
    END,
    MINUTE,
    change_between,
    from_day,
    instant_of,
    offset_at,
    to_day,
)
from dispatcher.schedules.cron.matcher import CronPattern, times_of_day

_ALL_DAY = (0, DAY)


class Span(NamedTuple):
    """Instants from `start` up to but not including `stop`, all left out or all allowed."""

    excluded: bool
    start: int
    stop: int


class Exclusion(ABC):
    #: What each `span_at` costs a search, and what the first one in each year costs besides.
    work = 1
    work_per_year = 0

    @property
    def spans_per_day(self) -> float:
        """The most excluded spans, or allowed spans, that one day can hold."""
        return inf

    @property
    def all_over(self) -> int | None:
        """For a list that runs out, a day past its last wall time, which is over in any zone."""
        return None

    def note_for(self, year: int) -> str | None:
        """What may surprise about the rule in this year."""
        return None

    @abstractmethod
    def span_at(self, instant: int, zone: tzinfo) -> Span:
        """A span that holds `instant`. It need not be the longest such span."""


class _Daily(Exclusion):
    """A rule about what the wall clock shows."""

    @abstractmethod
    def edges_on(self, day: int) -> Sequence[int]:
        """The times of day at which exclusion starts, stops, starts again and so on."""

    def neighbours(self, day: int) -> tuple[int | None, int | None]:
        """For a day with nothing left out, the nearest days that may differ. None if none do."""
        return day - 1, day + 1

    def span_at(self, instant: int, zone: tzinfo) -> Span:
        offset = offset_at(zone, instant)
        day, time = divmod(instant + offset, DAY)
        edges = self.edges_on(day)
        if not edges:
            # If the calendar is inverted, one long span lets a search pass all these days at once.
            before, after = self.neighbours(day)
            if before is None or after is None or after - before > 2:
                start = BEGINNING if before is None else instant_of(zone, (before + 1) * DAY)
                stop = END if after is None else instant_of(zone, after * DAY)
                return Span(False, min(start, instant), max(stop, instant + 1))
        index = bisect_right(edges, time)
        start = instant - time + (edges[index - 1] if index else 0)
        stop = instant - time + (edges[index] if index < len(edges) else DAY)
        if offset_at(zone, start) != offset:
            start = change_between(zone, start, instant)
        if offset_at(zone, stop - 1) != offset:
            stop = change_between(zone, instant, stop - 1)
        return Span(index % 2 == 1, start, stop)


class WholeDays(_Daily):
    spans_per_day = 1

    def __init__(self, excludes: Callable[[date], bool], work_per_year: int = 0) -> None:
        self._excludes = excludes
        self.work_per_year = work_per_year

    def edges_on(self, day: int) -> Sequence[int]:
        return _ALL_DAY if self._excludes(from_day(day)) else ()


class Dates(_Daily):
    spans_per_day = 1

    def __init__(self, dates: Iterable[date]) -> None:
        self._days = sorted(map(to_day, dates))

    @property
    def all_over(self) -> int:
        return ((self._days[-1] + 1) * DAY if self._days else BEGINNING) + DAY

    def edges_on(self, day: int) -> Sequence[int]:
        return _ALL_DAY if self.neighbours(day)[0] == day else ()

    def neighbours(self, day: int) -> tuple[int | None, int | None]:
        index = bisect_right(self._days, day)
        before = self._days[index - 1] if index else None
        return before, self._days[index] if index < len(self._days) else None


class Between(_Daily):
    """Leaves out a range of each day, which includes its last second and may cross midnight."""

    spans_per_day = 2

    def __init__(self, first: int, last: int) -> None:
        stop = last + SECOND
        self._edges = merged([(first, stop)] if first <= last else [(0, stop), (first, DAY)])

    def edges_on(self, day: int) -> Sequence[int]:
        return self._edges


class CronMatches(_Daily):
    """Leaves out each second that an expression matches, or each minute if it has no seconds."""

    def __init__(self, pattern: CronPattern) -> None:
        self._pattern = pattern
        self.work = 3 * pattern.work

    def note_for(self, year: int) -> str | None:
        """People write midnight on some days, as they would in a trigger, and mean those days."""
        fields = self._pattern.fields
        is_daily = (len(fields.days), len(fields.weekdays), len(fields.months)) == (31, 7, 12)
        if is_daily or not fields.hours == fields.minutes == fields.seconds == (0,):
            return None
        return "It matches only midnight, not the whole day; for that, write * in each time field."

    @property
    def spans_per_day(self) -> float:
        return len(self._edges) // 2 + 1

    def edges_on(self, day: int) -> Sequence[int]:
        return self._edges if self._pattern.matches_day(day) else ()

    def neighbours(self, day: int) -> tuple[int | None, int | None]:
        before, after = self._pattern.last(day * DAY), self._pattern.first(day * DAY)
        return before and before // DAY, after and after // DAY

    @cached_property
    def _edges(self) -> Sequence[int]:
        fields = self._pattern.fields
        length = MINUTE if fields.dialect in ("unix", "aws") else SECOND
        return _cron_edges(fields.hours, fields.minutes, fields.seconds, length)


@lru_cache(maxsize=64)
def _cron_edges(
    hours: Sequence[int], minutes: Sequence[int], seconds: Sequence[int], length: int
) -> Sequence[int]:
    if len(seconds) == 60:
        seconds, length = (0,), MINUTE
    return merged([(time, time + length) for time in times_of_day(hours, minutes, seconds)])


def merged(ranges: list[tuple[int, int]]) -> list[int]:
    """The union of half-open ranges, as alternating starts and stops."""
    edges: list[int] = []
    for start, stop in sorted(ranges):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], stop)
        elif start < stop:
            edges += (start, stop)
    return edges
