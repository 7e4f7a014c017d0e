"""Reads an iCalendar file into events. Only their times are kept."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time, timedelta, timezone, tzinfo
from itertools import chain, islice
from typing import Any
from zoneinfo import ZoneInfo

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_moment
from dispatcher.common.times import to_micros
from dispatcher.common.zones import (
    DAY,
    END_OF_TIME,
    YEAR,
    instant_of,
    parse_zone,
    refuse_misleading_zone,
    to_day,
    to_wall,
)
from dispatcher.schedules.calendars.events import Event, bounded, check_size
from dispatcher.schedules.calendars.ics_components import (
    TIMING,
    all_of,
    current_events,
    is_cancelled,
)
from dispatcher.schedules.rrule.matcher import rule_pattern
from dispatcher.schedules.rrule.parser import FREQUENCIES, parse_rule

_MOST_COUNTED = 10_000
_MOST_COUNTED_YEARS = 1_000
# This is New Zealand's in summer. Further east, midnight comes at the same time as Hawaii's.
_LARGEST_OFFSET = timedelta(hours=13)


def read_ics(data: bytes, zone: tzinfo | None) -> list[Event]:
    """Every event that isn't cancelled, whether busy or free. `zone` is the calendar's own."""
    components = current_events(data)
    check_size(len(components), sum(len(all_of(component, "RRULE")) for component in components))
    # A changed or cancelled occurrence is an event of its own, which replaces one of a series.
    replaced: dict[str, list[Any]] = defaultdict(list)
    for component in components:
        if "RECURRENCE-ID" in component:
            replaced[str(component.get("UID"))].append(component["RECURRENCE-ID"])
    events: list[Event] = []
    counted = 0
    for component in components:
        if is_cancelled(component):
            continue
        others = [] if "RECURRENCE-ID" in component else replaced[str(component.get("UID"))]
        try:
            found = list(_events(component, others, zone))
        except (ValueError, OverflowError) as error:
            name = str(component.get("SUMMARY", component.get("UID", "")))
            reason = error if isinstance(error, InvalidInput) else short_repr(str(error))
            raise InvalidInput(f"ics event {short_repr(name)}: {reason}") from error
        events += found
        # Finding where a COUNT runs out means walking through its years.
        if any("COUNT" in recur for recur in all_of(component, "RRULE")):
            counted += sum(event.until - event.start for event in found if event.rule)
        if counted > _MOST_COUNTED_YEARS * YEAR:
            raise InvalidInput(
                f"ics has rules with COUNT that span more than {_MOST_COUNTED_YEARS:,} years in "
                "all; use UNTIL"
            )
    return [event for event in events if event.start < event.stop]


def _events(component: Any, replaced: list[Any], zone: tzinfo | None) -> Iterator[Event]:
    for name, problem in component.errors:
        if name is None or name.upper() in TIMING:
            raise InvalidInput(
                f"{name or 'a line'} is malformed: {short_repr(problem)}; correct it"
            )
    if "EXRULE" in component or any("RANGE" in value.params for value in replaced):
        raise InvalidInput("EXRULE and RANGE are not supported; use EXDATE, or split the series")
    start = _single(component, "DTSTART")
    if not isinstance(start, date):
        raise InvalidInput("it has no DTSTART; add one")
    clock = start.tzinfo if isinstance(start, datetime) else None
    begins = _wall(start, clock)
    length = _length(component, start, clock)
    removed = [*_dates(component, "EXDATE"), *map(_value, replaced)]
    exceptions = frozenset(_occurrence(moment, start, clock, zone) for moment in removed)
    ranges = [(begins, length)]
    for extra in _dates(component, "RDATE"):
        moment, end = extra if isinstance(extra, tuple) else (extra, timedelta(microseconds=length))
        wall = _occurrence(moment, start, clock, zone)
        lasts = to_micros(end) if isinstance(end, timedelta) else _wall(end, clock) - wall
        ranges.append((wall, lasts))
    for wall, lasts in ranges:
        if wall not in exceptions:
            yield _single_event(wall, bounded(wall + lasts), clock)
    for recur in all_of(component, "RRULE"):
        series = Event(begins, bounded(begins + length), _named(clock), exceptions=exceptions)
        yield _recurring(series, recur.to_ical().decode(), start, zone)


def _length(component: Any, start: date, clock: tzinfo | None) -> int:
    end, duration = _single(component, "DTEND"), _single(component, "DURATION")
    length = 0
    if isinstance(end, date):
        length = _wall(end, clock) - _wall(start, clock)
    elif isinstance(duration, timedelta):
        length = to_micros(duration)
    if length < 0:
        raise InvalidInput("it ends before it starts; correct DTEND")
    # Some programs write an all-day event's own date as its end.
    return length if isinstance(start, datetime) else length or DAY


def _single_event(start: int, stop: int, clock: tzinfo | None) -> Event:
    if clock is None:
        return Event(start, stop)
    return Event(instant_of(clock, start), instant_of(clock, stop), UTC)


def _recurring(event: Event, recur: str, start: date, zone: tzinfo | None) -> Event:
    rule, count, until = parse_rule(recur)
    if rule.frequency in FREQUENCIES[4:]:
        raise InvalidInput(f"it recurs {rule.frequency}; use a between or cron calendar for that")
    last = END_OF_TIME
    if until is not None:
        moment = parse_moment(until, "UNTIL")
        if isinstance(start, datetime):
            clock = start.tzinfo
        else:
            moment, clock = _day_meant(moment, zone), None
        last = _wall(moment, clock) + (0 if isinstance(moment, datetime) else DAY - 1)
    if count is not None:
        if count > _MOST_COUNTED:
            raise InvalidInput(f"COUNT is {count:,}; use at most {_MOST_COUNTED:,}, or UNTIL")
        # DTSTART is the first occurrence, whether or not the rule matches it.
        later = rule_pattern(rule, event.start).between(event.start + 1, last)
        last = next(islice(chain([event.start], later), count - 1, None), last)
    return replace(event, rule=rule, until=min(last, END_OF_TIME))


def _named(clock: tzinfo | None) -> tzinfo | None:
    """The IANA zone that a series recurs in, since a zone defined in the file can't be stored."""
    if clock is None or clock is UTC or isinstance(clock, ZoneInfo | timezone):
        return clock and parse_zone(clock)
    raise InvalidInput(
        "it recurs in a time zone that only this file defines; "
        "set its TZID to an IANA name such as Europe/Berlin"
    )


