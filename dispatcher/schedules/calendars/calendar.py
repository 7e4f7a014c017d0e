"""Builds a calendar from its fields, which say what days or times it leaves out."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_moment
from dispatcher.common.times import to_micros
from dispatcher.common.zones import (
    BEGINNING,
    DAY,
    FIRST_YEAR,
    LAST_YEAR,
    from_day,
    parse_zone,
    with_stored_zone,
)
from dispatcher.schedules.calendars.events import Events, event_from_fields
from dispatcher.schedules.calendars.public_holidays import Holidays, parse_holidays
from dispatcher.schedules.calendars.rules import (
    Between,
    CronMatches,
    Dates,
    Exclusion,
    Span,
    WholeDays,
)
from dispatcher.schedules.cron.description import describe_cron
from dispatcher.schedules.cron.matcher import cron_pattern
from dispatcher.schedules.cron.parser import parse_cron
from dispatcher.schedules.parsing import (
    MONTHS,
    WEEKDAYS,
    given_fields,
    only_kind,
    parse_daily_range,
    parse_list,
    parse_weekdays,
    some,
    time_text,
    weekday_fields,
)
from dispatcher.schedules.wording import quantity, spans

# Each reader returns a rule, its canonical fields, and words for what it covers.
_Reading = tuple[Exclusion, dict[str, Any], str]


@dataclass(frozen=True, slots=True, repr=False)
class Calendar:
    """Days or times that a trigger leaves out. It is immutable, and compares by value."""

    _canonical: str
    #: None means the zone of whichever schedule uses the calendar.
    zone: tzinfo | None = field(compare=False)
    _invert: bool = field(compare=False)
    rule: Exclusion = field(compare=False)
    _covers: str = field(compare=False)

    def to_fields(self) -> dict[str, Any]:
        """The canonical definition. It needs no file: `ics` becomes a list of events."""
        fields: dict[str, Any] = json.loads(self._canonical)
        return fields

    def describe(self) -> str:
        """Describe the calendar in one line of plain English."""
        text = f"{'Allows only' if self._invert else 'Leaves out'} {self._covers}"
        return f"{text} ({self.zone})" if self.zone else text

    def notes(self, after: datetime) -> list[str]:
        """Point out what may surprise: a list that has run out, or a country with no part named."""
        notes = [self.run_out(after), self.rule.note_for(after.year)]
        return [note for note in notes if note]

    def run_out(self, after: datetime) -> str | None:
        """Say so if every event that the calendar knows of is over."""
        end = self.rule.all_over
        if end is None or to_micros(after) < end:
            return None
        last = f" after {from_day((end - 1) // DAY - 1)}" if end > BEGINNING + DAY else ""
        effect = "allows" if self._invert else "leaves out"
        return f"It has no future event, so it {effect} nothing{last}."

    def span_at(self, instant: int, schedule_zone: tzinfo) -> Span:
        """A span of time that holds `instant`, and is either all left out or all allowed."""
        span = self.rule.span_at(instant, self.zone or schedule_zone)
        return Span(not span.excluded, span.start, span.stop) if self._invert else span

    def __reduce__(self) -> tuple[Any, ...]:
        return calendar_from_fields, (with_stored_zone(self.to_fields()),)

    def __repr__(self) -> str:
        return f"<Calendar {short_repr(self.to_fields(), 200)}>"


def calendar_from_fields(fields: Mapping[str, object]) -> Calendar:
    """Read what `Calendar.to_fields` wrote, or what a person typed. `ics` is a file's bytes."""
    given = given_fields(fields, CALENDAR_FIELDS, "a calendar")
    kind = only_kind(given, (*_READERS, "ics", "cron"), "a calendar")
    zone = parse_zone(given["timezone"]) if "timezone" in given else None
    if kind == "cron":
        rule, canonical, covers = _cron(given["cron"], given.get("dialect"))
    elif "dialect" in given:
        raise InvalidInput(f"dialect goes with cron, not with {kind}; remove it")
    elif kind == "ics":
        rule, canonical, covers = _ics(given[kind], zone)
    else:
        rule, canonical, covers = _READERS[kind](given[kind])
    invert = given.get("invert", False)
    if not isinstance(invert, bool):
        raise InvalidInput(f"invert is {short_repr(invert)}; use true or false, with no quotes")
    if invert:
        canonical["invert"] = True
    if zone:
        canonical["timezone"] = str(zone)
    return Calendar(json.dumps(canonical), zone, invert, rule, covers)


