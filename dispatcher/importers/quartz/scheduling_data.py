"""Reads the XML files of Quartz and Quartz.NET: `job-scheduling-data`, and the older `quartz`."""

import re
from datetime import datetime, timedelta, timezone
from typing import TypeVar

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_moment
from dispatcher.importers.draft import Draft, NotCarried
from dispatcher.importers.quartz.model import Definition, Host, Job, Key, Timing, Trigger, key_of
from dispatcher.importers.quartz.schedules import span
from dispatcher.importers.quartz.xml_tree import Element

_SHARED = ("name", "group", "description", "job-data-map", "volatility", "volatile")
_JOB = (*_SHARED, "job-class", "job-type", "job-listener-ref", "durability", "durable", "recover")
# Quartz.NET 4 has these, which don't change when a trigger is due.
_NOT_CARRIED = ("execution-group", "retry-policy", "preferred-node")
_TRIGGER = (
    *(*_SHARED, *_NOT_CARRIED, "job-name", "job-group", "priority", "calendar-name"),
    *("start-time", "start-time-seconds-in-future", "end-time", "misfire-instruction"),
)
_KINDS = {
    "simple": ("repeat-count", "repeat-interval"),
    "cron": ("cron-expression", "time-zone"),
    "calendar-interval": ("repeat-interval", "repeat-interval-unit"),
    "date-interval": ("repeat-interval", "repeat-interval-unit"),  # This is version 1.8's name.
}
_CONTAINERS = ("job-scheduling-data", "quartz", "schedule", "trigger")

_D = TypeVar("_D", bound=Definition)


def read_scheduling_data(root: Element, host: Host) -> tuple[list[Job], list[Trigger]]:
    reader = _Reader(host)
    reader.read(root)
    if not reader.jobs and not reader.triggers:
        raise root.fault("it has no jobs or triggers; give a file with a <schedule>")
    for trigger in reader.triggers:
        if trigger.timing:
            trigger.timing.is_dotnet = reader.is_dotnet
    keeps_first, draft = reader.keeps_first, host.draft
    return (
        _without_duplicates(reader.jobs, keeps_first, draft),
        _without_duplicates(reader.triggers, keeps_first, draft),
    )


def whole_number(text: str, what: str, least: int = 0) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", text) or int(text) < least:
        raise InvalidInput(f"{what} is {short_repr(text)}; give a whole number from {least} up")
    return int(text)


def truth(text: str, what: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise InvalidInput(f"{what} is {short_repr(text)}; use true or false")
    return text.lower() in ("true", "1")


def instant(text: str, what: str, host: Host) -> datetime:
    moment = parse_moment(text, what)
    if not isinstance(moment, datetime):
        raise InvalidInput(f"{what} has no time of day; write it as {moment}T00:00:00")
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=host.zone())
    offset = moment.utcoffset() or timedelta(0)
    if offset % timedelta(minutes=1):
        raise NotCarried(f"{what} is before standard time began. Give a later one.")
    return moment.replace(tzinfo=timezone(offset))


