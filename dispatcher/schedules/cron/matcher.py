"""Finds the wall times that a cron expression matches.

croniter does the search, and is given only plain numbers and naive times. Years, `L-n` and the `W`
forms are handled here.
"""

from array import array
from bisect import bisect_left, bisect_right
from calendar import SATURDAY, SUNDAY, monthrange
from collections.abc import Sequence
from datetime import date
from functools import cached_property, lru_cache
from threading import Lock

from dispatcher.common.times import SECOND
from dispatcher.common.zones import (
    DAY,
    END_OF_TIME,
    FIRST_YEAR,
    HOUR,
    LAST_YEAR,
    MINUTE,
    YEAR,
    from_day,
    to_day,
)
from dispatcher.schedules.cron.parser import LAST, CronFields, MonthDay

# Any combination of month, day and weekday that occurs at all recurs within 40 years.
_RECURS_WITHIN_YEARS = 41
_LAST_DAY = MonthDay(0, from_end=True, nearest_weekday=False)
_ALL_YEARS = range(FIRST_YEAR, LAST_YEAR + 1)


class CronPattern:
    def __init__(self, fields: CronFields) -> None:
        self.fields = fields
        # Searches are rounded to this unit, so that those with the same answer share a cache entry.
        self._grain = MINUTE if fields.seconds == (0,) else SECOND

    def first(self, earliest: int) -> int | None:
        return _nearest(self, earliest + -earliest % self._grain, True)

    def last(self, latest: int) -> int | None:
        return _nearest(self, latest - latest % self._grain, False)

    def times_on(self, day: int) -> Sequence[int]:
        if not self.matches_day(day):
            return ()
        return times_of_day(self.fields.hours, self.fields.minutes, self.fields.seconds)

    def matches_day(self, day: int) -> bool:
        found = self.first(day * DAY)
        return found is not None and found // DAY == day

    @cached_property
    def work(self) -> int:
        """How many searches croniter makes for one of ours."""
        own_days = any(day != _LAST_DAY for day in self.fields.special_days)
        return max(1, len(self.matchers)) * (2 if self.fields.either_day or own_days else 1)

    @cached_property
    def matchers(self) -> list["_Matcher"]:
        """Usually one matcher, but more if croniter can't take the day terms in one list."""
        fields = self.fields
        days: list[str | MonthDay] = [*fields.special_days]
        weekdays = [f"L{day}" if n == LAST else f"{day}#{n}" for day, n in fields.nth_weekdays]
        if fields.either_day and (len(fields.days) == 31 or len(fields.weekdays) == 7):
            return [_Matcher(fields, "*", "*")]
        if fields.days:
            days.append(_numbers(fields.days, 31))
        if fields.weekdays:
            weekdays.append(_numbers(fields.weekdays, 7))
        matchers = [_Matcher(fields, day, weekday) for day in days for weekday in weekdays]
        if len(matchers) == 1:
            return matchers
        return [matcher for matcher in matchers if matcher.nearest(0, True) is not None]


@lru_cache(maxsize=4096)
def cron_pattern(fields: CronFields) -> CronPattern:
    """Equal expressions share one pattern, and with it their cached searches."""
    return CronPattern(fields)


@lru_cache(maxsize=8192)
def _nearest(pattern: CronPattern, wall: int, forward: bool) -> int | None:
    best = None
    for matcher in pattern.matchers:
        found = matcher.nearest(wall, forward)
        if found is not None and (best is None or (found < best) == forward):
            best = found
    return best


@lru_cache(maxsize=64)
def times_of_day(
    hours: Sequence[int], minutes: Sequence[int], seconds: Sequence[int]
) -> Sequence[int]:
    """Every combination, in order, as microseconds from midnight."""
    in_hour = [minute * MINUTE + second * SECOND for minute in minutes for second in seconds]
    return array("q", [hour * HOUR + rest for hour in hours for rest in in_hour])


class _Matcher:
    def __init__(self, fields: CronFields, day: str | MonthDay, weekday: str) -> None:
        from croniter import CroniterBadDateError, croniter

        self._years: Sequence[int] = fields.years or _ALL_YEARS
        self._any_year = fields.years is None
        self._own_day = None
        if day == _LAST_DAY:
            day = "L"
        elif isinstance(day, MonthDay):
            self._own_day, day = day, "*"
        parts = [_numbers(fields.minutes, 60), _numbers(fields.hours, 24), day]
        parts += [_numbers(fields.months, 12), weekday]
        if fields.seconds != (0,):
            parts.append(_numbers(fields.seconds, 60))
        # A start given as a number makes croniter work with no zone.
        self._croniter = croniter(
            " ".join(parts),
            0.0,
            day_or=fields.either_day,
            max_years_between_matches=_RECURS_WITHIN_YEARS,
        )
        self._no_match = CroniterBadDateError
        self._lock = Lock()  # croniter keeps its position between calls.

    def nearest(self, wall: int, forward: bool) -> int | None:
        """The closest match in one direction, `wall` included."""
        origin = wall = max(wall, 0) if forward else min(wall, END_OF_TIME - SECOND)
        while not self._any_year or abs(wall - origin) <= _RECURS_WITHIN_YEARS * YEAR:
            found = self._ask_croniter(wall, forward)
            if found is None or not 0 <= found < END_OF_TIME:
                return None
            if self._any_year and self._own_day is None:
                return found
            matched = from_day(found // DAY)
            wanted = self._next_possible(matched, forward)
            if wanted is None:
                return None
            if wanted == matched:
                return found
            wall = to_day(wanted) * DAY + (0 if forward else DAY - SECOND)
        return None

    def _ask_croniter(self, wall: int, forward: bool) -> int | None:
        seconds = float(wall // SECOND)
        try:
            with self._lock:
                if forward:
                    return int(self._croniter.get_next(float, seconds - 1)) * SECOND
                return int(self._croniter.get_prev(float, seconds + 1)) * SECOND
        except self._no_match:
            return None

    def _next_possible(self, day: date, forward: bool) -> date | None:
        """Return `day` if the years and special day allow it, or the nearest date they might."""
        if day.year not in self._years:
            if forward:
                later = self._years[bisect_left(self._years, day.year) :]
                return date(later[0], 1, 1) if later else None
            earlier = self._years[: bisect_right(self._years, day.year)]
            return date(earlier[-1], 12, 31) if earlier else None
        if self._own_day is None:
            return day
        own = _day_in_month(self._own_day, day.year, day.month)
        if own is not None and (own >= day.day if forward else own <= day.day):
            return day.replace(day=own)
        to_next_month = monthrange(day.year, day.month)[1] - day.day + 1
        return from_day(to_day(day) + (to_next_month if forward else -day.day))


def _day_in_month(rule: MonthDay, year: int, month: int) -> int | None:
    first_weekday, length = monthrange(year, month)
    day = length - rule.number if rule.from_end else rule.number
    if not 1 <= day <= length:
        return None
    weekday = (first_weekday + day - 1) % 7
    # The nearest weekday never leaves the month.
    if rule.nearest_weekday and weekday == SATURDAY:
        return day - 1 if day > 1 else day + 2
    if rule.nearest_weekday and weekday == SUNDAY:
        return day + 1 if day < length else day - 2
    return day


def _numbers(values: Sequence[int], size: int) -> str:
    return "*" if len(values) == size else ",".join(map(str, values))
