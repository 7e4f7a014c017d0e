from datetime import UTC, datetime

from dispatcher.common.times import to_micros
from dispatcher.schedules import Timeline, calendar_from_fields

# Changes of 30 minutes, at midnight, at a quarter to the hour, of two hours, and of a whole day.
ODD_ZONES = [
    "UTC",
    "America/New_York",
    "Europe/Dublin",
    "Australia/Lord_Howe",
    "America/Havana",
    "America/Santiago",
    "Pacific/Chatham",
    "Antarctica/Troll",
    "Africa/Casablanca",
    "Pacific/Apia",
]


def at(text):
    """A UTC instant from ISO text; text with no offset is UTC."""
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def fires(source, after, count):
    """Up to `count` fires of a schedule or a timeline."""
    found = []
    after = at(after) if isinstance(after, str) else after
    while len(found) < count and (after := source.next_after(after)):
        found.append(after)
    return found


def local(source, after, count, form="%Y-%m-%d %H:%M"):
    """The same, as text on the schedule's clock."""
    zone = getattr(source, "schedule", source).zone
    return [fire.astimezone(zone).strftime(form) for fire in fires(source, after, count)]


def timeline(schedule, on_excluded="skip", **calendars):
    named = {name: calendar_from_fields(fields) for name, fields in calendars.items()}
    return Timeline(schedule, named, on_excluded)


def excluded_by(line, instant):
    """The name of the first calendar that leaves this instant out."""
    for name, calendar in line.calendars.items():
        if calendar.span_at(to_micros(instant), line.schedule.zone).excluded:
            return name
    return None
