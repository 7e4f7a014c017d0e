"""Describes a cron expression in plain English, from what it matches rather than its text."""

import re
from collections.abc import Sequence

from dispatcher.schedules.cron.matcher import times_of_day
from dispatcher.schedules.cron.parser import LAST, CronFields, MonthDay
from dispatcher.schedules.parsing import MONTHS, WEEKDAYS, listed, time_text
from dispatcher.schedules.wording import even_step, every, quantity, spans

_PLACES = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}


def describe_cron(fields: CronFields) -> str:
    parts = [_times(fields).capitalize(), _days(fields)]
    if len(fields.months) < 12:
        parts.append(f"in {spans(fields.months, MONTHS, first=1)}")
    if fields.years:
        parts.append(f"in {spans(fields.years)}")
    return ", ".join(part for part in parts if part)


def cron_notes(fields: CronFields) -> list[str]:
    notes = []
    if fields.either_day:
        notes.append(
            "Unix cron fires when either day field matches, not both: "
            f"{_month_days(fields)}, and also on every {_weekday_names(fields.weekdays)}."
        )
    elif fields.dialect == "unix" and len(fields.days) < 31 and len(fields.weekdays) < 7:
        notes.append(
            "One day field starts with *, so Unix cron fires only when both of them match."
        )
    numbered = re.search(r"(?<![#/0-9])[0-9]|\*?/", fields.weekday_text)
    if numbered and not fields.text.startswith("@"):
        days = {*fields.weekdays, *(day for day, _ in fields.nth_weekdays)}
        sunday = "1" if fields.dialect in ("quartz", "aws") else "0 or 7"
        notes.append(
            f"Weekday {fields.weekday_text} means {_weekday_names(sorted(days))}: in the "
            f"{fields.dialect} dialect Sunday is {sunday}. Names mean the same in every dialect."
        )
    return notes


def _times(fields: CronFields) -> str:
    hours, minutes, seconds = fields.hours, fields.minutes, fields.seconds
    count = len(hours) * len(minutes) * len(seconds)
    if count <= 6:
        return f"at {listed(map(time_text, times_of_day(hours, minutes, seconds)))}"
    if count == len(hours) and (step := even_step(hours)):
        first, *_, last = times_of_day(hours, minutes, seconds)
        if first == 0 and count * step == 24:
            return every(step, "hour")
        if count < 24:
            return f"{every(step, 'hour')} from {time_text(first)} to {time_text(last)}"
    parts = [] if seconds == (0,) else [_past(seconds, "second", "minute")]
    if len(minutes) < 60 or not parts:
        parts.append(_past(minutes, "minute", "hour"))
    if len(hours) == 24:
        # People write "0 4 * * * ?" for 4 a.m., so the text starts with how often it fires.
        if parts[0].startswith("at"):
            parts.insert(0, "every minute" if len(minutes) == 60 else "every hour")
    elif hours[-1] - hours[0] < len(hours):
        parts.append(f"between {hours[0]:02}:00 and {hours[-1]:02}:59")
    else:
        parts.append(f"in hours {spans(hours)}")
    return ", ".join(parts)


def _past(values: Sequence[int], unit: str, whole: str) -> str:
    """Word the seconds or the minutes. */45 is "at 0 and 45", since its gaps are not all 45."""
    step = even_step(values)
    if values[0] == 0 and len(values) * step == 60:
        return every(step, unit)
    if step and len(values) > 6:
        return f"{every(step, unit)} from {values[0]} to {values[-1]} past the {whole}"
    return f"at {spans(values)} {unit}{'s' * (values != (1,))} past the {whole}"


def _days(fields: CronFields) -> str:
    any_day, any_weekday = len(fields.days) == 31, len(fields.weekdays) == 7
    if (any_day or any_weekday) if fields.either_day else (any_day and any_weekday):
        return "every day" if len(fields.hours) < 24 else ""
    if any_weekday:
        return _month_days(fields)
    names = [f"the {_PLACES[n]} {WEEKDAYS[day - 1]} of the month" for day, n in fields.nth_weekdays]
    if fields.weekdays:
        names.insert(0, _weekday_names(fields.weekdays))
    if any_day:
        return f"on {listed(names)}"
    joint = "and also on every" if fields.either_day else "but only on"
    return f"{_month_days(fields)}, {joint} {listed(names)}"


def _month_days(fields: CronFields) -> str:
    days = [_special_day(day) for day in fields.special_days]
    if fields.days:
        days.insert(0, f"day{'s' * (len(fields.days) > 1)} {spans(fields.days)}")
    return f"on {listed(days)} of the month"


def _special_day(day: MonthDay) -> str:
    if not day.from_end:
        return f"the weekday nearest day {day.number}"
    if not day.number:
        return "the last weekday" if day.nearest_weekday else "the last day"
    back = f"{quantity(day.number, 'day')} before the last day"
    return f"the weekday nearest {back}" if day.nearest_weekday else f"the day {back}"


def _weekday_names(from_sunday: Sequence[int]) -> str:
    return spans(sorted((day - 1) % 7 for day in from_sunday), WEEKDAYS)