class _Reader:
    def __init__(self, host: Host) -> None:
        self.jobs: list[Job] = []
        self.triggers: list[Trigger] = []
        #: Whether the first of two definitions with one key is kept.
        self.keeps_first = False
        self.is_dotnet = False
        self._host, self._draft = host, host.draft

    def read(self, parent: Element) -> None:
        for element in parent.children:
            try:
                self._read_one(element)
            except InvalidInput as error:
                self._draft.leave_out(f"line {element.line}", str(error), is_faulty=True)

    def _read_one(self, element: Element) -> None:
        # In the older format, a <job> holds its <job-detail> and its triggers.
        if element.name in _CONTAINERS or element.all("job-detail"):
            self.read(element)
        elif element.name in ("job", "job-detail"):
            self.jobs.append(self._job(element))
            self.is_dotnet |= bool(element.all("job-type"))
        elif element.name in _KINDS:
            self.triggers.append(self._trigger(element))
        elif element.name == "pre-processing-commands":
            for command in element.children:
                self._draft.note(
                    f"Line {command.line}: <{command.name}> is not carried over. "
                    "Use `dispatcher remove`, or `dispatcher apply --prune`."
                )
        elif element.name != "processing-directives":
            raise InvalidInput(f"{short_repr(element.name)} is not a job or a kind of trigger.")
        elif element.text_of("overwrite-existing-data") and not _flag(
            element, "overwrite-existing-data"
        ):
            self.keeps_first = True
            self._draft.note(
                f"Line {element.line}: <overwrite-existing-data> is false, but `apply` "
                "replaces definitions, keeping their progress. Run `dispatcher plan` first."
            )

    def _job(self, element: Element) -> Job:
        job = Job(key=_key(element, "group", "name"), place=f"line {element.line}")
        with job.left_out_if_faulty():
            element.allow(_JOB)
            _read_shared(element, job)
            # .NET writes the class's assembly after a comma.
            named = element.filled("job-type") or element.require("job-class")
            job.code = named.text.partition(",")[0].strip()
            job.recovers = _flag(element, "recover")
            job.is_durable = _flag(element, "durability") or _flag(element, "durable")
            job.notes += [
                f"The listener {short_repr(each.text)} is not carried over. Use Scheduler.listen."
                for each in element.all("job-listener-ref")
            ]
        return job

    def _trigger(self, element: Element) -> Trigger:
        trigger = Trigger(key=_key(element, "group", "name"), place=f"line {element.line}")
        with trigger.left_out_if_faulty():
            trigger.job = _key(element, "job-group", "job-name")
            element.allow((*_TRIGGER, *_KINDS[element.name]))
            _read_shared(element, trigger)
            trigger.calendar = element.text_of("calendar-name")
            if element.filled("priority"):
                trigger.priority = _number(element, "priority", -(2**31))
            trigger.parts_left_out += [f"Its <{n}>." for n in _NOT_CARRIED if element.all(n)]
            trigger.timing = self._timing(element)
        return trigger

    def _timing(self, element: Element) -> Timing:
        if element.name == "cron":
            expression = element.require("cron-expression").text
            timing = Timing("cron", cron=expression, zone=element.text_of("time-zone"))
        elif element.name == "simple":
            timing = Timing("simple", repeats=0)
            if element.filled("repeat-count") or element.filled("repeat-interval"):
                # The oldest files write a repeat count of -1 as a word.
                is_endless = "INDEFINITELY" in element.require("repeat-count").text.upper()
                timing.repeats = -1 if is_endless else _number(element, "repeat-count", -1)
                timing.interval = _number(element, "repeat-interval") if timing.repeats else 0
        else:
            timing = Timing("calendar-interval", interval=_number(element, "repeat-interval", 1))
            timing.unit = element.require("repeat-interval-unit").text.upper()
        if start := element.text_of("start-time"):
            timing.start = instant(start, "start-time", self._host)
        if end := element.text_of("end-time"):
            timing.end = instant(end, "end-time", self._host)
        if delay := element.filled("start-time-seconds-in-future"):
            if start:
                raise delay.fault(f"<start-time> and <{delay.name}> are both given; remove one")
            timing.delay = span(_number(element, delay.name) * 1000)
        timing.misfire = element.text_of("misfire-instruction") or timing.misfire
        return timing


def _read_shared(element: Element, definition: Definition) -> None:
    definition.description = element.text_of("description")
    if _flag(element, "volatility") or _flag(element, "volatile"):
        definition.notes.append("It was volatile. Here it is stored, and outlasts a restart.")
    if (data_map := element.find("job-data-map")) is None:
        return
    data_map.allow(("entry",))
    for item in data_map.children:
        item.allow(("key", "value"))
        key, value = item.require("key").text, item.text_of("value")
        if key in definition.data:
            definition.notes.append(f"The data has {short_repr(key)} twice; the later value holds.")
        definition.data[key] = value


def _without_duplicates(definitions: list[_D], keeps_first: bool, draft: Draft) -> list[_D]:
    kept: dict[Key, _D] = {}
    for each in definitions:
        if earlier := kept.get(each.key):
            loser, each = (each, earlier) if keeps_first else (earlier, each)
            draft.note(
                f"{loser.place.capitalize()}: this {short_repr(each.key[1])} is not carried over, "
                f"since the one on {each.place} has the same key."
            )
        kept[each.key] = each
    return list(kept.values())


def _key(element: Element, group_element: str, name_element: str) -> Key:
    return key_of(element.text_of(group_element), element.require(name_element).text)


def _number(parent: Element, name: str, least: int = 0) -> int:
    return whole_number(parent.require(name).text, f"<{name}>", least)


def _flag(parent: Element, name: str) -> bool:
    return truth(parent.text_of(name) or "false", f"<{name}>")
