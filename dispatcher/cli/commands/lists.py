"""Commands that list what is defined and what is running."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, tzinfo
from functools import cache
from typing import Annotated, TypeVar

import typer

from dispatcher.cli.options import Db, Json, Timezone, open_scheduler
from dispatcher.cli.output import note, pause_text, print_json, time_text
from dispatcher.cli.tables import Table, print_table
from dispatcher.definitions.job import JobOptions
from dispatcher.operations.as_json import to_plain
from dispatcher.operations.records import JobRecord, NodeRecord, TriggerRecord

_PAGE = 1000

Keyed = TypeVar("Keyed", JobRecord, TriggerRecord)
Selector = Annotated[
    str | None, typer.Argument(metavar="[KEY]", help="Only this key, 'group/*' or tag:NAME.")
]


def jobs(selector: Selector = None, db: Db = None, as_json: Json = False) -> None:
    """List jobs.

    Example: dispatcher jobs 'ops/*'
    """
    table = Table(["JOB", "HANDLER", "STATE", "OPTIONS"])
    with open_scheduler(db) as scheduler:
        for page in _pages(lambda after: scheduler.jobs(selector, after=after, limit=_PAGE)):
            if as_json:
                print_json(*page)
            else:
                table.print(map(_job_row, page))
    if not as_json and not table.count:
        note("No jobs match." if selector else "No jobs yet; `dispatcher apply FILE` adds some.")


def triggers(
    selector: Selector = None,
    job: Annotated[
        str | None, typer.Option("--job", metavar="KEY", help="Only this job's triggers.")
    ] = None,
    zone: Timezone = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List triggers, with their next fires.

    Example: dispatcher triggers --job ops/dump
    """
    zone = zone or UTC
    table = Table(["TRIGGER", "STATE", f"NEXT ({zone})", "SCHEDULE", "JOB"], "SCHEDULE")
    with open_scheduler(db) as scheduler:
        for page in _pages(
            lambda after: scheduler.triggers(selector, job=job, after=after, limit=_PAGE)
        ):
            if as_json:
                print_json(*page)
            else:
                table.print(_trigger_row(trigger, zone) for trigger in page)
    if not as_json and not table.count:
        note("No triggers match." if selector or job else "No triggers yet.")


def calendars(db: Db = None, as_json: Json = False) -> None:
    """List calendars.

    Example: dispatcher calendars
    """
    with open_scheduler(db) as scheduler:
        found = scheduler.calendars()
    if as_json:
        print_json(*found)
    elif found:
        print_table(["CALENDAR", "MEANING"], [[c.name, c.calendar.describe()] for c in found])
    else:
        note("No calendars yet.")


def workers(zone: Timezone = None, db: Db = None, as_json: Json = False) -> None:
    """List live schedulers and workers.

    Workers report through a scheduler, so none is listed while every scheduler is down.

    Example: dispatcher workers
    """
    zone = zone or UTC
    with open_scheduler(db) as scheduler:
        nodes = scheduler.workers()
    if as_json:
        print_json(*nodes)
    elif nodes:
        headers = ["KIND", "STATE", "BUSY", f"HEARTBEAT ({zone})", "DETAILS", "ID"]
        print_table(headers, [_node_row(node, zone) for node in nodes], "DETAILS")
    else:
        note("No scheduler is running, so no worker can be seen; start `dispatcher run`.")


def _pages(fetch: Callable[[str | None], Sequence[Keyed]]) -> Iterator[Sequence[Keyed]]:
    after = None
    while page := fetch(after):
        yield page
        after = page[-1].key


def _job_row(job: JobRecord) -> list[str]:
    options = [
        f"{name}={_option_text(value)}"
        for name, value in to_plain(job.options).items()
        if name not in ("handler", "publish", "description") and value != _usual_options().get(name)
    ]
    publish = job.options.get("publish") or {}
    target = publish.get("routing_key") or publish.get("exchange") or ""
    what = job.handler or f"{publish.get('format', 'message')} to {target}"
    remarks = [" ".join(options), pause_text(job.pause) if job.pause else ""]
    return [job.key, what, "paused" if job.pause else "active", "; ".join(filter(None, remarks))]


@cache
def _usual_options() -> dict[str, object]:
    return dict(to_plain(JobOptions.parse({"handler": "any"}).to_fields()))


def _option_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _trigger_row(trigger: TriggerRecord, zone: tzinfo) -> list[str]:
    words = [trigger.schedule.describe()]
    if names := trigger.options.get("calendars"):
        words.append(f"calendars: {', '.join(names)}")
    if trigger.pause:
        words.append(pause_text(trigger.pause))
    if trigger.error:
        words.append(trigger.error)
    next_fire = time_text(trigger.next_fire_at, zone)
    return [trigger.key, trigger.state, next_fire, "; ".join(words), ", ".join(trigger.jobs)]


def _node_row(node: NodeRecord, zone: tzinfo) -> list[str]:
    state = "problem" if node.problems else "standby" if node.standby else "ready"
    is_worker = node.kind == "worker"
    details = [f"queues: {', '.join(node.queues)}"] if is_worker else []
    details += ["embedded"] * node.embedded + list(node.problems)
    busy = f"{node.busy}/{node.concurrency}" if is_worker else ""
    return [node.kind, state, busy, time_text(node.heartbeat_at, zone), "; ".join(details), node.id]
