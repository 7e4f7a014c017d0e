"""Intervals of days, weeks, months or years, which keep the local time of day."""

from calendar import monthrange
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.times import duration_terms, from_micros
from dispatcher.common.zones import DAY, END_OF_TIME, from_day, to_day
from dispatcher.schedules.daylight_saving import Series, WallSeries
from dispatcher.schedules.parsing import time_text
from dispatcher.schedules.schedule import Moment, Schedule, Zone
from dispatcher.schedules.wording import quantity

# The length of each unit, as days and months.
_UNITS = {"day": (1, 0), "week": (7, 0), "month": (0, 1), "year": (0, 12)}
_SHORT_UNITS = {"d": "day", "w": "week", "wk": "week", "mo": "month", "y": "year", "yr": "year"}


class CalendarInterval(Schedule):
    """Fires at `start`, and at the same local time each interval after it.

    In a month too short for the day of `start`, it fires on the last day. Later months are not
    affected.
    """

    kind = "calendar_interval"
    _has_origin = True
    _keeps_local_time = True

    def __init__(
        self,
        interval: str,
        *,
        timezone: Zone | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        count: int | None = None,
    ) -> None:
        super().__init__(timezone, start, end, count)
        self._days, self._months = _parse(interval)
        self.interval = _text(self._days, self._months)
        self._finish(self._starting(self._origin, self._earliest), calendar_interval=self.interval)

    def _starting(self, origin: int, start: int) -> "_FromStart":
        return _FromStart(_Steps(origin, self._days, self._months), self.zone, start)

    def _series_from(self, now: int) -> Series:
        return self._starting(self._wall_at(now), now)

    def _anchored(self, now: int, first: int) -> Self:
        origin, wall = self._wall_at(now), self._wall_at(first)
        same_date = not self._months or from_day(origin // DAY).day == from_day(wall // DAY).day
        if same_date and origin % DAY == wall % DAY:
            return super()._anchored(now, first)
        # A short month or a clock change has shifted the first fire, so later ones can't count
        # from it. They count from `now`, which uses up one of `count` without firing.
        return self._replace(start=from_micros(now), count=self.count and self.count + 1)

    def _describe(self) -> str:
        text = f"Every {self.interval.removeprefix('1 ')}"
        return f"{text} at {time_text(self._origin % DAY)}" if self.start else text

    def _notes(self) -> list[str]:
        day = from_day(self._origin // DAY).day
        if not (self.start and self._months and day > 28):
            return []
        return [f"A month with no day {day} fires on its last day."]


def _parse(interval: object) -> tuple[int, int]:
    amount, written = terms[0] if len(terms := duration_terms(interval)) == 1 else ("", "")
    word = written.lower().removesuffix("s")
    unit = _UNITS.get(_SHORT_UNITS.get(word, word))
    if not amount.isdecimal() or not unit:
        hint = did_you_mean(word, _UNITS) or "; for hours, minutes and seconds use every"
        raise InvalidInput(
            f"calendar_interval {short_repr(interval)} is not a whole number of days, weeks, "
            f'months or years, such as "1 month"{hint}'
        )
    days, months = (int(amount) * size for size in unit)
    if not (0 < days <= 36_525 or 0 < months <= 1200):
        raise InvalidInput(
            f"calendar_interval {short_repr(interval)} is out of range; use 1 day to 100 years"
        )
    return days, months


def _text(days: int, months: int) -> str:
    if months:
        return quantity(months, "month") if months % 12 else quantity(months // 12, "year")
    return quantity(days, "day") if days % 7 else quantity(days // 7, "week")


@dataclass(frozen=True, slots=True)
class _Steps:
    origin: int
    days: int
    months: int

    def first(self, earliest: int) -> int | None:
        wall = self._step(self._steps_by(earliest - 1) + 1)
        return wall if wall < END_OF_TIME else None

    def last(self, latest: int) -> int | None:
        steps = self._steps_by(min(latest, END_OF_TIME - 1))
        return self._step(steps) if steps >= 0 else None

    def times_on(self, day: int) -> Sequence[int]:
        wall = day * DAY + self.origin % DAY
        return (self.origin % DAY,) if self.last(wall) == wall else ()

    def _step(self, number: int) -> int:
        if self.days:
            return self.origin + number * self.days * DAY
        origin = from_day(self.origin // DAY)
        year, month = divmod(origin.year * 12 + origin.month - 1 + number * self.months, 12)
        day = min(origin.day, monthrange(year, month + 1)[1])
        return to_day(date(year, month + 1, day)) * DAY + self.origin % DAY

    def _steps_by(self, wall: int) -> int:
        """The number of the last step at or before `wall`: -1 before the origin."""
        if wall < self.origin:
            return -1
        if self.days:
            return (wall - self.origin) // (self.days * DAY)
        origin, reached = from_day(self.origin // DAY), from_day(wall // DAY)
        number = ((reached.year - origin.year) * 12 + reached.month - origin.month) // self.months
        return number - (self._step(number) > wall)


@dataclass(frozen=True)
class _FromStart(WallSeries):
    """The first fire is `start` itself, even in the second copy of a repeated hour."""

    start: int

    def first(self, earliest: int) -> int | None:
        return self.start if earliest <= self.start else super().first(earliest)

    def last(self, latest: int) -> int | None:
        found = super().last(latest)
        return None if found is None or latest < self.start else max(found, self.start)