def _holidays(value: object) -> _Reading:
    code = parse_holidays(value)
    return Holidays(code), {"holidays": code}, f"the holidays of {code}"


def _dates(value: object) -> _Reading:
    days = frozenset(map(_date, parse_list(value, "dates")))
    texts = [day.isoformat() for day in sorted(days)]
    return Dates(days), {"dates": texts}, some(texts, "dates")


def _date(item: object) -> date:
    day = parse_moment(item, "dates")
    if isinstance(day, datetime):
        raise InvalidInput(f"dates has {day.isoformat()}, which has a time; write {day.date()}")
    if not FIRST_YEAR <= day.year <= LAST_YEAR:
        raise InvalidInput(f"dates has {day}; use the years {FIRST_YEAR} to {LAST_YEAR}")
    return day


def _weekdays(value: object) -> _Reading:
    days = parse_weekdays(value)
    rule = WholeDays(lambda day: day.weekday() in days)
    return rule, {"weekdays": weekday_fields(days)}, spans(sorted(days), WEEKDAYS)


def _month_days(value: object) -> _Reading:
    days = sorted(set(map(_month_day, parse_list(value, "month_days"))))
    if not days:
        raise InvalidInput("month_days is empty; give at least one day, such as [1, 15]")
    rule = WholeDays(lambda day: day.day in days)
    text = f"day{'s' * (len(days) > 1)} {spans(days)} of each month"
    return rule, {"month_days": days}, text


def _month_day(item: object) -> int:
    if not re.fullmatch(r"0?[1-9]|[12][0-9]|3[01]", str(item).strip()):
        raise InvalidInput(f"month_days has {short_repr(item)}; use whole numbers from 1 to 31")
    return int(str(item))


def _annual(value: object) -> _Reading:
    days = frozenset(map(_annual_day, parse_list(value, "annual")))
    rule = WholeDays(lambda day: (day.month, day.day) in days)
    names = [f"{day} {MONTHS[month - 1]}" for month, day in sorted(days)]
    texts = [f"{month:02}-{day:02}" for month, day in sorted(days)]
    return rule, {"annual": texts}, f"{some(names, 'days')} of each year"


def _annual_day(item: object) -> tuple[int, int]:
    if match := re.fullmatch(r"(?:--)?([0-9]{1,2})-([0-9]{1,2})", str(item).strip()):
        with suppress(ValueError):
            in_leap_year = date(2000, int(match[1]), int(match[2]))
            return in_leap_year.month, in_leap_year.day
    raise InvalidInput(
        f"annual has {short_repr(item)}, which is not a day of the year; write month-day, "
        'as in "12-25"'
    )


def _between(value: object) -> _Reading:
    ends = parse_daily_range(value, "between")
    first, last = map(time_text, ends)
    return Between(*ends), {"between": [first, last]}, f"{first} to {last} each day"


def _cron(expression: object, dialect: object) -> _Reading:
    parsed = parse_cron(expression, dialect)
    fields = {"cron": parsed.text, "dialect": parsed.dialect}
    return CronMatches(cron_pattern(parsed)), fields, f"these times: {describe_cron(parsed)}"


def _ics(value: object, zone: tzinfo | None) -> _Reading:
    if isinstance(value, bytes):
        # Only defining a calendar reads a file, so most processes never load the reader.
        from dispatcher.schedules.calendars.ics import read_ics

        events = read_ics(value, zone)
    elif isinstance(value, list | tuple):
        events = [event_from_fields(item) for item in parse_list(value, "ics")]
    else:
        raise InvalidInput(f"ics is {short_repr(value)}; give the bytes of an .ics file")
    by_text = {json.dumps(event.to_fields()): event for event in events}
    stored = [json.loads(text) for text in sorted(by_text)]
    rules = sum(1 for event in by_text.values() if event.rule)
    text = f"{quantity(len(stored) - rules, 'event')} from an iCalendar file"
    text += f", {rules} of them recurring" if rules else ""
    return Events(list(by_text.values())), {"ics": stored}, text


_READERS: dict[str, Callable[[object], _Reading]] = {
    "holidays": _holidays,
    "dates": _dates,
    "weekdays": _weekdays,
    "month_days": _month_days,
    "annual": _annual,
    "between": _between,
}

CALENDAR_FIELDS = frozenset({*_READERS, "ics", "cron", "dialect", "invert", "timezone"})
