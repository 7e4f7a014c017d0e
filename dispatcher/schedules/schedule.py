"""The base class of schedules: their zone, bounds and equality.

Some schedules count from an *origin*: intervals, recurrence rules, and any with a `count`. Such a
schedule is *anchored* once it has a `start` to count from.
"""

import re
from abc import ABC, abstractmethod
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_end, parse_instant, parse_moment
from dispatcher.common.times import aware_instant, from_micros, to_micros
from dispatcher.common.zones import (
    DAY,
    END_OF_TIME,
    YEAR,
    changes,
    from_wall,
    local_text,
    offset_at,
    parse_optional_zone,
    to_day,
    to_wall,
    with_stored_zone,
)
from dispatcher.schedules.daylight_saving import Series, counted_end
from dispatcher.schedules.parsing import instant_text

Kind = Literal["cron", "every", "calendar_interval", "rrule", "at"]
Moment = datetime | date | str
Zone = str | tzinfo

MOST_COUNT = 10**12


class Schedule(ABC):
    """An immutable set of instants. It never reads the clock, and every answer is in UTC."""

    kind: ClassVar[Kind]
    #: Whether the instants are measured from `start`, rather than only bounded by it.
    _has_origin = False
    #: Whether `start` also gives the local time of day of later fires.
    _keeps_local_time: ClassVar[bool] = False

    zone: tzinfo
    start: datetime | None
    end: datetime | None
    count: int | None

    def __init__(
        self, timezone: Zone | None, start: Moment | None, end: Moment | None, count: int | None
    ) -> None:
        named_zone = parse_optional_zone(timezone)
        self.zone = named_zone or UTC
        # Only defining a trigger says when "now" is. Until then, it counts as no start.
        self.starts_now = is_now(start)
        start = None if self.starts_now else start
        self.start = None if start is None else parse_instant(start, "start", named_zone)
        self.end = None if end is None else parse_end(end, "end", named_zone)
        self.count = None if count is None else read_count(count)
        if self.start and self.end and self.end < self.start:
            raise InvalidInput(
                f"end {instant_text(self.end)} is before start {instant_text(self.start)}, "
                "so the schedule can never fire; move one of them"
            )
        self._earliest = to_micros(self.start) if self.start else -DAY
        self._latest = to_micros(self.end) if self.end else END_OF_TIME + DAY
        self._origin = self._wall_at(self._earliest)
        if start is not None and self._keeps_local_time:
            self._origin = self._origin_as_written(parse_moment(start, "start", named_zone))

    def _finish(self, series: Series, **own_fields: object) -> None:
        """Freeze the schedule. `own_fields` are the subclass's stored fields, with no lists."""
        fields = {**own_fields, "timezone": str(self.zone), "start": self._start_text()}
        fields |= {"end": self.end and instant_text(self.end), "count": self.count}
        self.series = series
        self._fields = tuple(item for item in fields.items() if item[1] is not None)
        self._hash = hash(self._fields)
        self.is_anchored = self.start is not None or not self._needs_origin()
        if self.count is not None and self.is_anchored:
            self._latest = self._end_of_count()
        self._frozen = True

    def next_after(self, instant: datetime) -> datetime | None:
        """The first instant strictly after `instant`, or None if there are no more.

        A schedule that needs an origin and has no `start` answers as if anchored at `instant`.
        """
        after = to_micros(aware_instant(instant, "instant"))
        found = self.first(after + 1) if self.is_anchored else self._first_if_anchored(after)
        return None if found is None else from_micros(found)

    def last_between(self, after: datetime, until: datetime) -> datetime | None:
        """The latest instant in (after, until], at a cost that doesn't depend on the span."""
        if not self.is_anchored:
            if self.next_after(after) is None:
                return None
            return self.anchored(after).last_between(after, until)
        low = to_micros(aware_instant(after, "after"))
        found = self.last(to_micros(aware_instant(until, "until")))
        return from_micros(found) if found is not None and found > low else None

    def anchored(self, now: datetime) -> Self:
        """This schedule with a `start`, if it needs one, such that it first fires after `now`."""
        if self.is_anchored:
            return self
        now = aware_instant(now, "now")
        if self.end is not None and self.end <= now:
            return self._replace(start=self.end)  # It ended before it was defined.
        first = self._first_if_anchored(to_micros(now))
        if first is None and self._has_origin:
            raise self.never_fires()
        return self._anchored(to_micros(now), to_micros(now) + 1 if first is None else first)

    def to_fields(self) -> dict[str, Any]:
        """The canonical definition, in the schedule file's vocabulary."""
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in self._fields
        }

    def describe(self) -> str:
        """Describe the schedule in one line of plain English."""
        parts = [f"{self._describe()} ({self.zone})"]
        if self.start:
            parts.append(f"from {local_text(self.zone, to_micros(self.start))}")
        if self.end:
            parts.append(f"until {local_text(self.zone, to_micros(self.end))}")
        if self.count:
            parts.append(self._count_text())
        return ", ".join(parts)

    def notes(self, after: datetime) -> list[str]:
        """Point out what may surprise in the definition, or at clock changes in the next year."""
        upcoming = self.next_after(after)
        if upcoming is None:
            return self._notes()
        schedule = self.anchored(after)
        early = max(to_micros(after), to_micros(upcoming) - DAY)
        notes = schedule._notes() + _notes_on_zone(self.zone)
        for change, before, later in changes(self.zone, early, early + YEAR):
            in_force = schedule._earliest <= change + DAY and change - DAY <= schedule._latest
            if in_force and (effect := schedule.series.note_on(change, before, later)):
                old, new = from_wall(change + before), from_wall(change + later)
                notes.append(
                    f"Daylight saving: on {old:%Y-%m-%d} clocks in {self.zone} go "
                    f"{'forward' if before < later else 'back'} from {old:%H:%M} to {new:%H:%M}, "
                    f"and {effect}."
                )
        return notes

    # The rest of the package uses the methods below, whose instants are in microseconds.

    def first(self, earliest: int) -> int | None:
        """The first instant at or after `earliest`."""
        if earliest > self._latest:
            return None
        found = self.series.first(max(earliest, self._earliest))
        return found if found is not None and found <= self._latest else None

    def last(self, latest: int) -> int | None:
        """The last instant at or before `latest`."""
        if latest < self._earliest:
            return None
        found = self.series.last(min(latest, self._latest))
        return found if found is not None and found >= self._earliest else None

    @property
    def bounds(self) -> tuple[int, int]:
        """The earliest and the latest that any instant can be."""
        return self._earliest, self._latest

    @property
    def work(self) -> int:
        """How many simple searches one search of this schedule costs."""
        return 1

    def never_fires(self) -> InvalidInput:
        """The error for a schedule that no date matches."""
        bounds = " between its start and end" if self.start or self.end else ""
        return InvalidInput(
            f"{self.kind} {short_repr(self._fields[0][1])} can never fire: "
            f"no date matches it{bounds}; "
            "check its days, months and years"
        )

    @abstractmethod
    def _describe(self) -> str: ...

    def _notes(self) -> list[str]:
        return []

    def _count_text(self) -> str:
        return "once" if self.count == 1 else f"{self.count} times in all"

    def _end_of_count(self) -> int:
        return _counted_end(self)

    def _needs_origin(self) -> bool:
        return self._has_origin or self.count is not None

    def _series_from(self, now: int) -> Series:
        """The series that this schedule would have if it were anchored at `now`."""
        return self.series

    def _first_if_anchored(self, now: int) -> int | None:
        if now >= self._latest:
            return None
        now = max(now, self._earliest)
        found = self._series_from(now).first(now + 1)
        return found if found is not None and found <= self._latest else None

    def _anchored(self, now: int, first: int) -> Self:
        return self._replace(start=from_micros(first))

    def _replace(self, **changed: object) -> Self:
        return _rebuild(type(self), self.to_fields() | changed)  # type: ignore[no-any-return]

    def _wall_at(self, instant: int) -> int:
        return instant + offset_at(self.zone, instant)

    def _origin_as_written(self, start: date) -> int:
        # If a clock change skips the start's 02:30, it fires at 03:00, but later days keep 02:30.
        if not isinstance(start, datetime):
            return to_day(start) * DAY
        return to_wall(start) if start.tzinfo in (None, self.zone) else self._origin

    def _start_text(self) -> str | None:
        if self.start is None:
            return "now" if self.starts_now else None
        if self._origin != self._wall_at(self._earliest):
            return from_wall(self._origin).isoformat()
        return instant_text(self.start)

    def __setattr__(self, name: str, value: object) -> None:
        if "_frozen" in self.__dict__:
            raise AttributeError(f"a schedule is immutable; make a new one to change {name}")
        self.__dict__[name] = value

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a schedule is immutable; make a new one to remove {name}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self._fields == other._fields

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.to_fields())

    def __repr__(self) -> str:
        (_, main), *options = self.to_fields().items()
        written = "".join(f", {name}={value!r}" for name, value in options)
        return f"{type(self).__name__}({main!r}{written})"


def _notes_on_zone(zone: tzinfo) -> list[str]:
    if not re.fullmatch("Etc/GMT[-+][1-9][0-9]?", str(zone)):
        return []
    meaning = timezone(timedelta(microseconds=offset_at(zone, 0)))
    return [f"{zone} is {meaning}: these IANA names have the opposite sign."]


def _rebuild(kind: Any, fields: dict[str, Any]) -> Any:
    options = with_stored_zone(fields)
    return kind(options.pop(kind.kind), **options)


@lru_cache(maxsize=4096)
def _counted_end(schedule: Schedule) -> int:
    return counted_end(schedule.series, *schedule.bounds, schedule.count or 1, schedule.work)


def is_now(start: object) -> bool:
    return isinstance(start, str) and start.strip().lower() == "now"


def read_count(value: object) -> int:
    number = value
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        number = int(value)
    if isinstance(number, bool) or not isinstance(number, int) or not 1 <= number <= MOST_COUNT:
        raise InvalidInput(
            f"count is {short_repr(value)}; give a whole number from 1 to {MOST_COUNT:,}"
        )
    return number
