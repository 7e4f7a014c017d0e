"""Translates a Celery schedule into the fields of a trigger."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from celery import schedules

from dispatcher.common.times import format_duration
from dispatcher.importers.differences import clock_change_notes
from dispatcher.importers.draft import NotCarried
from dispatcher.schedules import Cron
from dispatcher.schedules.wording import even_step, quantity, stretches

_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MILLISECOND, _MINUTE = timedelta(milliseconds=1), timedelta(minutes=1)
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def timing_fields(schedule: Any, zone: tzinfo, now: datetime, notes: list[str]) -> dict[str, Any]:
    # A subclass can fire whenever it likes, so only these exact types are understood.
    if type(schedule) is schedules.crontab:
        fields = _crontab(schedule) | {"timezone": str(zone)}
        cron = Cron(fields["cron"], dialect=fields["dialect"], timezone=zone)
        notes += clock_change_notes(cron, now, "Celery may differ on those nights.")
    elif type(schedule) is schedules.schedule:
        fields = _interval(schedule, zone, now, notes)
    else:
        kind = "A solar" if isinstance(schedule, schedules.solar) else "A custom"
        raise NotCarried(
            f"{kind} schedule ({type(schedule).__name__}) has no equivalent. "
            "Give the job a trigger of your own, or leave this entry in beat."
        )
    if schedule.nowfun:
        notes.append("Its nowfun is not carried over. If that chose a zone, set timezone.")
    return fields


def _crontab(schedule: Any) -> dict[str, Any]:
    day, weekday = _field(schedule.day_of_month, 1, 31), _weekdays(schedule.day_of_week)
    minute, hour = _field(schedule.minute, 0, 59), _field(schedule.hour, 0, 23)
    text = f"{minute} {hour} {day} {_field(schedule.month_of_year, 1, 12)} {weekday}"
    if "*" in (day, weekday):
        return {"cron": text, "dialect": None}
    # Celery needs both day fields to match, as the Spring dialect does. Unix needs only one.
    return {"cron": f"0 {text}", "dialect": "spring"}


def _field(values: set[int], low: int, high: int) -> str:
    ordered = sorted(values)
    step = even_step(ordered) if len(ordered) > 2 else 0
    if step and ordered == list(range(low, high + 1, step)):
        return "*" if step == 1 else f"*/{step}"
    return _ranges(ordered, [str(number) for number in range(high + 1)])


def _weekdays(values: set[int]) -> str:
    if len(values) == 7:
        return "*"
    # Sunday stands alone, since dialects put it at different ends of the week.
    return ",".join(filter(None, ["SUN" * (0 in values), _ranges(sorted(values - {0}), _WEEKDAYS)]))


def _ranges(ordered: list[int], names: Sequence[str]) -> str:
    return ",".join(names[a] if a == b else f"{names[a]}-{names[b]}" for a, b in stretches(ordered))


def _interval(schedule: Any, zone: tzinfo, now: datetime, notes: list[str]) -> dict[str, Any]:
    interval: timedelta = schedule.run_every
    if interval < _MILLISECOND:
        raise NotCarried("Its interval is under a millisecond. Give it a longer one.")
    if schedule.relative and interval >= _MINUTE:
        return _relative(interval, zone, now, notes)
    rounded = round(interval / _MILLISECOND) * _MILLISECOND
    if rounded != interval:
        notes.append(f"The interval of {interval.total_seconds()} s is rounded to milliseconds.")
    notes.append("It counts from when it is first applied, not from beat's last run.")
    return {"every": format_duration(rounded)}


def _relative(interval: timedelta, zone: tzinfo, now: datetime, notes: list[str]) -> dict[str, Any]:
    """Celery rounds each fire down to the interval's largest unit, which drops any remainder."""
    unit = next(unit for unit in (_DAY, _HOUR, _MINUTE) if interval >= unit)
    whole = interval // unit * unit
    notes.append(
        f"With relative=True, Celery rounds each fire down, so it fires every "
        f"{format_duration(whole)}. start counts from this import, not from beat's last run."
    )
    if unit == _DAY:
        first_day = (now.astimezone(zone) + interval).date()
        days = quantity(whole.days, "day")
        return {"calendar_interval": days, "timezone": str(zone), "start": first_day}
    first = (now.astimezone(UTC) + interval).astimezone(zone).replace(second=0, microsecond=0)
    start = first.replace(minute=0) if unit == _HOUR else first
    return {"every": format_duration(whole), "timezone": str(zone), "start": start}
