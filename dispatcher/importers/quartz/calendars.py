"""Translates a calendar that Quartz has serialized, with its bases."""

from datetime import time
from typing import Any

from dispatcher.importers.draft import Entry, NotCarried
from dispatcher.importers.quartz.cron import cron_expression
from dispatcher.importers.quartz.java_objects import (
    DAMAGED,
    class_name,
    instant_in,
    load_object,
    members,
)
from dispatcher.importers.quartz.model import Host
from dispatcher.importers.quartz.zone_names import zone_name
from dispatcher.schedules import parse_zone

#: Java numbers these from 1.
WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")

_MOST_BASES = 31
# These are the places of the month and the day among the fields of a java.util.Calendar.
_MONTH, _DAY = 2, 5


def add_calendar(name: str, blob: bytes, place: str, host: Host) -> list[Entry]:
    """Add the entries that together leave out what the calendar does."""
    entries = [entry := host.draft.add("calendars", None, name, place)]
    with entry.left_out_if_faulty():
        try:
            calendar = load_object(blob)
            for _ in range(_MOST_BASES):
                entries[-1].fields = fields = _fields(calendar, host)
                if "cron" in fields:
                    fields["cron"] = cron_expression(fields["cron"], entries[-1].notes)
                if (
                    "between" in fields
                    and not fields.get("invert")
                    and fields["between"][0] != "00:00:00"
                ):
                    entries.append(_midnight(name, place, fields["timezone"], host))
                if (calendar := calendar.baseCalendar) is None:
                    break
                entries.append(
                    host.draft.add("calendars", None, f"{name}-base", place, named=False)
                )
            else:
                raise NotCarried(f"It has over {_MOST_BASES} bases.")
        except (*DAMAGED, StopIteration):
            raise NotCarried("It is not a calendar that Quartz 2 wrote.") from None
    for other in entries[1:]:
        other.left_out_because = entry.left_out_because
    return entries


def _fields(calendar: Any, host: Host) -> dict[str, Any]:
    package, _, kind = (name := class_name(calendar)).rpartition(".")
    if package != "org.quartz.impl.calendar":
        raise NotCarried(f"{name} is not one of Quartz's calendars. Define it by hand.")
    java_zone = (calendar.cronExpression if kind == "CronCalendar" else calendar).timeZone
    zone = zone_name(str(java_zone.ID), host.draft) if java_zone else str(host.zone())
    rule = _rule(kind, calendar, zone)
    # An empty list is refused for every other rule.
    return (rule if any(rule.values()) else {"dates": []}) | {"timezone": zone}


def _rule(kind: str, calendar: Any, zone: str) -> dict[str, Any]:
    match kind:
        case "HolidayCalendar":
            days = [instant_in(day).astimezone(parse_zone(zone)) for day in members(calendar.dates)]
            # Quartz stores each day's first instant, which is 01:00 where the clocks skip midnight.
            if days and all(day.time() != time() for day in days):
                raise NotCarried(
                    f"Its days don't start at midnight in {zone}. "
                    "Name the zone of Quartz's host with --timezone."
                )
            return {"dates": [day.date() for day in days]}
        case "AnnualCalendar":
            fields = [day.fields for day in members(calendar.excludeDays)]
            return {"annual": sorted({f"{f[_MONTH] + 1:02}-{f[_DAY]:02}" for f in fields})}
        case "MonthlyCalendar":
            return {"month_days": [day for day, out in enumerate(calendar.excludeDays, 1) if out]}
        case "WeeklyCalendar":
            days_out = zip(WEEKDAYS, calendar.excludeDays[1:], strict=True)
            return {"weekdays": [day for day, out in days_out if out]}
        case "DailyCalendar":
            ends = [_time_of_day(calendar, end) for end in ("rangeStarting", "rangeEnding")]
            return {"between": ends, "invert": calendar.invertTimeRange or None}
        case "CronCalendar":
            return {"cron": str(calendar.cronExpression.cronExpression)}
    return {}


def _time_of_day(calendar: Any, end: str) -> str:
    parts = (getattr(calendar, end + part) for part in ("HourOfDay", "Minute", "Second"))
    return time(*parts).isoformat()


def _midnight(name: str, place: str, zone: str, host: Host) -> Entry:
    entry = host.draft.add("calendars", None, f"{name}-midnight", place, named=False)
    entry.fields = {"cron": "0 0 0 * * ?", "timezone": zone}
    entry.notes.append("Quartz's DailyCalendar also leaves out midnight, whatever its range.")
    return entry
