"""Finds the wall times that a recurrence rule matches, without walking from its start.

dateutil can only iterate from DTSTART, and searches to the year 9999 for a rule that never matches.
So it is asked only for one year's days at a time, and INTERVAL and BYSETPOS are computed here.
"""

from array import array
from bisect import bisect_left, bisect_right
from calendar import isleap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import MAXYEAR, date, datetime
from functools import cache, lru_cache
from itertools import groupby

from dispatcher.common.times import SECOND
from dispatcher.common.zones import (
    DAY,
    END_OF_TIME,
    HOUR,
    LAST_YEAR,
    MINUTE,
    from_day,
    from_wall,
    to_day,
    weekday_of,
)
from dispatcher.schedules.cron.matcher import times_of_day
from dispatcher.schedules.rrule.parser import Rule

_WITHIN_DAY = {"HOURLY": HOUR, "MINUTELY": MINUTE, "SECONDLY": SECOND}
_Year = tuple[list[int], list[Sequence[int]]]


class RulePattern:
    def __init__(self, rule: Rule, origin: int) -> None:
        self.origin = origin
        self._first_year = from_wall(origin).year
        self._unit = _WITHIN_DAY.get(rule.frequency, DAY)
        self.rule = _completed(rule, from_wall(origin), self._unit)
        self._year = lru_cache(maxsize=4)(self._find_year)
        self._choices = cache(self._find_choices)

    def first(self, earliest: int) -> int | None:
        day, time = divmod(max(earliest, self.origin), DAY)
        for year in range(from_day(day).year, LAST_YEAR + 1):
            days, times = self._year(year)
            for index in range(bisect_left(days, day), len(days)):
                place = bisect_left(times[index], time) if days[index] == day else 0
                if place < len(times[index]):
                    return days[index] * DAY + times[index][place]
        return None

    def last(self, latest: int) -> int | None:
        day, time = divmod(min(latest, END_OF_TIME - 1), DAY)
        for year in range(from_day(day).year, self._first_year - 1, -1):
            days, times = self._year(year)
            for index in reversed(range(bisect_right(days, day))):
                place = bisect_right(times[index], time if days[index] == day else DAY)
                if place:
                    found = days[index] * DAY + times[index][place - 1]
                    return found if found >= self.origin else None
        return None

    def between(self, earliest: int, latest: int) -> Iterator[int]:
        """Every match from `earliest` to `latest`, looking no further."""
        earliest, latest = max(earliest, self.origin), min(latest, END_OF_TIME - 1)
        for year in range(from_wall(earliest).year, from_wall(latest).year + 1):
            for day, times in zip(*self._year(year), strict=True):
                if earliest // DAY <= day <= latest // DAY:
                    walls = (day * DAY + time for time in times)
                    yield from (wall for wall in walls if earliest <= wall <= latest)

    def times_on(self, day: int) -> Sequence[int]:
        days, times = self._year(from_day(day).year)
        index = bisect_left(days, day)
        return times[index] if index < len(days) and days[index] == day else ()

    def _find_year(self, year: int) -> _Year:
        """The days of a year that have matches, and the times of each."""
        matches = self._grid_days(year) if self._unit < DAY else self._period_days(year)
        return list(matches), list(matches.values())

    def _period_days(self, year: int) -> dict[int, Sequence[int]]:
        rule = self.rule
        times = times_of_day(rule.byhour, rule.byminute, rule.bysecond)
        days = _days_of_year(rule, year)
        if rule.interval == 1 and not rule.bysetpos:
            return dict.fromkeys(days, times)
        new_year, next_year = to_day(date(year, 1, 1)), to_day(date(year + 1, 1, 1))
        if rule.frequency == "WEEKLY" and rule.bysetpos:  # A week may span two years.
            days = [*_days_of_year(rule, year - 1)[-6:], *days, *_days_of_year(rule, year + 1)[:6]]
        first_period = self._period(self.origin // DAY)
        matches: dict[int, Sequence[int]] = {}
        for period, group in groupby(days, self._period):
            if (period - first_period) % rule.interval == 0:
                members = list(group)
                matches |= {members[index]: kept for index, kept in self._choices(len(members))}
        return {day: found for day, found in matches.items() if new_year <= day < next_year}

    def _find_choices(self, days: int) -> list[tuple[int, Sequence[int]]]:
        """What BYSETPOS keeps of a period with this many days: each day's index, and its times."""
        rule = self.rule
        times = times_of_day(rule.byhour, rule.byminute, rule.bysecond)
        if not rule.bysetpos:
            return [(index, times) for index in range(days)]
        places = _places(rule.bysetpos, days * len(times))
        return [
            (index, [times[place % len(times)] for place in group])
            for index, group in groupby(places, lambda place: place // len(times))
        ]

    def _period(self, day: int) -> int:
        if self.rule.frequency == "DAILY":
            return day
        if self.rule.frequency == "WEEKLY":
            return (day + weekday_of(0) - self.rule.week_start) // 7
        when = from_day(day)
        return when.year if self.rule.frequency == "YEARLY" else when.year * 12 + when.month

    def _grid_days(self, year: int) -> dict[int, Sequence[int]]:
        by_phase = _times_by_phase(self.rule)
        step = self._unit * self.rule.interval
        origin = self.origin - self.origin % self._unit
        days = _days_of_year(self.rule, year)
        return {day: times for day in days if (times := by_phase.get((origin - day * DAY) % step))}


@lru_cache(maxsize=1024)
def rule_pattern(rule: Rule, origin: int) -> RulePattern:
    return RulePattern(rule, origin)


def _completed(rule: Rule, start: datetime, unit: int) -> Rule:
    """Fill in the parts that a rule leaves out, from its start or with every value."""
    if not (rule.byday or rule.bymonthday or rule.byyearday or rule.byweekno):
        if rule.frequency == "YEARLY":
            rule = replace(rule, bymonth=rule.bymonth or (start.month,), bymonthday=(start.day,))
        elif rule.frequency == "MONTHLY":
            rule = replace(rule, bymonthday=(start.day,))
        elif rule.frequency == "WEEKLY":
            rule = replace(rule, byday=((start.weekday(), 0),))
    return replace(
        rule,
        byhour=rule.byhour or ((start.hour,) if unit > HOUR else tuple(range(24))),
        byminute=rule.byminute or ((start.minute,) if unit > MINUTE else tuple(range(60))),
        bysecond=rule.bysecond or ((start.second,) if unit > SECOND else tuple(range(60))),
    )


def _places(positions: Sequence[int], size: int) -> list[int]:
    return sorted({at - 1 if at > 0 else size + at for at in positions if abs(at) <= size})


@lru_cache(maxsize=64)
def _times_by_phase(rule: Rule) -> dict[int, Sequence[int]]:
    """The times of day of a rule finer than daily, by when the day's first interval begins."""
    unit = _WITHIN_DAY[rule.frequency]
    parts = [rule.byhour, rule.byminute, rule.bysecond]
    depth = list(_WITHIN_DAY).index(rule.frequency) + 1
    periods = times_of_day(*parts[:depth], *[(0,)] * (3 - depth))
    within = times_of_day(*[(0,)] * depth, *parts[depth:])
    if rule.bysetpos:
        within = [within[place] for place in _places(rule.bysetpos, len(within))]
    by_phase: dict[int, list[int]] = {}
    for period in periods:
        times = by_phase.setdefault(period % (unit * rule.interval), [])
        times += [period + offset for offset in within]
    return {phase: array("q", times) for phase, times in by_phase.items()}


def _days_of_year(rule: Rule, year: int) -> list[int]:
    """The days that the rule's BY parts allow, before INTERVAL and BYSETPOS."""
    new_year = to_day(date(year, 1, 1))
    months = rule.bymonth or (tuple(range(1, 13)) if rule.frequency == "MONTHLY" else ())
    parts = (months, rule.byweekno, rule.byyearday, rule.bymonthday, rule.byday, rule.week_start)
    return [new_year + day for day in _expand(_like_year(year), *parts)]


@lru_cache(maxsize=1024)
def _like_year(year: int) -> int:
    """A year with the same calendar and week numbers, so that such years share a cache entry."""

    def shape(of: int) -> tuple[int, bool, bool]:
        return date(of, 1, 1).weekday(), isleap(of), isleap(of - 1)

    return next(other for other in range(2001, 2029) if shape(other) == shape(year))


@lru_cache(maxsize=4096)
def _expand(
    year: int,
    months: tuple[int, ...],
    weeks: tuple[int, ...],
    year_days: tuple[int, ...],
    month_days: tuple[int, ...],
    weekdays: tuple[tuple[int, int], ...],
    week_start: int,
) -> Sequence[int]:
    from dateutil.rrule import YEARLY, rrule, weekday

    new_year = datetime(year, 1, 1)
    plain = [weekday(day) for day, place in weekdays if not place]
    numbered = [weekday(day, place) for day, place in weekdays if place]
    days: set[int] = set()
    # Given plain and numbered weekdays together, dateutil keeps only days that match both.
    for kind in filter(None, (plain, numbered)) if weekdays else [list(map(weekday, range(7)))]:
        one_year = rrule(
            YEARLY,
            dtstart=new_year,
            interval=MAXYEAR,
            wkst=week_start,
            bymonth=months or None,
            byweekno=weeks or None,
            byyearday=year_days or None,
            bymonthday=month_days or None,
            byweekday=kind,
        )
        days.update((match - new_year).days for match in one_year)
    return array("h", sorted(days))
