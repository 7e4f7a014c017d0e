"""Reads the jobs, triggers and calendars in the tables of Quartz 2's JDBC job store."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.times import from_micros
from dispatcher.common.zones import END_OF_TIME, LAST_YEAR
from dispatcher.importers.database import Tables, open_tables
from dispatcher.importers.draft import Draft, NotCarried
from dispatcher.importers.quartz.calendars import WEEKDAYS, add_calendar
from dispatcher.importers.quartz.entries import Entries
from dispatcher.importers.quartz.java_objects import class_name, load_object, read_data_map
from dispatcher.importers.quartz.model import Job, Key, Progress, Timing, Trigger, key_of

# The table with the rest of a trigger's definition, by the trigger's type.
_DETAILS = {
    "SIMPLE": "simple_triggers",
    "CRON": "cron_triggers",
    "CAL_INT": "simprop_triggers",
    "DAILY_I": "simprop_triggers",
    "BLOB": "blob_triggers",
}
_OTHERS = ("job_details", "triggers", "calendars", "paused_trigger_grps", "fired_triggers")
_EVERY_GROUP = "_$_ALL_GROUPS_PAUSED_$_"
# Quartz.NET counts ticks from the year 1, so its times are far above any of Java's.
_LEAST_TICKS = 10**17

_Rows = dict[str, list[Any]]


def add_from_tables(entries: Entries, url: str, prefix: str, scheduler: str | None) -> None:
    with open_tables(url, prefix) as tables:
        rows = _rows_of_scheduler(tables, prefix, scheduler)
    place = prefix.upper()
    for row in sorted(rows["calendars"], key=lambda row: row.calendar_name):
        name = row.calendar_name
        blob = bytes(row.calendar or b"")
        entries.calendars[name] = add_calendar(name, blob, f"{place}CALENDARS", entries.host)
    _note_state(rows, entries.draft)
    triggers = list(_triggers(rows, f"{place}TRIGGERS"))
    triggers += _interrupted_runs(rows, triggers, f"{place}FIRED_TRIGGERS", entries.draft)
    jobs = sorted(rows.pop("job_details"), key=lambda row: (row.job_group, row.job_name))
    rows.clear()
    entries.add((_job(row, f"{place}JOB_DETAILS") for row in jobs), triggers)


def _rows_of_scheduler(tables: Tables, prefix: str, scheduler: str | None) -> _Rows:
    if "job_details" not in tables:
        found = [n.removesuffix("job_details") for n in tables.names if n.endswith("job_details")]
        hint = (
            f"pass --prefix {found[0]}" if found else "check the URL, or pass --prefix SCHEMA.QRTZ_"
        )
        raise InvalidInput(f"the database has no tables that start {short_repr(prefix)}; {hint}")
    if "simprop_triggers" not in tables:
        raise InvalidInput("these tables are Quartz 1's; upgrade them to Quartz 2 first")
    rows = {name: tables.rows(name) for name in {*_OTHERS, *_DETAILS.values(), "scheduler_state"}}
    names = sorted({row.sched_name for row in rows["job_details"]})
    listed = ", ".join(map(short_repr, names))
    if not names:
        raise InvalidInput("Quartz's tables have no jobs; check the URL and --prefix")
    if scheduler is None and len(names) > 1:
        raise InvalidInput(f"the tables hold the schedulers {listed}; choose one with --scheduler")
    if scheduler is not None and scheduler not in names:
        hint = did_you_mean(scheduler, names) or f"; use one of {listed}"
        raise InvalidInput(f"the tables have no scheduler {short_repr(scheduler)}{hint}")
    if any(row.start_time > _LEAST_TICKS for row in rows["triggers"][:1]):
        raise InvalidInput("these tables are Quartz.NET's, which are not read; give its XML file")
    chosen = scheduler or names[0]
    return {name: [row for row in rows[name] if row.sched_name == chosen] for name in rows}


def _note_state(rows: _Rows, draft: Draft) -> None:
    draft.note(
        "Each trigger starts at the fire that Quartz would make next. If Quartz runs after this "
        "import, import again, or the fires that it makes are made twice."
    )
    for row in rows["scheduler_state"]:
        silence = draft.now - from_micros(int(row.last_checkin_time) * 1000)
        if silence < timedelta(milliseconds=2 * int(row.checkin_interval)):
            draft.note(
                f"Quartz's node {short_repr(row.instance_name)} checked in seconds ago, "
                "so it may still be running."
            )
    for row in rows["paused_trigger_grps"]:
        group = row.trigger_group
        which = "Every group" if group == _EVERY_GROUP else f"The group {short_repr(group)}"
        draft.note(
            f"{which} is paused, so its triggers have paused = true. "
            "Triggers that you add later are not paused."
        )


def _job(row: Any, place: str) -> Job:
    job = Job(
        key=key_of(row.job_group, row.job_name),
        place=place,
        description=row.description,
        code=row.job_class_name,
        recovers=_is_true(row.requests_recovery),
        is_durable=_is_true(row.is_durable),
        is_nonconcurrent=_is_true(row.is_nonconcurrent),
        persists_data=_is_true(row.is_update_data),
    )
    with job.left_out_if_faulty():
        job.data = read_data_map(bytes(row.job_data or b""), job)
    return job


def _triggers(rows: _Rows, place: str) -> Iterator[Trigger]:
    details = {_trigger_key(row): row for table in set(_DETAILS.values()) for row in rows[table]}
    calendars = {row.calendar_name for row in rows["calendars"]}
    for row in sorted(rows["triggers"], key=lambda row: (row.trigger_group, row.trigger_name)):
        trigger = Trigger(
            key=_trigger_key(row),
            place=place,
            description=row.description,
            job=key_of(row.job_group, row.job_name),
            calendar=row.calendar_name,
            priority=None if row.priority is None else int(row.priority),
            is_paused=row.trigger_state in ("PAUSED", "PAUSED_BLOCKED", "ERROR"),
        )
        if row.trigger_state == "ERROR":
            trigger.notes.append("It is paused, since Quartz had stopped it in the state ERROR.")
        if row.calendar_name and row.calendar_name not in calendars:
            name, trigger.calendar = short_repr(row.calendar_name), None
            trigger.left_out_because = f"Its calendar {name} is not in the tables."
        with trigger.left_out_if_faulty():
            trigger.data = read_data_map(bytes(row.job_data or b""), trigger)
        with trigger.left_out_if_faulty():
            try:
                trigger.timing = _timing(row, details[trigger.key])
            except InvalidInput:
                raise
            except (AttributeError, LookupError, TypeError, ValueError):
                raise NotCarried("Its row of details is missing or damaged.") from None
        yield trigger


def _timing(row: Any, detail: Any) -> Timing:
    next_fire = _instant(row.next_fire_time)
    if int(row.next_fire_time or 0) <= 0 or row.trigger_state in ("COMPLETE", "DELETED"):
        raise NotCarried("It has no more fires.")
    if next_fire is None:
        raise NotCarried(
            f"Its next fire is after {LAST_YEAR}, the last year here. "
            "A job needs no trigger to be kept, or to be fired by hand."
        )
    match row.trigger_type:
        case "CRON":
            timing = Timing("cron", cron=detail.cron_expression, zone=detail.time_zone_id)
            times_fired = 0
        case "SIMPLE":
            timing = Timing("simple", interval=int(detail.repeat_interval))
            timing.repeats, times_fired = int(detail.repeat_count), detail.times_triggered
        case "CAL_INT":
            timing = Timing("calendar-interval", zone=detail.str_prop_2)
        case "DAILY_I":
            timing = _daily(detail)
        case "BLOB":
            kind = class_name(load_object(bytes(detail.blob_data)))
            raise NotCarried(f"It is a {kind}, not one of Quartz's own kinds of trigger.")
        case other:
            raise NotCarried(f"Its type, {short_repr(other)}, is not one of Quartz's own.")
    if _DETAILS[row.trigger_type] == "simprop_triggers":
        timing.interval, timing.unit = int(detail.int_prop_1), detail.str_prop_1
        times_fired = detail.int_prop_2
    timing.start, timing.end = _instant(row.start_time), _instant(row.end_time)
    timing.misfire = str(row.misfire_instr or 0)
    timing.progress = Progress(next_fire, _instant(row.prev_fire_time), int(times_fired))
    return timing


def _daily(detail: Any) -> Timing:
    numbers = [int(each) for each in re.findall("[0-9]+", detail.str_prop_3 or "0,0,0")]
    opens, closes = numbers[:3], numbers[3:] or [23, 59, 59]
    days = [WEEKDAYS[int(day) - 1] for day in re.findall("[0-9]+", detail.str_prop_2 or "")]
    return Timing(
        "daily-time-interval",
        repeats=int(detail.long_prop_1),
        window=["{:02}:{:02}:{:02}".format(*end) for end in (opens, closes)],
        weekdays=sorted(days, key=WEEKDAYS.index) if 0 < len(days) < 7 else None,
    )


def _interrupted_runs(
    rows: _Rows, triggers: list[Trigger], place: str, draft: Draft
) -> list[Trigger]:
    """A one-off for each run that Quartz would recover if it were started again."""
    running = [row for row in rows["fired_triggers"] if row.state == "EXECUTING"]
    data = {each.key: each.data for each in triggers} if running else {}
    recoveries = []
    for row in running:
        group, name = key = _trigger_key(row)
        if not _is_true(row.requests_recovery):
            draft.note(
                f"The job {short_repr(row.job_name)} was running. If it was interrupted, "
                "it is not run again, as in Quartz."
            )
            continue
        # Quartz 2.1 and earlier don't record when the run was due.
        due = _instant(getattr(row, "sched_time", row.fired_time)) or draft.now
        recovery = Trigger(
            key=(group, f"{name}-recovery"),
            place=place,
            job=key_of(row.job_group, row.job_name),
            data=data.get(key, {}),
            timing=Timing("simple", repeats=0, progress=Progress(due, None, 0)),
        )
        recovery.notes.append(
            "This repeats a run that Quartz had not finished, and whose job requests recovery. "
            "Remove it if that run has finished since."
        )
        recoveries.append(recovery)
    return recoveries


def _trigger_key(row: Any) -> Key:
    return key_of(row.trigger_group, row.trigger_name)


def _instant(milliseconds: Any) -> datetime | None:
    """Quartz writes 0 or -1 for no time. One beyond our last year is none either."""
    micros = int(milliseconds or 0) * 1000
    return from_micros(micros) if 0 < micros < END_OF_TIME else None


def _is_true(value: object) -> bool:
    """Quartz's tables for some databases keep a truth value as a character or a bit."""
    return value == b"\x01" or str(value).strip().lower() in ("1", "true", "t", "y")
