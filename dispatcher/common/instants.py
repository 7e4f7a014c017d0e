"""The one reader of times, for Python, the schedule file, the command line, HTTP and the pages.

A time is either fixed, such as "2027-01-31 09:00", or relative to the present, such as "2h ago".
Fixed ones are spelled as `common.moments` reads them, and durations as `common.times` does.
"""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.moments import names_a_day, time_on
from dispatcher.common.moments import parse_moment as parse_moment
from dispatcher.common.times import aware_instant, from_micros, parse_duration, to_micros
from dispatcher.common.zones import (
    DAY,
    END_OF_TIME,
    FIRST_YEAR,
    LAST_YEAR,
    instant_of,
    offsets_for,
    parse_optional_zone,
    to_day,
    to_wall,
)

When = date | str

_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
# The letter in 20270131T0900 is not a unit.
_DURATION_START = re.compile(r"(?![0-9]{8}t)[0-9.]++ ?[a-z]|pt?[0-9]", re.IGNORECASE)
_CLOCK_START = re.compile(r"[0-9]{1,2}(:| ?[ap]\.?m\b)", re.IGNORECASE)
_DATE_START = re.compile(r"[0-9]+[-/]|[0-9]+\.[0-9]+\.|[0-9]{8}(t|$| [0-9])", re.IGNORECASE)


def parse_instant(value: object, field: str, zone: tzinfo | None) -> datetime:
    """Read a datetime, a date or ISO text as a UTC instant.

    Text with no offset is read in `zone`, and refused without one. A bare date is the start of that
    day in `zone`, or in UTC. A naive datetime object is always refused, as it is likely a mistake.
    """
    if isinstance(value, datetime) and value.utcoffset() is None:
        return aware_instant(value, field)
    moment = parse_moment(value, field, zone)
    # A day's margin lets the first and last dates be written in any zone.
    in_range = FIRST_YEAR - 1 <= moment.year <= LAST_YEAR + 1
    if not in_range or not -DAY < (instant := _instant(moment, field, zone)) < END_OF_TIME + DAY:
        raise InvalidInput(
            f"{field} {moment.isoformat()} is out of range; "
            f"use the years {FIRST_YEAR} to {LAST_YEAR}"
        )
    return from_micros(instant)


def parse_argument(value: object, field: str, zone: tzinfo | None = None) -> datetime:
    """Read a method's argument. Unlike `parse_instant`, this takes a datetime of any year."""
    is_datetime = isinstance(value, datetime)
    return aware_instant(value, field) if is_datetime else parse_instant(value, field, zone)


def parse_optional_instant(value: object, field: str, zone: tzinfo | None) -> datetime | None:
    """Read an argument that a person may have copied from a page, which omits the present year."""
    if isinstance(value, str):
        value = parse_moment(value, field, zone, datetime.now(zone or UTC).year).isoformat()
    return None if value is None else parse_argument(value, field, zone)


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


def parse_end(value: object, field: str, zone: tzinfo | None) -> datetime | None:
    """A bare date includes its whole day, and a far-off one such as 9999-12-31 means no end."""
    moment = parse_moment(value, field, zone)
    if moment.year > LAST_YEAR:
        return None
    last = to_micros(parse_instant(value, field, zone))
    if not isinstance(moment, datetime):
        last = instant_of(zone or UTC, (to_day(moment) + 1) * DAY) - 1
    return from_micros(last) if last < END_OF_TIME else None


def parse_period(
    since: object,
    until: object,
    zone: object,
    now: int,
    names: tuple[str, str] = ("since", "until"),
) -> tuple[datetime | None, datetime | None]:
    """Read the two ends of a period, fixed or relative. An open end is returned as None."""
    zone, (first, last) = parse_optional_zone(zone) or UTC, names
    start = parse_optional_instant(resolve_relative(since, first, zone, now), first, zone)
    if until is None or isinstance(until, datetime):
        return start, parse_optional_instant(until, last, zone)
    end = parse_end(resolve_relative(until, last, zone, now), last, zone)
    if start and end and end < start:
        raise InvalidInput(
            f"{last} {short_repr(until)} is before {first} {short_repr(since)}; swap the two"
        )
    return start, end


def resolve_relative(value: object, field: str, zone: tzinfo, now: int) -> object:
    """Turn a relative or fixed spelling into ISO text. Other values are returned as they are."""
    if not isinstance(value, str):
        return value
    text, present = " ".join(value.split()), from_micros(now)
    first, _, rest = text.partition(" ")
    local = present.astimezone(zone)
    if text.lower() in ("now", "just now"):
        return present
    if first.lower() == "in":
        return present + parse_duration(rest, field)
    if text.lower().endswith(" ago"):
        return present - parse_duration(text[: -len(" ago")], field)
    if _DATE_START.match(text) or names_a_day(text):
        return parse_moment(value, field, zone, local.year).isoformat()
    if first.lower().rstrip(",") in _DAYS:
        day = local.date() + timedelta(_DAYS[first.lower().rstrip(",")])
        if moment := time_on(day, rest, value, field, zone):
            return moment.isoformat()
    elif _CLOCK_START.match(text):
        # A time of day with no day means its latest occurrence. Its zone may be a day ahead.
        for day in (local.date() + timedelta(days) for days in (1, 0, -1, -2)):
            moment = time_on(day, text, value, field, zone)
            if moment and _instant(moment, field, zone) <= now:
                return moment.isoformat()
    elif _DURATION_START.match(text):
        return present - parse_duration(text, field)
    raise InvalidInput(
        f"{field} {short_repr(value)} is not a time; write 03:00, 'yesterday 03:00', '2h ago', "
        "2027-01-31 or 2027-01-31T03:00"
    )
