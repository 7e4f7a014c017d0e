"""Imports the jobs and triggers of Quartz's `job-scheduling-data` XML, versions 1.8 and 2.0."""

from dataclasses import dataclass, field
from datetime import datetime, tzinfo

from dispatcher.common.errors import short_repr
from dispatcher.formats.publish import Publish
from dispatcher.importers.differences import placeholder_notes
from dispatcher.importers.draft import Draft, Entry, Imported, NotCarried, Section
from dispatcher.importers.quartz.schedules import TIMING_ELEMENTS, Timing, whole_number
from dispatcher.importers.quartz.xml_tree import Element, parse_xml
from dispatcher.schedules import parse_zone

_DEFAULT_PRIORITY, _HIGHEST_PRIORITY = 5, 255
_LONGEST_DESCRIPTION = 2000
_SHARED = ("name", "group", "description", "job-data-map", "volatility")
_JOB = (*_SHARED, "job-class", "job-listener-ref", "durability", "recover")
_TRIGGER = (*_SHARED, "job-name", "job-group", "priority", "calendar-name")

# A group, or None for Quartz's default one, and a name.
_Key = tuple[str | None, str]


def import_quartz(
    content: bytes, now: datetime, *, timezone: str | None = None, publish: str | None = None
) -> Imported:
    """Import a file. `timezone` is the JVM's. With `publish`, jobs send to that queue."""
    jvm_zone = None if timezone is None else parse_zone(timezone)
    if publish is not None:
        Publish.parse({"routing_key": publish})
    root = parse_xml(content)
    jobs, triggers = _definitions(root)
    draft = Draft("Imported from Quartz's job-scheduling-data.", now)
    _note_what_is_not_in_the_file(draft, publish)
    keeps_first = _read_directives(root, draft)
    ranked = any(trigger.filled("priority") for trigger in triggers)
    reader = _Reader(draft, jvm_zone, publish, ranked)
    for job in _without_duplicates(jobs, keeps_first, draft):
        reader.add_job(job)
    for trigger in _without_duplicates(triggers, keeps_first, draft):
        reader.add_trigger(trigger)
    return draft.finish()


def _definitions(root: Element) -> tuple[list[Element], list[Element]]:
    if root.name != "job-scheduling-data":
        raise root.fault(
            f"the root element is {short_repr(root.name)}; give Quartz's <job-scheduling-data>, "
            "version 1.8 or 2.0"
        )
    root.allow(("pre-processing-commands", "processing-directives", "schedule"))
    jobs, triggers = [], []
    for schedule in root.all("schedule"):
        schedule.allow(("job", "trigger"))
        jobs += schedule.all("job")
        for wrapper in schedule.all("trigger"):
            wrapper.allow(TIMING_ELEMENTS)
            if len(wrapper.children) != 1:
                raise wrapper.fault("give each <trigger> one <simple>, <cron> or interval")
            triggers += wrapper.children
    for job in jobs:
        job.allow(_JOB)
    for trigger in triggers:
        trigger.allow((*_TRIGGER, *TIMING_ELEMENTS[trigger.name]))
    if not jobs and not triggers:
        raise root.fault("it has no jobs or triggers; give a file with a <schedule>")
    return jobs, triggers


def _note_what_is_not_in_the_file(draft: Draft, publish: str | None) -> None:
    if publish is None:
        draft.note(
            'Each job class became a handler\'s name. Register it with @handler(name="..."); '
            "the data map arrives as keyword arguments, all text. "
            "To keep the Java code behind a queue instead, pass --publish."
        )
    else:
        draft.note(
            f"Each job sends its data map as JSON to the queue {publish!r}, which must exist, "
            "with its class in the header job-class. A run ends on delivery, so <recover> is "
            "not carried over: RabbitMQ redelivers what your consumer doesn't acknowledge."
        )
    draft.note(
        'Annotations aren\'t in the XML. For @DisallowConcurrentExecution add overlap = "wait"'
        + (
            ", and for @PersistJobDataAfterExecution add persist_state = true."
            if publish is None
            else ", with replies and a timeout. @PersistJobDataAfterExecution needs a handler."
        )
    )
    draft.note(
        "Nor is quartz.properties. If its misfireThreshold isn't 60 seconds, set "
        "misfire_threshold on the triggers."
    )


def _read_directives(root: Element, draft: Draft) -> bool:
    """Note the instructions for loading, and say whether the first of two duplicates is kept."""
    for commands in root.all("pre-processing-commands"):
        for command in commands.children:
            draft.note(
                f"Line {command.line}: <{command.name}> is not carried over. "
                "Use `dispatcher remove`, or `dispatcher apply --prune`."
            )
    keeps_first = False
    for directives in root.all("processing-directives"):
        directives.allow(("overwrite-existing-data", "ignore-duplicates"))
        if _flag(directives, "overwrite-existing-data") is False:
            keeps_first = True
            draft.note(
                f"Line {directives.line}: <overwrite-existing-data> is false, but `apply` "
                "replaces definitions, keeping their progress. Run `dispatcher plan` first."
            )
    return keeps_first


def _without_duplicates(elements: list[Element], keeps_first: bool, draft: Draft) -> list[Element]:
    kept: dict[_Key, Element] = {}
    for element in elements:
        key = _key(element, "group", "name")
        if earlier := kept.get(key):
            loser, element = (element, earlier) if keeps_first else (earlier, element)
            draft.note(
                f"Line {loser.line}: this {short_repr(key[1])} is not carried over, "
                f"since the one on line {element.line} has the same key."
            )
        kept[key] = element
    return list(kept.values())


