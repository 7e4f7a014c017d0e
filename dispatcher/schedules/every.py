"""Schedules with a fixed interval of elapsed time, either unbroken or within a daily window."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import time, timedelta, tzinfo

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import Duration, format_duration, parse_duration, to_micros
from dispatcher.common.zones import DAY, END_OF_TIME, HOUR, instant_of, wall_reached, weekday_of
from dispatcher.schedules.daylight_saving import Series
from dispatcher.schedules.parsing import (
    WEEKDAYS,
    listed,
    parse_daily_range,
    parse_weekdays,
    time_text,
    weekday_fields,
)
from dispatcher.schedules.schedule import Moment, Schedule, Zone
from dispatcher.schedules.wording import quantity

_MILLISECOND = timedelta(milliseconds=1)
_EVERY_DAY = frozenset(range(7))
_WHOLE_DAY = (0, DAY - 1)
_UNIT_NAMES = {"d": "day", "h": "hour", "m": "minute", "s": "second", "ms": "millisecond"}


class Every(Schedule):
    """Fires at `start` and each `interval` of elapsed time after it.

    With `window` or `weekdays`, the count starts again each day when the window opens.
    """

    kind = "every"

    def __init__(
        self,
        interval: Duration,
        *,
        window: Sequence[str | time] | None = None,
        weekdays: Iterable[str] | None = None,
        timezone: Zone | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        count: int | None = None,
    ) -> None:
        super().__init__(timezone, start, end, count)
        self.interval = parse_duration(interval, "every")
        if not self.interval or self.interval % _MILLISECOND:
            raise InvalidInput(
                f"every {short_repr(interval)} is too fine; use a whole number of milliseconds, "
                'from "1ms" up'
            )
        self._window = None if window is None else parse_daily_range(window, "window")
        self._weekdays = None if weekdays is None else parse_weekdays(weekdays)
        if self._window and self._weekdays == _EVERY_DAY:
            self._weekdays = None
        self._has_origin = window is None and weekdays is None
        step = to_micros(self.interval)
        series: Series = _Grid(self._earliest, step)
        if not self._has_origin:
            if step > DAY:
                raise InvalidInput(
                    f"every {short_repr(interval)} is longer than a day, but window and weekdays "
                    'start afresh each day; use at most "1d", or an rrule'
                )
            opens, closes = self._window or _WHOLE_DAY
            series = _Windows(self.zone, step, opens, closes, self._weekdays or _EVERY_DAY)
        self._finish(
            series,
            every=format_duration(self.interval),
            window=self._window and tuple(map(time_text, self._window)),
            weekdays=self._weekdays and tuple(weekday_fields(self._weekdays)),
        )

    def _series_from(self, now: int) -> Series:
        return _Grid(now, to_micros(self.interval)) if self._has_origin else self.series

    def _describe(self) -> str:
        terms = []
        for term in format_duration(self.interval).split():
            amount = term.rstrip("dhms")
            terms.append(quantity(int(amount), _UNIT_NAMES[term[len(amount) :]]))
        text = f"Every {terms[0].removeprefix('1 ') if len(terms) == 1 else ' '.join(terms)}"
        if self._window:
            opens, closes = self._window
            text += f" from {time_text(opens)} to {time_text(closes)}"
            text += " the next day" * (closes < opens)
        elif self._weekdays:
            text += " from 00:00"
        if self._weekdays:
            text += f", on {listed(WEEKDAYS[day] for day in sorted(self._weekdays))}"
        return text


@dataclass(frozen=True, slots=True)
class _Grid:
    origin: int
    step: int

    def first(self, earliest: int) -> int | None:
        found = earliest + (self.origin - earliest) % self.step
        return found if found < END_OF_TIME else None

    def last(self, latest: int) -> int | None:
        latest = min(latest, END_OF_TIME - 1)
        return latest - (latest - self.origin) % self.step

    def batches(self, earliest: int) -> Iterator[tuple[int, Sequence[int]]]:
        if (first := self.first(earliest)) is not None:
            yield 0, range(first, END_OF_TIME, self.step)

    def note_on(self, change: int, before: int, after: int) -> str | None:
        if self.step < HOUR or (after - before) % self.step == 0:
            return None
        return (
            "every counts elapsed time, so the local time of its fires shifts; "
            "cron and calendar_interval keep the local time"
        )


@dataclass(frozen=True, slots=True)
class _Windows:
    zone: tzinfo
    step: int
    opens: int
    closes: int
    weekdays: frozenset[int]

    def first(self, earliest: int) -> int | None:
        return next((grid[0] for _, grid in self.batches(earliest)), None)

    def last(self, latest: int) -> int | None:
        day = min(self._day_opened_by(latest), END_OF_TIME // DAY - 1)
        while not (grid := self._grid(day)):
            day -= 1
        return min(grid[-1], latest - (latest - grid.start) % self.step)

    def batches(self, earliest: int) -> Iterator[tuple[int, Sequence[int]]]:
        for day in range(self._day_opened_by(earliest), END_OF_TIME // DAY):
            grid = self._grid(day)
            if grid and grid[-1] >= earliest:
                yield 0, grid[max(0, -((grid.start - earliest) // self.step)) :]

    def note_on(self, change: int, before: int, after: int) -> str | None:
        grid = self._grid(self._day_opened_by(change))
        if not grid or grid.stop <= change:
            return None
        return "that day's window counts elapsed time from its opening"

    def _day_opened_by(self, instant: int) -> int:
        return (wall_reached(self.zone, instant) - self.opens) // DAY

    def _grid(self, day: int) -> range:
        if weekday_of(day) not in self.weekdays:
            return range(0)
        opens = day * DAY + self.opens
        closes = instant_of(self.zone, opens + (self.closes - self.opens) % DAY)
        # When clocks go forward, a window can close just as the next day's opens. That instant
        # belongs to the next day.
        stop = min(closes + 1, instant_of(self.zone, opens + DAY))
        start = instant_of(self.zone, opens)
        # An interval of one day fires only once, even on a day of 25 hours.
        return range(start, min(stop, start + 1) if self.step == DAY else stop, self.step)