def _single(component: Any, name: str) -> object:
    found = all_of(component, name)
    if len(found) > 1:
        raise InvalidInput(f"it has {name} twice; remove one")
    return _value(found[0]) if found else None


def _dates(component: Any, name: str) -> list[Any]:
    return [_value(item, line) for line in all_of(component, name) for item in line.dts]


def _value(item: Any, line: Any = None) -> Any:
    zone = (item if line is None else line).params.get("TZID")
    refuse_misleading_zone(str(zone))
    if zone and isinstance(item.dt, datetime) and item.dt.tzinfo is None:
        return item.dt.replace(tzinfo=parse_zone(str(zone)))
    return item.dt


def _wall(moment: object, clock: tzinfo | None) -> int:
    if not isinstance(moment, date):
        raise InvalidInput(f"{short_repr(moment)} is not a date; correct it")
    if not isinstance(moment, datetime):
        return bounded(to_day(moment) * DAY)
    if clock and moment.tzinfo and to_wall(moment) == bounded(to_wall(moment)):
        moment = moment.astimezone(clock)
    return bounded(to_wall(moment))


def _occurrence(moment: date, start: date, clock: tzinfo | None, zone: tzinfo | None) -> int:
    """The start of the occurrence that `moment` names, even if it or `start` is a bare date."""
    wall = _wall(moment if isinstance(start, datetime) else _day_meant(moment, zone), clock)
    if isinstance(moment, datetime) and isinstance(start, datetime):
        return wall
    return wall - wall % DAY + _wall(start, clock) % DAY


def _day_meant(moment: date, zone: tzinfo | None) -> date:
    """Programs name a day of an all-day series by its first or last second, which may be in UTC."""
    if not isinstance(moment, datetime) or moment.utcoffset() != timedelta(0):
        return moment
    to_midnight = timedelta(seconds=moment.second == 59)
    if not MINYEAR < moment.year < MAXYEAR or (midnight := moment + to_midnight).time() == time():
        return moment
    if zone:
        local = midnight.astimezone(zone)
        return (local - to_midnight).date() if local.time() == time() else moment
    # With no zone, it is taken for the midnight of whichever zone has one then.
    if midnight.minute % 15 or midnight.second:
        return moment
    return (midnight + _LARGEST_OFFSET).date() - timedelta(days=bool(to_midnight))