@dataclass
class _Reader:
    draft: Draft
    jvm_zone: tzinfo | None
    publish: str | None
    #: Whether any trigger has a priority. If so, the others need Quartz's default one.
    ranked: bool
    job_keys: dict[_Key, str] = field(default_factory=dict)
    calendar_keys: dict[str, str] = field(default_factory=dict)

    def add_job(self, element: Element) -> None:
        job = self._start("jobs", element)
        self.job_keys[_key(element, "group", "name")] = job.key
        job_class, recover = element.require("job-class").text, _flag(element, "recover")
        if self.publish is not None:
            headers = {"job-class": job_class}
            job.fields["publish"] = {"routing_key": self.publish, "headers": headers}
        else:
            job.fields["handler"] = job_class
            if not recover:
                job.fields["recover"] = False
                self.draft.note(
                    "recover = false keeps Quartz's default: a run whose worker dies is not "
                    "run again. Remove it from jobs that are safe to repeat."
                )
        if not _flag(element, "durability"):
            self.draft.note("Every job is durable here: it stays when its triggers have ended.")
        job.notes += [
            f"The listener {short_repr(listener.text)} is not carried over. Use Scheduler.listen."
            for listener in element.all("job-listener-ref")
        ]
        job.fields["data"] = self._data(element, job)

    def add_trigger(self, element: Element) -> None:
        calendar = element.filled("calendar-name")
        calendars = [self._calendar(calendar)] if calendar else None
        trigger = self._start("triggers", element)
        group, name = job_key = _key(element, "job-group", "job-name")
        trigger.fields["job"] = self.job_keys.get(job_key, f"{group}/{name}" if group else name)
        try:
            trigger.fields |= Timing(element, self.jvm_zone, self.draft, trigger.notes).fields()
        except NotCarried as reason:
            trigger.left_out_because = str(reason)
        if job_key not in self.job_keys:
            trigger.left_out_because = (
                f"Its job {short_repr(trigger.fields['job'])} is not in this file. "
                "Define the job, then restore these lines."
            )
        trigger.fields |= {
            "calendars": calendars,
            "priority": self._priority(element, trigger) if self.ranked else None,
            "data": self._data(element, trigger),
        }

    def _start(self, section: Section, element: Element) -> Entry:
        entry = self.draft.add(section, *_key(element, "group", "name"), f"line {element.line}")
        description = " ".join((element.text_of("description") or "").split())
        if len(description) > _LONGEST_DESCRIPTION:
            entry.notes.append(f"The description is cut to {_LONGEST_DESCRIPTION:,} characters.")
        entry.fields["description"] = description[:_LONGEST_DESCRIPTION] or None
        if _flag(element, "volatility"):
            entry.notes.append("It was volatile. Here it is stored, and outlasts a restart.")
        return entry

    def _calendar(self, named: Element) -> str:
        if named.text not in self.calendar_keys:
            calendar = self.draft.add("calendars", None, named.text, f"line {named.line}")
            calendar.fields["dates"] = []
            calendar.notes.append(
                "FILL THIS IN. The XML only names this calendar, so for now it leaves nothing "
                "out. Give it dates, or holidays, weekdays, between, cron or ics instead."
            )
            self.calendar_keys[named.text] = calendar.key
        return self.calendar_keys[named.text]

    def _priority(self, element: Element, trigger: Entry) -> int:
        self.draft.note(
            f"Triggers with no priority get Quartz's default, {_DEFAULT_PRIORITY}, to keep their "
            "rank; ours is 0. A worker's queue follows priority only as far as your RabbitMQ's "
            "quorum queues do, and those of version 3 don't."
        )
        given = element.filled("priority")
        priority = whole_number(given) if given else _DEFAULT_PRIORITY
        if priority > _HIGHEST_PRIORITY:
            trigger.notes.append(f"Priority {priority} became {_HIGHEST_PRIORITY}, the highest.")
        return min(priority, _HIGHEST_PRIORITY)

    def _data(self, element: Element, entry: Entry) -> dict[str, str] | None:
        if (data_map := element.find("job-data-map")) is None:
            return None
        data_map.allow(("entry",))
        data: dict[str, str] = {}
        for item in data_map.children:
            item.allow(("key", "value"))
            key, value = item.require("key").text, item.text_of("value")
            if key in data:
                entry.notes.append(f"The data has {short_repr(key)} twice; the later value holds.")
            if value is None:
                entry.notes.append(f"The data's {short_repr(key)} is empty text; Quartz gave null.")
            data[key] = value or ""
        if self.publish is not None:
            entry.notes += placeholder_notes(list(data.values()))
        return data or None


def _key(element: Element, group_element: str, name_element: str) -> _Key:
    group = element.text_of(group_element)
    return None if group == "DEFAULT" else group, element.require(name_element).text


def _flag(parent: Element, name: str) -> bool | None:
    if (element := parent.filled(name)) is None:
        return None
    if element.text.lower() not in ("true", "false", "1", "0"):
        raise element.fault(f"<{name}> is {short_repr(element.text)}; use true or false")
    return element.text.lower() in ("true", "1")
