"""Reads a date, or a date and a time, as people type it and as Dispatcher prints it.

Nothing is guessed. General parsers, such as dateutil's, take "09:00-10:00" for a time with an
offset, and "GMT+2" for two hours behind UTC.
"""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.zone_names import (
    WESTMOST,
    abbreviated,
    as_abbreviated,
    find_zone,
    read_offset,
)

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)

_LONGEST = 200
_WEEKDAY = rf"(?:(?P<weekday>{'|'.join(f'{name}|{name[:3]}' for name in WEEKDAYS)})\.?,? )?"
_MONTH = rf"(?P<month>{'|'.join(f'{name}|{name[:3]}' for name in MONTHS)}|Sept)\b\.?"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:(?:,? |-)(?P<year>[0-9]{4}))?"
_REST = r"(?:(?P<joint>T|,? (?:at )?)(?P<rest>.+))?"
_IN_NUMBERS = (
    rf"{_WEEKDAY}(?P<year>[0-9]{{4}})[-/.](?P<month>[0-9]{{1,2}})[-/.](?P<day>[0-9]{{1,2}}){_REST}",
    rf"(?P<year>[0-9]{{4}})(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}}){_REST}",
)
_IN_WORDS = (
    rf"{_WEEKDAY}{_DAY}[ -]{_MONTH}{_YEAR}{_REST}",
    # The `date` command and Java put the year last.
    rf"{_WEEKDAY}{_MONTH} {_DAY} (?P<rest>[0-9]+:.+) (?P<year>[0-9]{{4}})",
    rf"{_WEEKDAY}{_MONTH} {_DAY}{_YEAR}{_REST}",
)
_CLOCK = (
    r"(?:(?P<hour>[0-9]{1,2})(?=:| ?[ap]\.?m\b)|(?P<packed>[0-9]{2})(?=[0-9]{2}))"
    r"(?::?(?P<minute>[0-9]{2})(?::?(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?"
)
_TO_ANOTHER_TIME = r"(?: ?(?:- |[\u2013\u2014/]|\.\.|to |until )|-[0-9:]+ ?[ap]\.?m) ?[0-9]*"
# These are Java's "+01:00[Europe/Berlin]", and a remark such as "(2h ago)".
_REMARK = r"(?<![^0-9Z])\[[^]]+\]$| \([^()]+\)$"
_PLACE_IN_REMARK = r"(?<=[\[!])[^]=!]+(?=\])|(?<=\()[A-Za-z]+/[-\w/+]+(?=\))"
# This is an abbreviation or an offset, and then its place: "CET Europe/Berlin".
_THEN_PLACE = r"( [-+:\w]+) ([A-Za-z]+/[-\w/+]+|(?<=UTC )UTC)"
_THEN_OFFSET = r" (?:[A-Za-z]{3,5}|[-+][0-9]+)( (?:UTC|GMT)?[-+\u2212][0-9:]+)"
_DAY_OR_MONTH_FIRST = r"[0-9]{1,2}[/.-][0-9]{1,2}[/.-][0-9]{2,4}\b"


def parse_moment(
    value: object, field: str, zone: tzinfo | None = None, this_year: int | None = None
) -> date:
    """Read a date or a datetime, with or without an offset, as it was written.

    `zone` only says what an abbreviation such as CST means.
    """
    if isinstance(value, date):
        # TOML reads 09:00:00-17:00 as a time with an offset.
        if isinstance(value, datetime) and (value.utcoffset() or WESTMOST) < WESTMOST:
            raise _range(value.isoformat(), field)
        return value
    text = " ".join(value.split()) if isinstance(value, str) else ""
    if parts := _parts(text, _IN_NUMBERS + _IN_WORDS):
        day = _day(parts, value, field, this_year)
        is_iso = (parts.get("joint") or "").upper() == "T"
        if moment := time_on(day, parts["rest"] or "", value, field, zone, is_iso):
            return moment
        if re.fullmatch(_CLOCK + ".*", parts["rest"], re.IGNORECASE):
            raise InvalidInput(
                f"{field} {short_repr(value)} has a time of day that does not exist; write 00:00 "
                "to 23:59, or 1 to 12 with am or pm, and for 24:00 the next day's 00:00"
            )
    if re.match(_DAY_OR_MONTH_FIRST, text):
        raise InvalidInput(
            f"{field} {short_repr(value)} is ambiguous, since countries order day and month "
            "differently; write year-month-day, such as 2027-01-31"
        )
    raise InvalidInput(
        f"{field} {short_repr(value)} is not a date; write it as 2027-01-31 or 2027-01-31T09:00:00Z"
    )


def names_a_day(text: str) -> bool:
    """Whether the text is a date, perhaps with no year, and perhaps with more after it."""
    return _parts(text, _IN_NUMBERS + _IN_WORDS) is not None


def read_clock(text: str) -> time | None:
    """Read a time of day with no zone, such as "9:00", "17:30:15" or "5pm"."""
    match = re.fullmatch(_CLOCK, " ".join(text.split()), re.IGNORECASE)
    return _clock(match) if match else None


