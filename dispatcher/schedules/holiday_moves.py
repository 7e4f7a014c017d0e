"""Moves fires off excluded days, to the nearest allowed day at the same local time.

A day is *closed* when one calendar leaves out all of it, by that calendar's clock. The search
visits each day that is not closed, and looks at its own fires and at those that move to it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from dispatcher.common.zones import DAY, changes, instant_of, offset_at, wall_reached
from dispatcher.schedules.calendars.calendar import Calendar
from dispatcher.schedules.calendars.rules import merged
from dispatcher.schedules.daylight_saving import ElapsedSeries, Searchable, WallSeries
from dispatcher.schedules.schedule import Schedule
from dispatcher.schedules.search import Search

FURTHEST_MOVE_DAYS = 366

# Ranges of times of day. Each includes its start but not its end.
_Times = list[tuple[int, int]]
_ALL_DAY = [(0, DAY)]


class Mover:
    def __init__(self, schedule: Schedule, calendars: Mapping[str, Calendar], step: int) -> None:
        """`step` is 1 to move to the next allowed day, and -1 to the previous."""
        self._schedule = schedule
        self._zone = schedule.zone
        self._calendars = list(calendars.values())
        self._step = step
        self._open_times = lru_cache(maxsize=512)(self._find_open_times)

    def nearest(self, search: Search, origin: int, limit: int) -> int | None:
        """The fire nearest to `origin` and no further than `limit`, both included."""
        earliest, latest = self._schedule.bounds
        reach = (FURTHEST_MOVE_DAYS + 2) * DAY
        low, high = (origin, limit) if search.forward else (limit, origin)
        low, high = max(low, earliest - reach), min(high, latest + reach)
        if low > high:
            return None
        days = range(self._day_of(low), self._day_of(high) + 1)
        day: int | None = days[0] if search.forward else days[-1]
        while day is not None and day in days:
            search.spend(day * DAY)
            start, stop = self._extent(day)
            ends = max(low, start), min(high, stop - 1)
            near, far = ends if search.forward else ends[::-1]
            best = None
            for series in self._landing_on(day, search):
                found = search.allowed(series, near, far)
                if found is not None:
                    best = far = found
            if best is not None:
                return best
            day = self._day_after(day, search)
        return None

    def destination(self, instant: int) -> int | None:
        """Where one of the schedule's instants moves to, if it is on a closed day."""
        day = self._day_of(instant)
        offset = next(
            offset for start, stop, offset in self._clocks(day) if start <= instant < stop
        )
        time = instant + offset - day * DAY
        for distance in range(FURTHEST_MOVE_DAYS + 1):
            target = day + distance * self._step
            if any(start <= time < stop for start, stop in self._open_times(target)):
                return instant_of(self._zone, target * DAY + time) if distance else None
        return None

    def looks_per_day(self, spans: float) -> float:
        """The most looks that a search spends on a day, if calendars cut it into `spans`."""
        # Calendars in other zones cut a day into parts at their midnights. A day is searched once
        # for its own fires, and once for each part whose fires may move.
        parts = len({self._zone, *(calendar.zone or self._zone for calendar in self._calendars)})
        return 2 + (1 + parts) * (spans + 2)

    def day_end(self, instant: int) -> int:
        return self._extent(self._day_of(instant))[1]

    def _landing_on(self, day: int, search: Search) -> Iterator[Searchable]:
        times = self._open_times(day)
        if times:
            yield self._schedule
        for distance in range(1, FURTHEST_MOVE_DAYS + 1):
            source = day - distance * self._step
            times = _without(times, self._open_times(source)) if times else []
            if not times:
                return
            search.spend(day * DAY)
            for start, stop, offset in self._clocks(source):
                midnight = source * DAY - offset
                for early, late in times:
                    first, last = max(start, midnight + early), min(stop, midnight + late) - 1
                    if first <= last:
                        yield _Moved(self._schedule, first, last, day * DAY - midnight)

    def _day_after(self, day: int, search: Search) -> int | None:
        """The next day, in the search's direction, that a fire could land on."""
        onward = 1 if search.forward else -1
        start, stop = self._extent(day)
        if self._open_times(day) != _ALL_DAY:
            return self._day_of(search.beyond_exclusions(stop if search.forward else start - 1))
        # No fire moves across an open day, so the days up to the next instant can be passed over.
        instant = self._schedule.first(stop) if search.forward else self._schedule.last(start - 1)
        if instant is None:
            return None
        target = self._day_of(instant)
        if self._step != onward:
            while target != day + onward and self._open_times(target) != _ALL_DAY:
                search.spend(instant)
                target -= onward
        return target

    def _clocks(self, day: int) -> list[tuple[int, int, int]]:
        """A day's instants as ranges, each with the offset that gives their local time."""
        start, stop = self._extent(day)
        clocks = []
        for change, before, after in changes(self._zone, start - 1, stop - 1):
            clocks.append((start, change, before))
            start = change
            series = self._schedule.series
            if before < after and isinstance(series, WallSeries):
                # A fire that a gap delayed is moved to the local time that it was meant for.
                meant = series.skipped_match(change, before, after)
                if meant is not None and meant // DAY == day and type(series) is not ElapsedSeries:
                    clocks.append((change, change + 1, meant - change))
                    start += 1
        return [*clocks, (start, stop, offset_at(self._zone, stop - 1))]

    def _find_open_times(self, day: int) -> _Times:
        start, stop = self._extent(day)
        if start == stop:
            return []
        cuts = {0, DAY}
        for zone in {calendar.zone for calendar in self._calendars} - {None, self._zone}:
            assert zone is not None
            other_day = wall_reached(zone, start) // DAY + 1
            while (midnight := instant_of(zone, other_day * DAY)) < stop:
                cuts.add(wall_reached(self._zone, midnight) - day * DAY)
                other_day += 1
        edges = merged(
            [
                (early, late)
                for early, late in pairwise(sorted(cuts))
                if not self._closed(instant_of(self._zone, day * DAY + early))
            ]
        )
        return list(zip(edges[::2], edges[1::2], strict=True))

    def _closed(self, instant: int) -> bool:
        for calendar in self._calendars:
            zone = calendar.zone or self._zone
            midnight = wall_reached(zone, instant) // DAY * DAY
            reached, stop = instant_of(zone, midnight), instant_of(zone, midnight + DAY)
            while (span := calendar.span_at(reached, zone)).excluded:
                if (reached := span.stop) >= stop:
                    return True
        return False

    def _day_of(self, instant: int) -> int:
        return wall_reached(self._zone, instant) // DAY

    def _extent(self, day: int) -> tuple[int, int]:
        return instant_of(self._zone, day * DAY), instant_of(self._zone, (day + 1) * DAY)


@dataclass(frozen=True, slots=True)
class _Moved:
    """A schedule's instants from `earliest` to `latest`. `shift` gives their new wall time."""

    schedule: Schedule
    earliest: int
    latest: int
    shift: int

    def first(self, earliest: int) -> int | None:
        wall = wall_reached(self.schedule.zone, earliest - 1) + 1
        return self._moved(self.schedule.first(max(self.earliest, wall - self.shift)))

    def last(self, latest: int) -> int | None:
        wall = wall_reached(self.schedule.zone, latest)
        return self._moved(self.schedule.last(min(self.latest, wall - self.shift)))

    def _moved(self, instant: int | None) -> int | None:
        if instant is None or not self.earliest <= instant <= self.latest:
            return None
        return instant_of(self.schedule.zone, instant + self.shift)


def _without(times: _Times, removed: _Times) -> _Times:
    for cut_start, cut_stop in removed:
        pieces = [
            piece
            for start, stop in times
            for piece in ((start, min(stop, cut_start)), (max(start, cut_stop), stop))
        ]
        times = [(start, stop) for start, stop in pieces if start < stop]
    return times
