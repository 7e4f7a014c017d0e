"""Commands that list what is defined and what is running."""

from collections.abc import Callable, Iterator
from datetime import UTC, tzinfo
from functools import cache, partial
from operator import attrgetter
from typing import Annotated, Any

import typer

from dispatcher.cli.options import Db, Json, Timezone, open_scheduler
from dispatcher.cli.output import pause_text, print_listing, time_text, value_text
from dispatcher.cli.tables import Table
from dispatcher.definitions.announcement import declarer_of
from dispatcher.definitions.job import JobOptions
from dispatcher.operations.as_json import to_plain
from dispatcher.operations.records import JobRecord, NodeRecord, TriggerRecord
from dispatcher.operations.shared_limits import LimitRecord
from dispatcher.store.queries.limit_use import MOST_COUNTED

_PAGE = 1000

Selector = Annotated[
    str | None, typer.Argument(metavar="[KEY]", help="Only this key, 'group/*' or tag:NAME.")
]


def jobs(selector: Selector = None, db: Db = None, as_json: Json = False) -> None:
    """List jobs.

    Example: dispatcher jobs 'ops/*'
    """
    table = Table(["JOB", "HANDLER", "STATE", "OPTIONS"])
    empty = "No jobs match." if selector else "No jobs yet; `dispatcher apply FILE` adds some."
    with open_scheduler(db) as scheduler:
        print_listing(as_json, _pages(scheduler.jobs, selector), table, _job_row, empty)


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
    empty = "No triggers match." if selector or job else "No triggers yet."
    with open_scheduler(db) as scheduler:
        pages = _pages(partial(scheduler.triggers, job=job), selector)
        print_listing(as_json, pages, table, partial(_trigger_row, zone=zone), empty)


def calendars(db: Db = None, as_json: Json = False) -> None:
    """List calendars.

    Example: dispatcher calendars
    """
    with open_scheduler(db) as scheduler:
        found = scheduler.calendars()
    table, empty = Table(["CALENDAR", "MEANING"]), "No calendars yet."
    print_listing(as_json, [found], table, lambda c: [c.name, c.calendar.describe()], empty)


def limits(zone: Timezone = None, db: Db = None, as_json: Json = False) -> None:
    """List shared limits, and how full they are.

    Example: dispatcher limits
    """
    zone = zone or UTC
    table = Table(["LIMIT", "TAKEN", "RATE", "WAITING", f"HELD UNTIL ({zone})", "JOBS"], "JOBS")
    empty = "No shared limits yet; a schedule file's [limits.NAME] adds one."
    with open_scheduler(db) as scheduler:
        print_listing(as_json, [scheduler.limits()], table, partial(_limit_row, zone=zone), empty)


def feeds(db: Db = None, as_json: Json = False) -> None:
    """List feeds and delays, and whether each is being read.

    Example: dispatcher feeds
    """
    table = Table(["NAME", "KIND", "STATE", "WAITING", "JOB", "PROBLEM"])
    empty = 'No feeds or delays yet; a schedule file\'s [feeds."QUEUE"] adds one.'
    with open_scheduler(db) as scheduler:
        row = attrgetter("name", "kind", "state", "messages", "job", "problem")
        print_listing(as_json, [scheduler.feeds()], table, row, empty)


def workers(zone: Timezone = None, db: Db = None, as_json: Json = False) -> None:
    """List live schedulers and workers.

    Workers report through a scheduler, so none is listed while every scheduler is down.

    Example: dispatcher workers
    """
    zone = zone or UTC
    table = Table(["KIND", "STATE", "BUSY", f"HEARTBEAT ({zone})", "DETAILS", "ID"], "DETAILS")
    empty = "No scheduler is running, so no worker can be seen; start `dispatcher run`."
    with open_scheduler(db) as scheduler:
        print_listing(as_json, [scheduler.workers()], table, partial(_node_row, zone=zone), empty)


def _pages(fetch: Callable[..., list[Any]], selector: str | None) -> Iterator[list[Any]]:
    after = None
    while page := fetch(selector, after=after, limit=_PAGE):
        yield page
        after = page[-1].key


def _job_row(job: JobRecord) -> list[str]:
    by_origin: dict[str, list[str]] = {}
    for name, value in to_plain(job.options).items():
        is_set = name in job.origins or value != _usual_options().get(name)
        if is_set and name not in ("handler", "publish", "description"):
            # Only `persist_state` and `ordered` set another option.
            setters = (name, "persist_state", "ordered")
            origin = next(filter(None, map(job.origins.get, setters)), "")
            by_origin.setdefault(origin, []).append(f"{name}={_option_text(value)}")
    options = [
        " ".join(words) + f" ({origin})" * bool(origin) for origin, words in by_origin.items()
    ]
    publish = job.options.get("publish") or {}
    target = publish.get("routing_key") or publish.get("exchange") or ""
    what = job.handler or f"{publish.get('format', 'message')} to {target}"
    remarks = [" ".join(options), *dict.fromkeys(map(pause_text, job.pauses))]
    return [job.key, what, "paused" if job.pause else "active", "; ".join(filter(None, remarks))]


@cache
def _usual_options() -> dict[str, object]:
    return dict(to_plain(JobOptions.parse({"handler": "any"}).to_fields()))


def _option_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value)
    if isinstance(value, dict):
        return value_text(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _trigger_row(trigger: TriggerRecord, zone: tzinfo) -> list[str]:
    words = [trigger.schedule.describe()]
    if names := trigger.options.get("calendars"):
        words.append(f"calendars: {', '.join(names)}")
    if declarer_of(trigger.source):
        words.append("from the decorator")
    if trigger.pause:
        words += dict.fromkeys(map(pause_text, trigger.pauses))
    if trigger.error:
        words.append(trigger.error)
    next_fire = time_text(trigger.next_fire_at, zone)
    return [trigger.key, trigger.state, next_fire, "; ".join(words), ", ".join(trigger.jobs)]


def _limit_row(limit: LimitRecord, zone: tzinfo) -> list[str]:
    taken = f"{limit.taken}/{limit.max_concurrent}" if limit.max_concurrent else str(limit.taken)
    waiting = f"{limit.waiting:,}" + "+" * (limit.waiting >= MOST_COUNTED)
    held = time_text(limit.held_until, zone)
    return [limit.name, taken, limit.rate_limit or "", waiting, held, ", ".join(limit.jobs)]


def _node_row(node: NodeRecord, zone: tzinfo) -> list[str]:
    state = "problem" if node.problems else "standby" if node.standby else "ready"
    state = "draining" if node.draining else state
    is_worker = node.kind == "worker"
    details = [f"queues: {', '.join(node.queues)}"] if is_worker else []
    details += ["embedded"] * node.embedded + list(node.problems)
    busy = f"{node.busy}/{node.concurrency}" if is_worker else ""
    return [node.kind, state, busy, time_text(node.heartbeat_at, zone), "; ".join(details), node.id]
