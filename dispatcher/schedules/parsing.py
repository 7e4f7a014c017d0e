"""Instants, dates, times of day and weekdays, as people type them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from zoneinfo import ZoneInfo

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.times import SECOND, from_micros, to_micros
from dispatcher.schedules.zones import (
    DAY,
    END_OF_TIME,
    FIRST_YEAR,
    HOUR,
    LAST_YEAR,
    MINUTE,
    from_wall,
    instant_of,
    offsets_for,
    to_day,
    to_wall,
)

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
MOST_ITEMS = 20_000

_ISO = re.compile(
    r"(?P<date>[0-9]{4}-?[0-9]{2}-?[0-9]{2})"
    r"(?:[T ](?P<time>[0-9]{2}:?[0-9]{2}[0-9:.]*) ?(?P<offset>Z|UTC|[+-][0-9:]{2,8})?)?"
)
_DAY_OR_MONTH_FIRST = re.compile(r"\s*[0-9]{1,2}[/.-][0-9]{1,2}[/.-][0-9]{2,4}\b")
_WEEKDAY_NUMBERS = {
    spelling.casefold(): number
    for number, name in enumerate(WEEKDAYS)
    for spelling in (name, name[:3])
}


def parse_instant(value: object, field: str, zone: tzinfo | None) -> datetime:
    """Read a datetime, a date or ISO text as a UTC instant.

    A date-time with no offset is read in `zone`, and refused without one. A bare date is the
    start of that day in `zone`, or in UTC.
    """
    moment = parse_moment(value, field)
    # A day's margin lets the first and last dates be written in any zone.
    in_range = FIRST_YEAR - 1 <= moment.year <= LAST_YEAR + 1
    if not in_range or not -DAY < (instant := _instant(moment, field, zone)) < END_OF_TIME + DAY:
        raise InvalidInput(
            f"{field} {moment.isoformat()} is out of range; "
            f"use the years {FIRST_YEAR} to {LAST_YEAR}"
        )
    return from_micros(instant)


def parse_optional_instant(
    value: object, field: str, zone: tzinfo | None = None
) -> datetime | None:
    return None if value is None else parse_instant(value, field, zone)


def _instant(moment: date, field: str, zone: tzinfo | None) -> int:
    if not isinstance(moment, datetime):
        return instant_of(zone or UTC, to_day(moment) * DAY)
    if isinstance(moment.tzinfo, ZoneInfo):
        before, after = offsets_for(moment.tzinfo, to_wall(moment))
        if before < after:
            return instant_of(moment.tzinfo, to_wall(moment))
    if moment.utcoffset() is not None:
        return to_micros(moment)
    if zone is None:
        raise InvalidInput(
            f"{field} {moment.isoformat()} has no offset; "
            "add one, such as Z or +01:00, or set timezone"
        )
    return instant_of(zone, to_wall(moment))


def parse_moment(value: object, field: str) -> date:
    """Read a date or a datetime, with or without an offset, as it was written."""
    if isinstance(value, date):
        return value
    if isinstance(value, str):
        if match := _ISO.fullmatch(" ".join(value.upper().split())):
            try:
                if not match["time"]:
                    return date.fromisoformat(match["date"])
                offset = (match["offset"] or "").replace("UTC", "Z")
                return datetime.fromisoformat(f"{match['date']}T{match['time']}{offset}")
            except ValueError as error:
                raise InvalidInput(
                    f"{field} {short_repr(value)} does not exist; write year-month-day, such as "
                    "2027-01-31 or 2027-01-31T09:00:00Z"
                ) from error
        if _DAY_OR_MONTH_FIRST.match(value):
            raise InvalidInput(
                f"{field} {short_repr(value)} is ambiguous, since countries order day and month "
                "differently; write year-month-day, such as 2027-01-31"
            )
    raise InvalidInput(
        f"{field} {short_repr(value)} is not a date; write it as 2027-01-31 or 2027-01-31T09:00:00Z"
    )


def instant_text(instant: datetime | int) -> str:
    """Write an instant in its stored form, which is RFC 3339 in UTC."""
    micros = instant if isinstance(instant, int) else to_micros(instant)
    return f"{from_wall(micros).isoformat()}Z"


def parse_daily_range(value: object, field: str) -> tuple[int, int]:
    """Read two times of day, as microseconds from midnight."""
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InvalidInput(
            f'{field} is {short_repr(value)}; give two times, such as ["09:00", "17:00"]'
        )
    return _time_of_day(value[0], field), _time_of_day(value[1], field)


def _time_of_day(value: object, field: str) -> int:
    read = value
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,2}(:[0-9]{2}){1,2}", value.strip()):
        with suppress(ValueError):
            read = time(*map(int, value.split(":")))  # type: ignore[arg-type]
    if not isinstance(read, time) or read.tzinfo or read.microsecond:
        raise InvalidInput(
            f"{field} has {short_repr(value)}, which is not a time of day; "
            'use "00:00" to "23:59:59", with no offset'
        )
    return read.hour * HOUR + read.minute * MINUTE + read.second * SECOND


def time_text(time_of_day: int) -> str:
    """Write "09:00", or "09:00:30" when there are seconds."""
    return from_wall(time_of_day).time().isoformat("seconds" if time_of_day % MINUTE else "minutes")


def parse_list(value: object, field: str) -> list[object]:
    """Read a list. One value, or text with commas, stands for a list too."""
    if isinstance(value, str):
        value = value.split(",")
    items = list(value) if isinstance(value, list | tuple | set | frozenset | range) else [value]
    if len(items) > MOST_ITEMS:
        raise InvalidInput(f"{field} has {len(items):,} items; the limit is {MOST_ITEMS:,}")
    return items


def parse_weekdays(value: object, field: str = "weekdays") -> frozenset[int]:
    """Read names such as "sat" and ranges such as "mon-fri". Monday is 0."""
    days: set[int] = set()
    for item in parse_list(value, field):
        ends = [_weekday(end, field) for end in str(item).split("-", 1)]
        days.update((ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1))
    if not days:
        raise InvalidInput(f'{field} is empty; name at least one day, such as ["sat", "sun"]')
    return frozenset(days)


def _weekday(name: str, field: str) -> int:
    number = _WEEKDAY_NUMBERS.get(name.strip().casefold())
    if number is None:
        raise InvalidInput(
            f"{field} has {short_repr(name)}, which is not the name of a day; "
            f"use mon, tue, wed, thu, fri, sat or sun{did_you_mean(name, _WEEKDAY_NUMBERS)}"
        )
    return number


def weekday_fields(days: Iterable[int]) -> list[str]:
    return [WEEKDAYS[day][:3].lower() for day in sorted(days)]


def parse_choice(value: object, field: str, choices: Sequence[str]) -> str:
    """Read one of a few words, in any letter case."""
    word = str(value).strip().casefold()
    if word not in choices:
        raise InvalidInput(
            f"{field} {short_repr(value)} is unknown; "
            f"use {listed(choices, 'or')}{did_you_mean(word, choices)}"
        )
    return word


def given_fields(
    fields: Mapping[str, object], allowed: Collection[str], subject: str
) -> dict[str, object]:
    """Return the fields that have a value, refusing names that are unknown or given twice."""
    given: dict[str, object] = {}
    for written, value in fields.items():
        name = str(written).strip().casefold()
        if name not in allowed:
            hint = did_you_mean(name, allowed) or f"; use {listed(sorted(allowed), 'or')}"
            raise InvalidInput(f"{subject} has no field {short_repr(written)}{hint}")
        if name in given:
            raise InvalidInput(f"{subject} has the field {name} twice; remove one")
        if value is not None:
            given[name] = value
    return given


def only_kind(given: Collection[str], kinds: Collection[str], subject: str) -> str:
    """Return the one field among `kinds` that was given, refusing none or several."""
    found = [kind for kind in kinds if kind in given]
    if len(found) != 1:
        has = f"; this one has {listed(found)}" if found else ""
        raise InvalidInput(f"{subject} needs exactly one of {listed(kinds, 'or')}{has}")
    return found[0]


def listed(items: Iterable[object], word: str = "and") -> str:
    """Write "a, b and c"."""
    *most, last = map(str, items)
    return f"{', '.join(most)} {word} {last}" if most else last
