"""Parses an iCalendar file, and picks out the current version of each event."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import cache, partial
from typing import Any
from zoneinfo import ZoneInfo

from icalendar import Calendar
from icalendar.timezone import tzp

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.zone_names import find_zone

LARGEST_FILE = 2_000_000
TIMING = ("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "RECURRENCE-ID")

_EMPTY = re.compile(r"[A-Za-z-]+(;[^:]*)?:")


def current_events(data: bytes) -> list[Any]:
    """The latest version of each VEVENT. A cancelled series takes its changed occurrences along."""
    events = _latest_versions(_components(data))
    series = [each for each in events if "RECURRENCE-ID" not in each and each.get("UID")]
    called_off = {str(each["UID"]) for each in series if is_cancelled(each)}
    called_off -= {str(each["UID"]) for each in series if not is_cancelled(each)}
    return [each for each in events if str(each.get("UID", "")) not in called_off]


def all_of(component: Any, name: str) -> list[Any]:
    found = component.get(name, [])
    return found if isinstance(found, list) else [found]


def _components(data: bytes) -> list[Any]:
    if len(data) > LARGEST_FILE:
        raise InvalidInput(
            f"ics is {len(data):,} bytes; the limit is {LARGEST_FILE:,}, so export a shorter period"
        )
    # Bad bytes can be replaced, because times are in ASCII and nothing else is kept.
    text = data.decode("utf-8-sig", errors="replace").strip()
    if not text.upper().startswith("BEGIN:VCALENDAR"):
        raise InvalidInput(
            "ics does not start with BEGIN:VCALENDAR; give an iCalendar file, saved as UTF-8"
        )
    if not text.upper().endswith("END:VCALENDAR"):
        raise InvalidInput(
            "ics does not end with END:VCALENDAR; it is cut short, so export it anew"
        )
    trimmed = "\n".join(filter(None, (line.rstrip() for line in re.split(r"\r\n?|\n", text))))
    unfolded = re.sub(r"\n[ \t]", "", trimmed).split("\n")
    # Some programs write every property, with no value for those that an event lacks.
    lines = "\r\n".join(line for line in unfolded if not _EMPTY.fullmatch(line))
    try:
        calendars = Calendar.from_ical(lines.encode(), multiple=True)
    except Exception as error:  # icalendar raises many kinds of error for malformed files.
        raise InvalidInput(f"ics is malformed: {short_repr(str(error))}; export it anew") from error
    if not calendars:
        raise InvalidInput("ics has a BEGIN with no END; export it anew")
    events = []
    for whole in calendars:
        zones = {str(part.get("TZID")): part for part in whole.walk("VTIMEZONE")}
        own_zone = cache(partial(_defined_zone, zones))
        for part in (part for part in whole.subcomponents if part.name == "VEVENT"):
            _use_own_zones(part, own_zone)
            if str(whole.get("METHOD", "")).upper() == "CANCEL":
                part["STATUS"] = "CANCELLED"
            events.append(part)
    return events


def _use_own_zones(event: Any, own_zone: Callable[[str], tzinfo | None]) -> None:
    """icalendar keeps the first definition of a TZID that it meets, even for later files."""
    for line in (line for name in TIMING for line in all_of(event, name)):
        # A malformed line is reported later.
        with suppress(AttributeError, ValueError):
            for item in getattr(line, "dts", [line]):
                is_zoned = isinstance(item.dt, datetime) and item.dt.tzinfo not in (None, UTC)
                if is_zoned and not isinstance(item.dt.tzinfo, ZoneInfo) and "TZID" in line.params:
                    item.dt = item.dt.replace(tzinfo=own_zone(str(line.params["TZID"])))


def _defined_zone(zones: dict[str, Any], name: str) -> tzinfo | None:
    # Outlook defines each of Windows's zones that it uses, but only a zone's name can be stored.
    if isinstance(known := find_zone(name), ZoneInfo):
        return known
    return tzp.create_timezone(zones[name]) if name in zones else None


def is_cancelled(component: Any) -> bool:
    return str(component.get("STATUS", "")).strip().upper() == "CANCELLED"


def _latest_versions(components: list[Any]) -> list[Any]:
    """Drop each event that a later version of it supersedes.

    The higher SEQUENCE is the later. Some programs give different events one UID, so the later
    stamp wins a tie only between events with the same title.
    """

    def identity(event: Any) -> tuple[object, ...]:
        return str(event.get("UID", "")) or id(event), _comparable(event, "RECURRENCE-ID")

    def sequence(event: Any) -> int:
        return number if isinstance(number := event.get("SEQUENCE"), int) else 0

    def stamp(event: Any) -> str:
        return str(_comparable(event, "LAST-MODIFIED") or _comparable(event, "DTSTAMP"))

    newest = _highest(components, identity, sequence)
    return _highest(newest, lambda event: (identity(event), str(event.get("SUMMARY"))), stamp)


def _highest(
    events: list[Any], group: Callable[[Any], object], rank: Callable[[Any], Any]
) -> list[Any]:
    best = {group(event): rank(event) for event in sorted(events, key=rank)}
    return [event for event in events if rank(event) == best[group(event)]]


def _comparable(component: Any, name: str) -> object:
    """A property's time, or "" if it has none. One that matters is checked later."""
    with suppress(AttributeError, ValueError):
        return component.get(name).dt
    return ""
