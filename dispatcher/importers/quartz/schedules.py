"""Translates a Quartz trigger's times and misfire instruction into the fields of a trigger."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.instants import parse_moment
from dispatcher.common.models import about
from dispatcher.common.times import format_duration
from dispatcher.importers.differences import clock_change_notes
from dispatcher.importers.draft import Draft, NotCarried
from dispatcher.importers.quartz.java_zones import iana_name
from dispatcher.importers.quartz.xml_tree import Element
from dispatcher.schedules import Cron, Schedule, schedule_from_fields
from dispatcher.schedules.wording import quantity

_BOUNDS = ("start-time", "start-time-seconds-in-future", "end-time", "misfire-instruction")
_INTERVAL = (*_BOUNDS, "repeat-interval", "repeat-interval-unit")
TIMING_ELEMENTS = {
    "simple": (*_BOUNDS, "repeat-count", "repeat-interval"),
    "cron": (*_BOUNDS, "cron-expression", "time-zone"),
    "calendar-interval": _INTERVAL,
    "date-interval": _INTERVAL,  # This is version 1.8's name for calendar-interval.
}

_ELAPSED_UNITS = {"SECOND": 1000, "MINUTE": 60_000, "HOUR": 3_600_000}
_CALENDAR_UNITS = ("DAY", "WEEK", "MONTH", "YEAR")
_MILLISECOND = timedelta(milliseconds=1)
_CENTURY = timedelta(days=36_525)

_KEEPS_GRID = "Quartz restarts the interval from a late fire; here later fires keep their times."
_USES_COUNT = "Quartz makes up missed repeats at the end; here they use up count."
_MISFIRES = {
    "SMART_POLICY": "fire_once",
    "IGNORE_MISFIRE_POLICY": "fire_all",
    "FIRE_ONCE_NOW": "fire_once",
    "DO_NOTHING": "skip",
}
_SIMPLE_MISFIRES = {
    "SMART_POLICY": "fire_once",
    "IGNORE_MISFIRE_POLICY": "fire_all",
    "FIRE_NOW": "fire_once",
    "RESCHEDULE_NOW_WITH_EXISTING_REPEAT_COUNT": "fire_once",
    "RESCHEDULE_NOW_WITH_REMAINING_REPEAT_COUNT": "fire_once",
    "RESCHEDULE_NEXT_WITH_EXISTING_COUNT": "skip",
    "RESCHEDULE_NEXT_WITH_REMAINING_COUNT": "skip",
}


def whole_number(element: Element, least: int = 0) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", element.text) or int(element.text) < least:
        raise element.fault(
            f"<{element.name}> is {short_repr(element.text)}; give a whole number from {least} up"
        )
    return int(element.text)


@dataclass
class Timing:
    """Reads one trigger. `jvm_zone` is used wherever Quartz would use the machine's zone."""

    trigger: Element
    jvm_zone: tzinfo | None
    draft: Draft
    notes: list[str]

    def fields(self) -> dict[str, Any]:
        start, end = self._start(), self._instant("end-time")
        if self.trigger.name == "simple":
            return self._simple(start, end)
        read = self._cron if self.trigger.name == "cron" else self._calendar_interval
        fields = read(start, end)
        if fields.get("timezone", "UTC") != "UTC":
            self.draft.note(
                "Times that a clock change skips or repeats fire once here, which can differ "
                "from Quartz. A trigger has a note if that happens in its next year of fires."
            )
        return fields

    def _cron(self, start: datetime | None, end: datetime | None) -> dict[str, Any]:
        expression = self.trigger.require("cron-expression")
        if re.search(r"[0-9]C\b|(SUN|MON|TUE|WED|THU|FRI|SAT)C\b", expression.text.upper()):
            raise NotCarried(
                f"{short_repr(expression.text)} uses C, which Quartz ignores. Remove it."
            )
        with about(f"line {expression.line}"):
            Cron(expression.text, dialect="quartz")
        if named := self.trigger.filled("time-zone"):
            with about(f"line {named.line}"):
                zone = iana_name(named.text, self.notes)
        else:
            zone = str(self._assumed_zone())
        fields = {
            "cron": " ".join(expression.text.split()),
            "timezone": zone,
            "start": start and start.replace(microsecond=0),  # Quartz drops the fraction too.
            "end": end,
        }
        theirs = "Quartz drops a skipped time, and fires at the second of a repeated one."
        self.notes += clock_change_notes(_schedule(fields), self.draft.now, theirs)
        return fields | _misfire(_MISFIRES[self._instruction(_MISFIRES)])

    def _simple(self, start: datetime | None, end: datetime | None) -> dict[str, Any]:
        instruction = self._instruction(_SIMPLE_MISFIRES)
        policy = _SIMPLE_MISFIRES[instruction]
        counted = self.trigger.filled("repeat-count")
        if not counted and self.trigger.filled("repeat-interval"):
            self.trigger.require("repeat-count")
        repeats = whole_number(counted, -1) if counted else 0
        if repeats == 0:
            return self._once(start, end, policy)
        interval = _span(whole_number(self.trigger.require("repeat-interval"), 1))
        if instruction == "SMART_POLICY" and repeats == -1:
            policy = "skip"
        if policy == "fire_once":
            self.notes.append(_KEEPS_GRID)
            if repeats > 0 and instruction.startswith(("SMART", "RESCHEDULE_NOW_WITH_EXISTING")):
                self.notes.append(_USES_COUNT)
        if repeats > 0 and instruction == "RESCHEDULE_NEXT_WITH_EXISTING_COUNT":
            self.notes.append("Missed repeats use up count.")
        # Quartz counts the repeats after the first fire, and we count all fires.
        fields = {"every": format_duration(interval), "count": repeats + 1 or None}
        return self._repeating(fields, start, end) | _misfire(policy)

    def _once(self, start: datetime | None, end: datetime | None, policy: str) -> dict[str, Any]:
        at = start or self.draft.now.replace(microsecond=0)
        if end and end < self.draft.now:
            raise NotCarried("Its end-time has passed, so it would never fire.")
        if at <= self.draft.now:
            if policy == "skip" and start:
                raise NotCarried("Its one fire has passed, and its misfire instruction drops it.")
            self.notes.append("It fires as soon as it is first applied, and not at later starts.")
        elif policy == "skip" or end:
            self.notes.append("A one-off fires however late it is; Quartz could drop this one.")
        return {"at": at}

    def _calendar_interval(self, start: datetime | None, end: datetime | None) -> dict[str, Any]:
        amount = whole_number(self.trigger.require("repeat-interval"), 1)
        named = self.trigger.require("repeat-interval-unit")
        unit = named.text.upper()
        if unit in _ELAPSED_UNITS:
            fields = {"every": format_duration(_span(amount * _ELAPSED_UNITS[unit]))}
        elif unit in _CALENDAR_UNITS:
            zone = self._assumed_zone()
            interval = quantity(amount, unit.lower())
            fields = {"calendar_interval": interval, "timezone": str(zone)}
            if unit in ("MONTH", "YEAR") and start and (day := start.astimezone(zone).day) > 28:
                self.notes.append(
                    f"After a month with no day {day}, this returns to day {day}; "
                    "Quartz stays on the earlier day."
                )
        else:
            units = ", ".join([*_ELAPSED_UNITS, *_CALENDAR_UNITS])
            raise named.fault(f"the unit {short_repr(named.text)} is unknown; use one of {units}")
        policy = _MISFIRES[self._instruction(_MISFIRES)]
        return self._repeating(fields, start, end) | _misfire(policy)

    def _repeating(
        self, fields: dict[str, Any], start: datetime | None, end: datetime | None
    ) -> dict[str, Any]:
        fields = {**fields, "start": start, "end": end}
        schedule, now = _schedule(fields), self.draft.now
        if start is None:
            self.notes.append(
                "With no start-time, Quartz fires as it loads the file. "
                "This first fires one interval after it is first applied."
            )
        elif end and start < end and schedule.next_after(end - _MILLISECOND) == end:
            fields["end"] = end - _MILLISECOND
            self.notes.append("end is a millisecond earlier, as Quartz doesn't fire at end-time.")
        if start and schedule.next_after(now) is None:
            self.notes.append("All of its fires have passed, so it is stored as finished.")
        elif start and start < now and fields.get("count"):
            self.notes.append("Its fires before it is applied don't run, and use up count.")
        if "calendar_interval" in fields:
            theirs = "Quartz may shift the hour of that fire and of later ones."
            self.notes += clock_change_notes(schedule, now, theirs)
        return fields

    def _start(self) -> datetime | None:
        if (delay := self.trigger.filled("start-time-seconds-in-future")) is None:
            return self._instant("start-time")
        if self.trigger.filled("start-time"):
            raise delay.fault(f"<start-time> and <{delay.name}> are both given; remove one")
        seconds = whole_number(delay)
        self.notes.append(
            f"{delay.name} ({seconds}) is counted from this import, "
            "where Quartz counts from each loading of the file."
        )
        return self.draft.now.replace(microsecond=0) + _span(seconds * 1000)

    def _instant(self, name: str) -> datetime | None:
        if (element := self.trigger.filled(name)) is None:
            return None
        with about(f"line {element.line}"):
            moment = parse_moment(element.text, name)
        if not isinstance(moment, datetime):
            raise element.fault(f"{name} has no time of day; write it as {moment}T00:00:00")
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._assumed_zone())
        offset = moment.utcoffset() or timedelta(0)
        if offset % timedelta(minutes=1):
            raise NotCarried(f"{name} is before standard time began. Give a later one.")
        return moment.replace(tzinfo=timezone(offset))

    def _assumed_zone(self) -> tzinfo:
        self.draft.note(
            f"Times with no zone are read in {self.jvm_zone}, from --timezone."
            if self.jvm_zone
            else "UTC was assumed for times with no zone. Quartz uses the JVM's zone; "
            "name that with --timezone."
        )
        return self.jvm_zone or UTC

    def _instruction(self, known: dict[str, str]) -> str:
        if (element := self.trigger.filled("misfire-instruction")) is None:
            return "SMART_POLICY"
        name = element.text.upper().removeprefix("MISFIRE_INSTRUCTION_")
        if name not in known:
            hint = did_you_mean(name, known) or f"; use one of {', '.join(known)}"
            raise element.fault(
                f"a {self.trigger.name} trigger has no misfire instruction {short_repr(name)}{hint}"
            )
        return name


def _misfire(policy: str) -> dict[str, Any]:
    return {} if policy == "fire_once" else {"misfire": policy}


def _span(milliseconds: int) -> timedelta:
    if milliseconds > _CENTURY // _MILLISECOND:
        raise NotCarried("Its interval or delay is over a century. Use a one-off trigger.")
    return milliseconds * _MILLISECOND


def _schedule(fields: dict[str, Any]) -> Schedule:
    try:
        return schedule_from_fields(fields)
    except InvalidInput as error:
        raise NotCarried(str(error)) from None
