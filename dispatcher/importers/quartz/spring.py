"""Reads the Quartz jobs and triggers that a Spring bean file defines."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.importers.draft import NotCarried
from dispatcher.importers.quartz.model import Definition, Host, Job, Timing, Trigger, key_of
from dispatcher.importers.quartz.properties import THRESHOLD, misfire_threshold
from dispatcher.importers.quartz.schedules import span
from dispatcher.importers.quartz.scheduling_data import instant, truth, whole_number
from dispatcher.importers.quartz.spring_beans import Bean, BeanFile, Reference, Value
from dispatcher.importers.quartz.xml_tree import Element

# Projects often subclass these, so only the end of a class's name is matched.
_SCHEDULER_CLASS = re.compile(r"Scheduler(Factory|Accessor)Bean$")
_JOB_CLASS = re.compile(r"JobDetail(FactoryBean|Bean|Impl)?$")
_TRIGGER_CLASS = re.compile(r"Trigger(Factory)?Bean$|^org\.quartz\..*Trigger(Impl)?$")
_OWN_PACKAGES = ("org.springframework.scheduling.quartz.", "org.quartz.")

_SHARED = {"name", "group", "description", "jobDataAsMap", "jobDataMap", "beanName", "volatility"}
_JOB = _SHARED | {"jobClass", "durability", "durable", "requestsRecovery", "shouldRecover"}
_JOB |= {"targetObject", "targetBeanName", "targetClass", "targetMethod", "staticMethod"}
_JOB |= {"arguments", "concurrent"}
_TRIGGER = _SHARED | {"jobDetail", "jobName", "jobGroup", "priority", "calendarName"}
_TRIGGER |= {"startTime", "startDelay", "endTime", "misfireInstruction", "misfireInstructionName"}
_TRIGGER |= {"cronExpression", "timeZone", "repeatInterval", "repeatCount"}


def read_spring(
    root: Element, placeholders: Mapping[str, str], host: Host
) -> tuple[list[Job], list[Trigger]]:
    file = BeanFile(placeholders, host.draft)
    file.read(root)
    beans = [bean for bean in file.beans.values() if bean.is_made]
    reader = _Reader(host)
    schedulers = [bean for bean in beans if _SCHEDULER_CLASS.search(bean.class_name)]
    for scheduler in schedulers:
        reader.read_scheduler(scheduler)
    for bean in beans:
        if _JOB_CLASS.search(bean.class_name):
            reader.job(bean)
    triggers = {
        bean: reader.trigger(bean, needs_listing=bool(schedulers))
        for bean in beans
        if bean in reader.listed or _TRIGGER_CLASS.search(bean.class_name)
    }
    if not reader.jobs and not triggers:
        raise root.fault(
            "it has no beans for Quartz's jobs or triggers; give the file that has them, set "
            "spring.profiles.active with --properties, or give the URL of Quartz's database"
        )
    if any(trigger.priority is not None for trigger in triggers.values()):
        for bean, trigger in triggers.items():
            # Spring's factories have a default of their own.
            if trigger.priority is None and bean.class_name.endswith("FactoryBean"):
                trigger.priority = 0
    return list(reader.jobs.values()), list(triggers.values())


class _Reader:
    def __init__(self, host: Host) -> None:
        self.jobs: dict[Bean, Job] = {}
        #: The triggers that a scheduler lists, and whether it starts by itself.
        self.listed: dict[Bean, bool] = {}
        self._thresholds: dict[Bean, timedelta | None] = {}
        self._host = host
        self._job_keys: set[object] = set()

    def read_scheduler(self, bean: Bean) -> None:
        draft, place = self._host.draft, f"line {bean.element.line}"
        if "dataSource" in bean.properties:
            draft.note(
                "This scheduler keeps its triggers in a database. Import from its URL instead, "
                "to get their progress and pauses, and those that code has added."
            )
        try:
            triggers = bean.items("triggers")
            for trigger in triggers:
                if not isinstance(trigger, Bean):
                    name = short_repr(trigger.name if isinstance(trigger, Reference) else trigger)
                    draft.leave_out(place, f"The trigger {name} is not in this file.")
            starts = _flag(bean, "autoStartup", default=True)
        except (NotCarried, InvalidInput) as reason:
            draft.leave_out(place, f"This scheduler, and so its triggers. {reason}")
        else:
            self.listed |= {each: starts for each in triggers if isinstance(each, Bean)}
            threshold = self._threshold(bean, place)
            self._thresholds |= {each: threshold for each in triggers if isinstance(each, Bean)}

    def _threshold(self, scheduler: Bean, place: str) -> timedelta | None:
        try:
            return misfire_threshold({THRESHOLD: scheduler.entry("quartzProperties", THRESHOLD)})
        except (NotCarried, InvalidInput) as reason:
            self._host.draft.leave_out(place, f"This scheduler's misfireThreshold. {reason}")
            return None

    def job(self, bean: Bean) -> Job:
        if bean in self.jobs:
            return self.jobs[bean]
        job = self.jobs[bean] = Job(key=(None, "job"), place=f"line {bean.element.line}")
        with job.left_out_if_faulty():
            _read_key(bean, job, "job")
            job.code = bean.text("jobClass") or _method(bean)
            _read_key(bean, job, ".".join(job.code.split(".")[-2:]))
            _read_shared(bean, job, _JOB)
            if arguments := bean.items("arguments"):
                _put(job, "arguments", arguments)
                job.has_secret |= bool(bean.file.secrets)
            job.recovers = _flag(bean, "requestsRecovery") or _flag(bean, "shouldRecover")
            job.is_nonconcurrent = not _flag(bean, "concurrent", default=True)
            job.is_durable = _flag(bean, "durability", default="jobClass" not in bean.properties)
        # Two inner beans can run the same method with different arguments.
        if job.key in self._job_keys:
            job.key = (job.key[0], f"{job.key[1]}-{len(self.jobs)}")
        self._job_keys.add(job.key)
        return job

    def trigger(self, bean: Bean, needs_listing: bool) -> Trigger:
        trigger = Trigger(key=(None, "trigger"), place=f"line {bean.element.line}")
        with trigger.left_out_if_faulty():
            _read_key(bean, trigger, "trigger")
            if isinstance(detail := bean.value("jobDetail"), Bean):
                trigger.job = self.job(detail).key
            elif isinstance(detail, Reference):
                trigger.job = (None, detail.name)
            else:
                trigger.job = key_of(bean.text("jobGroup"), _required(bean, "jobName", "jobDetail"))
            _read_key(bean, trigger, trigger.job[1])
            _read_shared(bean, trigger, _TRIGGER)
            trigger.calendar = bean.text("calendarName")
            if priority := bean.text("priority"):
                trigger.priority = whole_number(priority, "priority", -(2**31))
            trigger.timing = self._timing(bean)
            trigger.misfire_threshold = self._thresholds.get(bean)
            if needs_listing and bean not in self.listed:
                raise NotCarried("No scheduler in this file lists it, so it never fired.")
            if not self.listed.get(bean, True):
                trigger.is_paused = True
                trigger.notes.append("It is paused, since its scheduler's autoStartup is false.")
        return trigger

    def _timing(self, bean: Bean) -> Timing:
        if "cronExpression" in bean.properties or "CronTrigger" in bean.class_name:
            expression = _required(bean, "cronExpression")
            timing = Timing("cron", cron=expression, zone=bean.text("timeZone"))
        elif "SimpleTrigger" in bean.class_name:
            default = "-1" if bean.class_name.endswith("Bean") else "0"
            repeats = whole_number(bean.text("repeatCount") or default, "repeatCount", -1)
            interval = whole_number(bean.text("repeatInterval") or "0", "repeatInterval")
            timing = Timing("simple", repeats=repeats, interval=interval)
        else:
            raise NotCarried(f"{short_repr(bean.class_name)} is not a cron or simple trigger.")
        if delay := whole_number(bean.text("startDelay") or "0", "startDelay"):
            timing.delay = span(delay)
        elif start := bean.text("startTime"):
            timing.start = instant(start, "startTime", self._host)
        if end := bean.text("endTime"):
            timing.end = instant(end, "endTime", self._host)
        named = bean.text("misfireInstructionName") or bean.text("misfireInstruction")
        timing.misfire = named or timing.misfire
        return timing


def _read_key(bean: Bean, definition: Definition, unnamed: str) -> None:
    definition.key = (None, next(iter(bean.names), unnamed))
    definition.key = key_of(bean.text("group"), bean.text("name") or definition.key[1])


def _read_shared(bean: Bean, definition: Definition, known: set[str]) -> None:
    definition.description = bean.text("description") or bean.element.text_of("description")
    if not bean.class_name.startswith(_OWN_PACKAGES):
        definition.notes.append(
            f"{short_repr(bean.class_name, 200)} is read as if it were Spring's own class."
        )
    definition.parts_left_out += [
        f"Its property {short_repr(name)}." for name in bean.properties if name not in known
    ]
    for name in ("jobDataMap", "jobDataAsMap"):
        data = bean.value(name)
        if isinstance(data, Bean) and data.class_name == "org.quartz.JobDataMap":
            data = next(map(bean.file.value_in, data.element.all("constructor-arg")), None)
        for key, value in data.items() if isinstance(data, dict) else [(name, data)] * bool(data):
            _put(definition, key, value)
            definition.has_secret |= bool(bean.file.secrets)


def _put(definition: Definition, key: str, value: Value) -> None:
    try:
        definition.data[key] = _plain(value)
    except NotCarried as what:
        definition.parts_left_out.append(f"The data's {short_repr(key)}, which holds {what}.")


def _plain(value: Value) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Bean):
        raise NotCarried(f"a {value.class_name or 'bean'}")
    if isinstance(value, Reference):
        raise NotCarried(f"the bean {short_repr(value.name)}")
    return value


def _method(bean: Bean) -> str:
    """Name the method that a job invokes after its class, or its bean if that is elsewhere."""
    if static := bean.text("staticMethod"):
        return static
    method, target = _required(bean, "targetMethod", "jobClass"), bean.value("targetObject")
    if name := bean.text("targetBeanName"):
        element = bean.file.named.get(name)
        target = Bean(element, bean.file) if element else Reference(name)
    if isinstance(target, Bean):
        return f"{target.class_name or next(iter(target.names), 'bean')}.{method}"
    if isinstance(target, Reference):
        return f"{target.name}.{method}"
    return f"{_required(bean, 'targetClass', 'targetObject')}.{method}"


def _required(bean: Bean, name: str, usual_name: str | None = None) -> str:
    if (text := bean.text(name)) is None:
        raise NotCarried(f"It has no {usual_name or name}. Add that property.")
    return text


def _flag(bean: Bean, name: str, default: bool = False) -> bool:
    text = (bean.text(name) or str(default)).lower()
    return truth({"yes": "1", "on": "1", "no": "0", "off": "0"}.get(text, text), name)
