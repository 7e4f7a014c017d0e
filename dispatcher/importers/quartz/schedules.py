"""Translates a Quartz trigger's times and misfire instruction into the fields of a trigger."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from dispatcher.common.errors import did_you_mean, short_repr
from dispatcher.common.models import without_none
from dispatcher.common.times import format_duration, from_micros, to_micros
from dispatcher.importers.differences import clock_change_notes
from dispatcher.importers.draft import Entry, NotCarried
from dispatcher.importers.quartz.cron import cron_expression
from dispatcher.importers.quartz.model import FOR_EVER, Host, Progress, Timing
from dispatcher.importers.quartz.zone_names import zone_name
from dispatcher.schedules import Timeline, calendar_from_fields, schedule_from_fields
from dispatcher.schedules.wording import quantity

Fields = dict[str, Any]

_ELAPSED_UNITS = {"MILLISECOND": 1, "SECOND": 1000, "MINUTE": 60_000, "HOUR": 3_600_000}
_CALENDAR_UNITS = ("DAY", "WEEK", "MONTH", "YEAR")
_MILLISECOND, _MINUTE = timedelta(milliseconds=1), timedelta(minutes=1)
_CENTURY = timedelta(days=36_525)
_LONGEST_CLOCK_CHANGE = timedelta(hours=2)
_MOST_FIRES_COUNTED = 100_000

_KEEPS_GRID = "Quartz restarts the interval from a late fire; here later fires keep their times."
_USES_COUNT = "Quartz makes up missed repeats at the end; here they use up count."
# These are in the order of Quartz's numbers for them, which start at -1.
_MISFIRES = {
    "IGNORE_MISFIRE_POLICY": "fire_all",
    "SMART_POLICY": "fire_once",
    "FIRE_ONCE_NOW": "fire_once",
    "DO_NOTHING": "skip",
}
_SIMPLE_MISFIRES = {
    "IGNORE_MISFIRE_POLICY": "fire_all",
    "SMART_POLICY": "fire_once",
    "FIRE_NOW": "fire_once",
    "RESCHEDULE_NOW_WITH_EXISTING_REPEAT_COUNT": "fire_once",
    "RESCHEDULE_NOW_WITH_REMAINING_REPEAT_COUNT": "fire_once",
    "RESCHEDULE_NEXT_WITH_REMAINING_COUNT": "skip",
    "RESCHEDULE_NEXT_WITH_EXISTING_COUNT": "skip",
}


def span(milliseconds: int) -> timedelta:
    if milliseconds > _CENTURY // _MILLISECOND:
        raise NotCarried("Its interval or delay is over a century. Use a one-off trigger.")
    return milliseconds * _MILLISECOND


@dataclass
class Translation:
    timing: Timing
    host: Host
    calendars: Sequence[Entry]
    notes: list[str]

    def fields(self) -> Fields:
        timing, start = self.timing, self.timing.start
        if timing.delay is not None:
            start = self._now.replace(microsecond=0) + timing.delay
            self.notes.append(
                f"Its delay of {timing.delay.total_seconds():g} s is counted from this import, "
                "where Quartz counts from each loading of the file."
            )
        if timing.kind == "simple":
            return self._simple(start)
        policy = _MISFIRES[self._instruction(_MISFIRES)]
        if timing.kind == "cron":
            fields = self._cron(start)
        elif timing.kind == "calendar-interval":
            fields = self._calendar_interval(start)
        else:
            fields = self._daily(start)
        if fields.get("timezone", "UTC") != "UTC":
            self.host.draft.note(
                "Times that a clock change skips or repeats fire once here, which can differ "
                "from Quartz. A trigger has a note if that happens in its next year of fires."
            )
        return fields | _misfire(policy)

    @property
    def _now(self) -> datetime:
        return self.host.draft.now

    def _cron(self, start: datetime | None) -> Fields:
        expression = cron_expression(self.timing.cron, self.notes, self.timing.is_dotnet)
        start = start and start.replace(microsecond=0)  # Quartz drops the fraction too.
        fields = {"cron": expression, "timezone": self._zone(), "start": start}
        fields = self._from_next_fire(fields) | {"end": self.timing.end}
        theirs = "Quartz drops a skipped time, and fires at the second of a repeated one."
        self.notes += clock_change_notes(schedule_from_fields(fields), self._now, theirs)
        return fields

    def _simple(self, start: datetime | None) -> Fields:
        instruction = self._instruction(_SIMPLE_MISFIRES)
        policy, repeats = _SIMPLE_MISFIRES[instruction], self.timing.repeats
        if repeats == 0:
            return self._once(start, policy)
        interval = self._elapsed_interval()
        fields = self._from_next_fire({"every": format_duration(interval), "start": start})
        if instruction == "SMART_POLICY" and repeats == FOR_EVER:
            policy = "skip"
        if policy == "fire_once":
            self.notes.append(_KEEPS_GRID)
            if repeats > 0 and instruction.startswith(("SMART", "RESCHEDULE_NOW_WITH_EXISTING")):
                self.notes.append(_USES_COUNT)
        if repeats > 0 and instruction == "RESCHEDULE_NEXT_WITH_EXISTING_COUNT":
            self.notes.append("Missed repeats use up count.")
        if repeats > 0:
            # Quartz counts the repeats after the first fire, and we count all fires.
            fields["count"] = repeats + 1
            if start and (progress := self.timing.progress):
                passed = max(progress.times_fired, (fields["start"] - start) // interval)
                fields["count"] = max(1, repeats + 1 - passed)
        return self._repeating(fields) | _misfire(policy)

    def _once(self, start: datetime | None, policy: str) -> Fields:
        at, end = start or self._now.replace(microsecond=0), self.timing.end
        if self.timing.progress:
            return {"at": self.timing.progress.next_fire}
        if end and end < self._now:
            raise NotCarried("Its end-time has passed, so it would never fire.")
        if at <= self._now:
            if policy == "skip" and self.timing.start:
                raise NotCarried("Its one fire has passed, and its misfire instruction drops it.")
            self.notes.append("It fires as soon as it is first applied, and not at later starts.")
        elif policy == "skip" or end:
            self.notes.append("A one-off fires however late it is; Quartz could drop this one.")
        return {"at": at}

    def _calendar_interval(self, start: datetime | None) -> Fields:
        if (unit := self.timing.unit) not in _CALENDAR_UNITS:
            every = format_duration(self._elapsed_interval())
            return self._repeating(self._from_next_fire({"every": every, "start": start}))
        interval = quantity(self.timing.interval, unit.lower())
        fields = {"calendar_interval": interval, "timezone": self._zone(), "start": start}
        fields = self._from_next_fire(fields)
        schedule = schedule_from_fields(fields | {"end": self.timing.end})
        day = schedule.start.astimezone(schedule.zone).day if schedule.start else 1
        if unit in ("MONTH", "YEAR") and day > 28:
            self.notes.append(
                f"After a month with no day {day}, this returns to day {day}; "
                "Quartz stays on the earlier day."
            )
        theirs = "Quartz may shift the hour of that fire and of later ones."
        self.notes += clock_change_notes(schedule, self._now, theirs)
        return self._repeating(fields)

    def _daily(self, start: datetime | None) -> Fields:
        timing, progress = self.timing, self.timing.progress
        fields: Fields = {
            "every": format_duration(self._elapsed_interval()),
            "window": timing.window,
            "weekdays": timing.weekdays,
            "timezone": self._zone(),
            "start": start and start.replace(microsecond=0),
        }
        fields = self._from_next_fire(fields) | {"end": timing.end}
        if progress and self._now < progress.next_fire != _first_fire(fields, progress.next_fire):
            raise NotCarried(
                f"Quartz's next fire, {progress.next_fire:%Y-%m-%d %H:%M:%S} UTC, doesn't fit its "
                f"hours in {fields['timezone']}. Name the zone of Quartz's host with --timezone."
            )
        if timing.repeats != FOR_EVER:
            left = max(1, timing.repeats + 1 - (progress.times_fired if progress else 0))
            fields |= self._end_after(left, fields) if self.calendars else {"count": left}
        return fields

    def _end_after(self, fires: int, fields: Fields) -> Fields:
        """Quartz counts only the fires that a calendar allows here, which `count` can't say."""
        if fires > _MOST_FIRES_COUNTED or any(each.left_out_because for each in self.calendars):
            self.notes.append("Fires that its calendar leaves out use up count.")
            return {"count": fires}
        calendars = {c.key: calendar_from_fields(without_none(c.fields)) for c in self.calendars}
        timeline = Timeline(schedule_from_fields(fields), calendars, "skip")
        last = to_micros(fields["start"]) - 1
        for _ in range(fires):
            if (following := timeline.first(last + 1)) is None:
                return {}
            last = following
        self.notes.append(f"end is the last of its remaining {quantity(fires, 'fire')}.")
        return {"end": from_micros(last)}

    def _from_next_fire(self, fields: Fields) -> Fields:
        """Start a stored trigger with the first fire that Quartz has not made."""
        if (progress := self.timing.progress) is None:
            return fields
        return fields | {"start": _owed_fire(fields, progress)}

    def _repeating(self, fields: Fields) -> Fields:
        start, end = fields["start"], self.timing.end
        fields = {**fields, "end": end}
        schedule = schedule_from_fields(fields)
        if start is None:
            fields["start"] = "now"
            self.notes.append("It fires when first applied, as Quartz did each time it started.")
        elif end and start < end and schedule.next_after(end - _MILLISECOND) == end:
            fields["end"] = end - _MILLISECOND
            self.notes.append("end is a millisecond earlier, as Quartz doesn't fire at end-time.")
        if start and not self.timing.progress:
            if schedule.next_after(self._now) is None:
                self.notes.append("All of its fires have passed, so it is stored as finished.")
            elif start < self._now and fields.get("count"):
                self.notes.append("Its fires before it is applied don't run, and use up count.")
        return fields

    def _elapsed_interval(self) -> timedelta:
        interval, unit = self.timing.interval, self.timing.unit
        if unit not in _ELAPSED_UNITS:
            units = ", ".join([*_ELAPSED_UNITS, *_CALENDAR_UNITS])
            raise NotCarried(f"The unit {short_repr(unit)} is unknown. Use one of {units}.")
        if interval < 1:
            raise NotCarried(f"It repeats, but its interval is {interval}. Give one from 1 up.")
        return span(interval * _ELAPSED_UNITS[unit])

    def _zone(self) -> str:
        named = self.timing.zone
        return zone_name(named, self.host.draft) if named else str(self.host.zone())

    def _instruction(self, known: dict[str, str]) -> str:
        given = self.timing.misfire
        letters = given.upper().replace("_", "").removeprefix("MISFIREINSTRUCTION")
        for number, name in enumerate(known, -1):
            if letters in (str(number), name.replace("_", "")):
                return name
        if letters == "INSTRUCTIONNOTSET":
            return "SMART_POLICY"
        hint = did_you_mean(given, known) or f"; use one of {', '.join(known)}"
        raise NotCarried(
            f"A {self.timing.kind} trigger has no misfire instruction {short_repr(given)}{hint}"
        )


def _owed_fire(fields: Fields, progress: Progress) -> datetime:
    """The instant of our schedule that Quartz's next fire stands for.

    They differ when Quartz is about to make up a misfire, and around a clock change.
    """
    latest = next_fire = progress.next_fire
    is_misfire = bool((next_fire - (fields["start"] or next_fire)) % _MINUTE)
    if (interval := fields.get("calendar_interval")) and not is_misfire:
        if "month" in interval or "year" in interval:
            return next_fire  # A short month moves Quartz's later fires for good.
        latest += _LONGEST_CLOCK_CHANGE
    found = schedule_from_fields(fields).last(to_micros(latest))
    if found is None or (progress.last_fire and from_micros(found) <= progress.last_fire):
        return next_fire
    return from_micros(found)


def _first_fire(fields: Fields, earliest: datetime) -> datetime | None:
    return schedule_from_fields(fields | {"end": None}).next_after(earliest - _MILLISECOND)


def _misfire(policy: str) -> Fields:
    return {} if policy == "fire_once" else {"misfire": policy}