def time_on(
    day: date, text: str, value: object, field: str, zone: tzinfo | None, is_iso: bool = False
) -> date | None:
    """Add a time of day, and the zone that follows it, to a day. Return None if it is no time."""
    if not text:
        return day
    match = re.fullmatch(f"{_CLOCK}(?P<zone>.*)", text, re.IGNORECASE)
    if not match or len(text) > _LONGEST or (clock := _clock(match)) is None:
        return None
    # The second of two names for a zone is the more exact.
    written = re.sub(f"^{_THEN_PLACE}$", r"\1 (\2)", match["zone"])
    written = re.sub(f"^{_THEN_OFFSET}$", r"\1", written)
    wall, suffix = datetime.combine(day, clock), re.sub(_REMARK, "", written)
    if _is_range(clock, suffix, match["second"] is not None, is_iso):
        raise _range(value, field)
    place = re.search(_PLACE_IN_REMARK, written.removeprefix(suffix))
    its_zone = find_zone(place[0]) if place else None
    if not (name := suffix.strip() or (place[0] if place else "")):
        return wall
    is_abbreviation = re.fullmatch("(?!UTC|GMT)[A-Z]{3,5}", name.upper())
    zone = its_zone or zone
    if is_abbreviation and (meant := _with_abbreviation(wall, name.upper(), value, field, zone)):
        return meant
    if (named := find_zone(name) or find_zone(written.strip())) is None:
        raise InvalidInput(
            f"{field} {short_repr(value)} ends in {short_repr(name)}, which is no time zone; "
            "write an offset such as Z or +01:00, or a name such as Europe/Berlin"
        )
    moment = wall.replace(tzinfo=named)
    # In RFC 9557, Z gives the instant without claiming that it is the zone's offset.
    if its_zone and name.upper() != "Z":
        offsets = [wall.replace(tzinfo=its_zone, fold=fold).utcoffset() for fold in (0, 1)]
        if moment.utcoffset() not in offsets:
            raise InvalidInput(
                f"{field} {short_repr(value, _LONGEST)} contradicts itself, as {its_zone} is on "
                f"{timezone(offsets[0] or timedelta(0))} then; remove the offset or the zone"
            )
    return moment


def _parts(text: str, forms: tuple[str, ...]) -> dict[str, str] | None:
    matches = (re.fullmatch(form, text, re.IGNORECASE) for form in forms if len(text) <= _LONGEST)
    return next((match.groupdict() for match in matches if match), None)


def _day(parts: dict[str, str], value: object, field: str, this_year: int | None) -> date:
    if not (year := parts["year"] or this_year):
        raise InvalidInput(f"{field} {short_repr(value)} has no year; add one")
    month = parts["month"]
    try:
        names = [name[:3] for name in MONTHS]
        number = int(month) if month.isdecimal() else names.index(month[:3].title()) + 1
        day = date(int(year), number, int(parts["day"]))
    except ValueError:
        raise _does_not_exist(value, field) from None
    weekday = WEEKDAYS[day.weekday()]
    if not weekday.startswith((parts.get("weekday") or "").title()):
        raise InvalidInput(
            f"{field} {short_repr(value)} has the wrong weekday, as {day} is a {weekday}; "
            "correct one of them"
        )
    return day


def _clock(match: re.Match[str]) -> time | None:
    hour = int(match["hour"] or match["packed"])
    if match["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    elif not match["minute"]:
        return None
    micros = int(f"{match['fraction'] or '':0<6}"[:6])
    with suppress(ValueError):
        return time(hour, int(match["minute"] or 0), int(match["second"] or 0), micros)
    return None


def _is_range(clock: time, suffix: str, has_seconds: bool, is_iso: bool) -> bool:
    """Whether what follows a time could be the end of a range, rather than an offset."""
    if re.match(f"{_TO_ANOTHER_TIME}| ?-[0-9]+:[0-9]+(:| ?[a-z+-])", suffix, re.IGNORECASE):
        return True
    if not suffix.lstrip().startswith("-") or (offset := read_offset(suffix.strip())) is None:
        return False
    if offset < WESTMOST:
        return True
    if has_seconds or suffix.startswith(" "):
        return False
    length = -offset - timedelta(hours=clock.hour, minutes=clock.minute)
    # With ISO's T, 22:00-06:00 is far more often a time in Chicago than a night shift.
    return timedelta(0) < (length if is_iso else length % timedelta(days=1)) <= timedelta(hours=12)


def _with_abbreviation(
    wall: datetime, abbreviation: str, value: object, field: str, zone: tzinfo | None
) -> datetime | None:
    if zone and (own := as_abbreviated(wall, abbreviation, zone)):
        return wall.replace(tzinfo=timezone(own.utcoffset() or timedelta(0)))
    places = abbreviated(abbreviation, wall)
    zones = {timezone(offset): place for offset, place in places.items() if offset is not None}
    meanings = " or ".join(f"{fixed} in {place}" for fixed, place in zones.items())
    if None in places:
        raise InvalidInput(
            f"{field} {short_repr(value)} is ambiguous, as {places[None]} is not on {abbreviation} "
            f"that day{meanings and f', when it stands for {meanings}'}; "
            "write the place or an offset instead"
        )
    if len(zones) > 1:
        raise InvalidInput(
            f"{field} {short_repr(value)} is ambiguous, as {abbreviation} stands for {meanings}; "
            "write the place or an offset instead"
        )
    return wall.replace(tzinfo=next(iter(zones))) if zones else None


def _range(value: object, field: str) -> InvalidInput:
    return InvalidInput(
        f"{field} {short_repr(value)} looks like a range of times; give one time, and write an "
        "offset after its seconds, as in 2027-01-31T09:00:00-10:00"
    )


def _does_not_exist(value: object, field: str) -> InvalidInput:
    return InvalidInput(
        f"{field} {short_repr(value)} does not exist; write year-month-day, such as "
        "2027-01-31 or 2027-01-31T09:00:00Z"
    )
