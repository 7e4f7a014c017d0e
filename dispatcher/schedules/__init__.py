"""When things are due: schedules, calendars and misfires. Nothing here reads a clock."""

from dispatcher.common.instants import parse_instant
from dispatcher.common.zones import parse_zone
from dispatcher.schedules.at import At
from dispatcher.schedules.calendar_interval import CalendarInterval
from dispatcher.schedules.calendars.calendar import CALENDAR_FIELDS, Calendar, calendar_from_fields
from dispatcher.schedules.cron.cron import Cron
from dispatcher.schedules.every import Every
from dispatcher.schedules.from_fields import SCHEDULE_FIELDS, schedule_from_fields
from dispatcher.schedules.jitter import jitter_offset
from dispatcher.schedules.misfires import Misfire, settle
from dispatcher.schedules.rrule.rrule import RRule
from dispatcher.schedules.schedule import Schedule
from dispatcher.schedules.search import SearchTooLong
from dispatcher.schedules.timeline import OnExcluded, Timeline

__all__ = [
    "CALENDAR_FIELDS",
    "SCHEDULE_FIELDS",
    "At",
    "Calendar",
    "CalendarInterval",
    "Cron",
    "Every",
    "Misfire",
    "OnExcluded",
    "RRule",
    "Schedule",
    "SearchTooLong",
    "Timeline",
    "calendar_from_fields",
    "jitter_offset",
    "parse_instant",
    "parse_zone",
    "schedule_from_fields",
    "settle",
]
