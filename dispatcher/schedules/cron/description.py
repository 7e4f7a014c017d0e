"""A cron expression in plain English, written from what it matches rather than from its text."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise

from dispatcher.schedules.cron.matcher import times_of_day
from dispatcher.schedules.cron.parser import LAST, CronFields, MonthDay
from dispatcher.schedules.parsing import MONTHS, WEEKDAYS, listed, time_text

_PLACES = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}


def describe_cron(fields: CronFields) -> str:
    parts = [_times(fields), _days(fields)]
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
    in_hour = len(minutes) * len(seconds)
    if len(hours) * in_hour <= 6:
        return f"At {listed(map(time_text, times_of_day(hours, minutes, seconds)))}"
    # cron-descriptor calls the hour 9 in a list "at 09:00", which hides that hour's other fires.
    name_hours = len(hours) < 24 and in_hour > 1 and len(_stretches(hours)) > 1
    hour = "*" if name_hours else _term(hours, 24)
    text = _descriptor(f"{_term(seconds, 60)} {_term(minutes, 60)} {hour} * * ?")
    if name_hours:
        return f"{text}, in hours {spans(hours)}"
    if len(hours) < 24 or text.startswith("Every"):
        return text
    # People write "0 4 * * * ?" for 4 a.m., so lead with how often it fires.
    return f"Every {'minute' if len(minutes) == 60 else 'hour'}, {text[0].lower()}{text[1:]}"


def _descriptor(expression: str) -> str:
    from cron_descriptor import ExpressionDescriptor, Options  # type: ignore[import-untyped]

    options = Options(use_24hour_time_format=True, locale_code="en_US")
    return str(ExpressionDescriptor(expression, options).get_description())


def _term(values: Sequence[int], size: int) -> str:
    """The shortest honest spelling: */45 is listed as 0,45, since it isn't every 45 minutes."""
    if len(values) == size:
        return "*"
    steps = {later - earlier for earlier, later in pairwise(values)}
    if len(steps) == 1 and (step := steps.pop()) > 1:
        if values[0] == 0 and len(values) * step == size:
            return f"*/{step}"
        if len(values) > 6:
            return f"{values[0]}-{values[-1]}/{step}"
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in _stretches(values))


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
    back = f"{day.number} day{'s' * (day.number > 1)} before the last day"
    return f"the weekday nearest {back}" if day.nearest_weekday else f"the day {back}"


def _weekday_names(from_sunday: Sequence[int]) -> str:
    return spans(sorted((day - 1) % 7 for day in from_sunday), WEEKDAYS)


def spans(values: Sequence[int], names: Sequence[str] = (), first: int = 0) -> str:
    """Write sorted values as "1 to 7, 9 and 10", by their names if they have any."""

    def name(value: int) -> str:
        return names[value - first] if names else str(value)

    parts = [name(a) if a == b else f"{name(a)} to {name(b)}" for a, b in _stretches(values)]
    if len(parts) > 6 and len({later - earlier for earlier, later in pairwise(values)}) == 1:
        parts[3:] = [f"so on to {parts[-1]}"]
    return listed(parts)


def _stretches(values: Sequence[int]) -> list[tuple[int, int]]:
    """Three or more consecutive values become their two ends."""
    found = []
    for _, group in groupby(enumerate(values), key=lambda pair: pair[1] - pair[0]):
        run = [value for _, value in group]
        found += [(run[0], run[-1])] if len(run) > 2 else [(value, value) for value in run]
    return found
