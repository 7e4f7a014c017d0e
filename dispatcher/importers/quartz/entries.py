"""Turns Quartz's jobs and triggers into the entries of a schedule file."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from dispatcher.common.errors import short_repr
from dispatcher.common.masking import masked
from dispatcher.common.times import format_duration
from dispatcher.formats.placeholders import escaped
from dispatcher.importers.draft import Draft, Entry, Section, catch_up
from dispatcher.importers.quartz.model import Definition, Host, Job, Key, Trigger
from dispatcher.importers.quartz.schedules import Translation

_DEFAULT_PRIORITY, _LOWEST_PRIORITY, _HIGHEST_PRIORITY = 5, -100, 255
_LONGEST_DESCRIPTION = 2000


@dataclass
class Entries:
    draft: Draft
    host: Host
    #: The queue that the jobs send to, if they are not to have handlers.
    publish: str | None
    #: For the triggers whose scheduler sets none of its own.
    misfire_threshold: timedelta | None
    #: For each of Quartz's calendars, its entry and those of its bases.
    calendars: dict[str, list[Entry]] = field(default_factory=dict)
    _job_keys: dict[Key, str] = field(default_factory=dict)

    def add(self, jobs: Iterable[Job], triggers: Sequence[Trigger]) -> None:
        self.draft.note(
            'Each job class became a handler\'s name. Register it with @handler(name="..."); '
            "the data map arrives as keyword arguments. "
            "To keep that code behind a queue instead, pass --publish."
            if self.publish is None
            else f"Each job sends its data map as JSON to the queue {self.publish!r}, which must "
            "exist, with its class in the header job-class. A run ends on delivery, so recovery "
            "is not carried over: RabbitMQ redelivers what your consumer doesn't acknowledge."
        )
        for job in jobs:
            self._add_job(job)
        ranked = any(each.priority not in (None, _DEFAULT_PRIORITY) for each in triggers)
        for trigger in triggers:
            self._add_trigger(trigger, ranked)

    def _add_job(self, job: Job) -> None:
        entry = self._start("jobs", job)
        self._job_keys[job.key] = entry.key
        if self.publish is None:
            self._give_handler(job, entry)
        else:
            headers = {"job-class": job.code}
            entry.fields["publish"] = {"routing_key": self.publish, "headers": headers}
            if job.is_nonconcurrent:
                entry.parts_left_out.append(
                    'Its ban on concurrent runs. Add overlap = "wait", replies and a timeout.'
                )
            if job.persists_data:
                entry.parts_left_out.append(
                    "Keeping its data between runs. Add persist_state, replies and a timeout."
                )
        if not job.is_durable:
            self.draft.note("Every job is durable here: it stays when its triggers have ended.")
        self._give_data(job, entry)

    def _give_handler(self, job: Job, entry: Entry) -> None:
        entry.fields["handler"] = job.code
        if job.is_nonconcurrent:
            entry.fields["overlap"] = "wait"
        if job.persists_data:
            entry.fields |= {"persist_state": True, "initial_state": job.data or None}
            entry.notes.append(
                "context.state starts with its data as Quartz last saved it. Keep what changes "
                "there, since data stays as it is. Its runs never overlap."
            )
        if not job.recovers:
            entry.fields["recover"] = False
            self.draft.note(
                "recover = false keeps Quartz's default: a run whose worker dies is not "
                "run again. Remove it from jobs that are safe to repeat."
            )

    def _add_trigger(self, trigger: Trigger, ranked: bool) -> None:
        calendars = self._calendars(trigger.calendar, trigger.place) if trigger.calendar else []
        entry = self._start("triggers", trigger)
        job = self._job_keys.get(trigger.job, "/".join(filter(None, trigger.job)))
        entry.fields["job"] = job
        if trigger.job not in self._job_keys and not entry.left_out_because:
            entry.left_out_because = (
                f"Its job {short_repr(job)} is not in this file. "
                "Define the job, then restore these lines."
            )
        if trigger.timing:
            with entry.left_out_if_faulty():
                translation = Translation(trigger.timing, self.host, calendars, entry.notes)
                entry.fields |= translation.fields()
        entry.fields |= {
            "calendars": [calendar.key for calendar in calendars] or None,
            "priority": self._priority(trigger, entry) if ranked else None,
            "paused": trigger.is_paused or None,
        }
        self._give_threshold(trigger, entry)
        if trigger.timing and trigger.timing.progress:
            catch_up(entry)
        self._give_data(trigger, entry)

    def _give_threshold(self, trigger: Trigger, entry: Entry) -> None:
        if (threshold := trigger.misfire_threshold or self.misfire_threshold) is None:
            self.draft.note(
                "If Quartz's misfireThreshold isn't 60 seconds, name the quartz.properties that "
                "sets it with --properties."
            )
        elif "at" not in entry.fields:
            entry.fields["misfire_threshold"] = format_duration(threshold)

    def _start(self, section: Section, definition: Definition) -> Entry:
        entry = self.draft.add(section, *definition.key, definition.place)
        entry.notes += definition.notes
        entry.parts_left_out += definition.parts_left_out
        entry.left_out_because, entry.is_faulty = definition.left_out_because, definition.is_faulty
        description = " ".join((definition.description or "").split())
        if len(description) > _LONGEST_DESCRIPTION:
            entry.notes.append(f"The description is cut to {_LONGEST_DESCRIPTION:,} characters.")
        entry.fields["description"] = description[:_LONGEST_DESCRIPTION] or None
        return entry

    def _calendars(self, name: str, place: str) -> list[Entry]:
        if name not in self.calendars:
            calendar = self.draft.add("calendars", None, name, place)
            calendar.fields["dates"] = []
            calendar.notes.append(
                "FILL THIS IN. Only this calendar's name was read, so for now it leaves nothing "
                "out. Give it dates, or holidays, weekdays, between, cron or ics instead."
            )
            self.calendars[name] = [calendar]
        return self.calendars[name]

    def _priority(self, trigger: Trigger, entry: Entry) -> int:
        self.draft.note(
            f"Triggers with no priority get Quartz's default, {_DEFAULT_PRIORITY}, to keep their "
            "rank; ours is 0."
        )
        given = _DEFAULT_PRIORITY if trigger.priority is None else trigger.priority
        priority = max(_LOWEST_PRIORITY, min(given, _HIGHEST_PRIORITY))
        if priority != given:
            entry.notes.append(f"Priority {given} became {priority}, the nearest that we have.")
        return priority

    def _give_data(self, definition: Definition, entry: Entry) -> None:
        if data := definition.data:
            entry.fields["data"] = data if self.publish is None else escaped(_for_json(data))
            if definition.has_secret or masked(data) != data:
                entry.notes.append(
                    "Its data seems to hold a secret. Move that to the worker's environment "
                    "before you share this file."
                )


def _for_json(value: Any) -> Any:
    """JSON has no bytes, and Java's libraries for it read Base64 text as a byte[]."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_for_json, value))
    return b64encode(value).decode() if isinstance(value, bytes) else value
