"""API routes for jobs, triggers, calendars, limits, feeds and pauses."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import PlainTextResponse

from dispatcher.common.errors import InvalidInput, NotFound
from dispatcher.common.keys import parse_name
from dispatcher.common.masking import refuse_masked
from dispatcher.operations import records
from dispatcher.operations.apply.outcome import Applied
from dispatcher.operations.feeds import FeedRecord
from dispatcher.operations.shared_limits import LimitRecord
from dispatcher.scheduler import Scheduler
from dispatcher.web.api import requests
from dispatcher.web.api.parameters import (
    CalendarName,
    CancelRuns,
    DryRun,
    FeedQueue,
    JobKey,
    LimitName,
    OfTrigger,
    Prune,
    Selector,
    SelectorInPath,
    TakeOver,
    TriggerKey,
    fields_like,
)
from dispatcher.web.api.responses import After, Json, Limit, Page, as_sent
from dispatcher.web.api.written_back import file_fields, without_anchor
from dispatcher.web.dependencies import QueryTime, TheScheduler, UnlimitedStore
from dispatcher.web.rights import needs

router = APIRouter(tags=["definitions"])

Trigger: Any = as_sent(records.TriggerRecord)
Calendar: Any = as_sent(records.CalendarRecord)

_JOB = {"handler": "reports.send", "retries": 3}
_TRIGGER = {"job": "reports/send", "cron": "0 9 * * *", "timezone": "Europe/Berlin"}
File = Annotated[
    dict[str, Any], fields_like(jobs={"reports/send": _JOB}, triggers={"reports/daily": _TRIGGER})
]
JobFields = Annotated[dict[str, Any], fields_like(**_JOB)]
TriggerFields = Annotated[dict[str, Any], fields_like(**_TRIGGER)]
CalendarFields = Annotated[dict[str, Any], fields_like(weekdays=["sat", "sun"])]
LimitFields = Annotated[dict[str, Any], fields_like(max_concurrent=5, rate_limit="100/m")]
FeedFields = Annotated[dict[str, Any], fields_like(job="reports/send", max_backlog=1000)]


def _received(document: dict[str, Any]) -> dict[str, Any]:
    """Refuse masked secrets, and turn each `ics` into bytes: over HTTP it is never a path."""
    refuse_masked(document)
    calendars = document.get("calendars")
    for fields in calendars.values() if isinstance(calendars, dict) else ():
        text = fields.get("ics") if isinstance(fields, dict) else None
        if isinstance(text, str) and "BEGIN:VCALENDAR" in text.upper():
            fields["ics"] = text.encode(errors="replace")
    return document


def _edited(
    section: str, key: str, body: dict[str, Any], get: Callable[[str], Any]
) -> dict[str, Any] | None:
    try:
        stored = get(key)
    except NotFound:
        stored = None
    try:
        return file_fields(section, body, stored)
    except RecursionError:
        raise InvalidInput("the body is nested too deeply; flatten it") from None


def _put(scheduler: Scheduler, section: str, key: str, fields: dict[str, Any] | None) -> Json:
    if fields is None:
        return Json(Applied([], 1))
    return Json(scheduler.apply(_received({section: {key: fields}})))


def _among(listed: Sequence[Any]) -> Callable[[str], Any]:
    return lambda name: {each.name: each for each in listed}.get(parse_name(name, "name"))


def _page_after(
    listed: Iterable[Any], position: Callable[[Any], str], after: str, limit: int
) -> Json:
    found = sorted((each for each in listed if position(each) > after), key=position)
    return Json(Page.of(found, limit, position))


def _page_by_name(listed: Iterable[Any], after: str | None, limit: int) -> Json:
    start = parse_name(after, "after") if after else ""
    return _page_after(listed, lambda each: each.name, start, limit)


@router.post("/apply", response_model=Applied)
@needs("define")
def apply(
    scheduler: TheScheduler,
    document: File,
    prune: Prune = False,
    take_over: TakeOver = False,
    cancel_runs: CancelRuns = False,
) -> Json:
    """Apply a schedule file's content in one transaction. `prune` needs a `source` in it."""
    file = _received(document)
    return Json(scheduler.apply(file, prune=prune, take_over=take_over, cancel_runs=cancel_runs))


@router.post("/plan", response_model=Applied)
@needs("read")
def plan(
    scheduler: TheScheduler, document: File, prune: Prune = False, take_over: TakeOver = False
) -> Json:
    """What applying would do. Changes nothing."""
    return Json(scheduler.plan(_received(document), prune=prune, take_over=take_over))


@router.get("/export", response_class=PlainTextResponse)
@needs("define")
def export(
    scheduler: TheScheduler,
    source: Annotated[str | None, Query(description="Only what this source defined.")] = None,
) -> PlainTextResponse:
    """The definitions as a schedule file. It hides no secret, so only an admin may ask."""
    return PlainTextResponse(scheduler.export(source))


@router.get("/jobs", response_model=Page[records.JobRecord])
@needs("read")
def list_jobs(
    scheduler: TheScheduler, selector: Selector = None, after: After = None, limit: Limit = 100
) -> Json:
    """Jobs, in the order of their keys."""
    found = scheduler.jobs(selector, after=after, limit=limit + 1)
    return Json(Page.of(found, limit, lambda job: job.key))


@router.get("/jobs/{key:path}", response_model=records.JobRecord)
@needs("read")
def get_job(scheduler: TheScheduler, key: JobKey) -> Json:
    """One job, with its options, data and state."""
    return Json(scheduler.get_job(key))


@router.put("/jobs/{key:path}", response_model=Applied)
@needs("define")
def put_job(scheduler: TheScheduler, key: JobKey, fields: JobFields) -> Json:
    """Add a job or replace it, keeping its state."""
    return _put(scheduler, "jobs", key, _edited("jobs", key, fields, scheduler.get_job))


@router.delete("/jobs/{selector:path}", response_model=Applied)
@needs("define")
def remove_job(
    scheduler: TheScheduler,
    selector: SelectorInPath,
    cancel_runs: CancelRuns = False,
    take_over: TakeOver = False,
    dry_run: DryRun = False,
) -> Json:
    """Remove jobs with their triggers. One that has enqueued runs needs `cancel_runs`."""
    return Json(
        scheduler.remove_job(
            selector, cancel_runs=cancel_runs, take_over=take_over, dry_run=dry_run
        )
    )


@router.get("/triggers", response_model=Page[Trigger])
@needs("read")
def list_triggers(
    scheduler: TheScheduler,
    selector: Selector = None,
    job: Annotated[str | None, Query(description="Only those that fire this job.")] = None,
    after: After = None,
    limit: Limit = 100,
) -> Json:
    """Triggers, in the order of their keys."""
    found = scheduler.triggers(selector, job=job, after=after, limit=limit + 1)
    return Json(Page.of(found, limit, lambda trigger: trigger.key))


@router.get("/triggers/{key:path}", response_model=Trigger)
@needs("read")
def get_trigger(scheduler: TheScheduler, key: TriggerKey) -> Json:
    """One trigger, with its state and next fire."""
    return Json(scheduler.get_trigger(key))


@router.put("/triggers/{key:path}", response_model=Applied)
@needs("define")
def put_trigger(
    scheduler: TheScheduler, store: UnlimitedStore, key: TriggerKey, fields: TriggerFields
) -> Json:
    """Add a trigger or replace it, keeping its progress."""
    edited = _edited("triggers", key, fields, scheduler.get_trigger)
    if edited and "schedule" in fields:
        edited = without_anchor(store, key, edited)
    return _put(scheduler, "triggers", key, edited)


@router.delete("/triggers/{selector:path}", response_model=Applied)
@needs("define")
def remove_trigger(
    scheduler: TheScheduler, selector: SelectorInPath, dry_run: DryRun = False
) -> Json:
    """Remove triggers. Their jobs and history stay."""
    return Json(scheduler.remove_trigger(selector, dry_run=dry_run))


@router.get("/upcoming", response_model=Page[datetime])
@needs("read")
def upcoming(
    scheduler: TheScheduler,
    trigger: OfTrigger,
    count: Limit = 5,
    after: Annotated[
        QueryTime, Query(description="A time, which is the present by default.")
    ] = None,
) -> Json:
    """The next fires by the definition. `after` may be in the past."""
    found = scheduler.upcoming(trigger, count + 1, after)
    return Json(Page.of(found, count, datetime.isoformat))


@router.get("/calendars", response_model=Page[Calendar])
@needs("read")
def list_calendars(scheduler: TheScheduler, after: After = None, limit: Limit = 100) -> Json:
    """Calendars, in the order of their names."""
    return _page_by_name(scheduler.calendars(), after, limit)


@router.put("/calendars/{name:path}", response_model=Applied)
@needs("define")
def put_calendar(scheduler: TheScheduler, name: CalendarName, fields: CalendarFields) -> Json:
    """Add a calendar or replace it. `ics` is the text of a file, never its path."""
    edited = _edited("calendars", name, fields, _among(scheduler.calendars()))
    return _put(scheduler, "calendars", name, edited)


@router.delete("/calendars/{name:path}", response_model=Applied)
@needs("define")
def remove_calendar(scheduler: TheScheduler, name: CalendarName) -> Json:
    """Remove a calendar. This is refused while a trigger names it."""
    return Json(scheduler.remove_calendar(name))


@router.get("/limits", response_model=Page[LimitRecord])
@needs("read")
def list_limits(scheduler: TheScheduler, after: After = None, limit: Limit = 100) -> Json:
    """Shared limits, with how many runs have their places and how many wait."""
    return _page_by_name(scheduler.limits(), after, limit)


@router.put("/limits/{name:path}", response_model=Applied)
@needs("define")
def put_limit(scheduler: TheScheduler, name: LimitName, fields: LimitFields) -> Json:
    """Add a shared limit or replace it. The change acts at once."""
    edited = _edited("limits", name, fields, _among(scheduler.limits()))
    return _put(scheduler, "limits", name, edited)


@router.delete("/limits/{name:path}", response_model=Applied)
@needs("define")
def remove_limit(scheduler: TheScheduler, name: LimitName) -> Json:
    """Remove a shared limit. This is refused while a job names it."""
    return Json(scheduler.remove_limit(name))


@router.get("/feeds", response_model=Page[FeedRecord])
@needs("read")
def list_feeds(scheduler: TheScheduler) -> Json:
    """Feeds and delays, and whether each is taking messages in."""
    return Json(Page(scheduler.feeds()))


@router.put("/feeds/{queue:path}", response_model=Applied)
@needs("define")
def put_feed(scheduler: TheScheduler, queue: FeedQueue, fields: FeedFields) -> Json:
    """Add a feed or replace it. Each message in its queue becomes a run of its job."""
    feeds = [each for each in scheduler.feeds() if each.kind == "feed"]
    return _put(scheduler, "feeds", queue, _edited("feeds", queue, fields, _among(feeds)))


@router.delete("/feeds/{queue:path}", response_model=Applied)
@needs("define")
def remove_feed(scheduler: TheScheduler, queue: FeedQueue) -> Json:
    """Remove a feed. Its messages stay in the queue, and the runs that it has made go on."""
    return Json(scheduler.remove_feed(queue))


@router.get("/pauses", response_model=Page[records.Pause])
@needs("read")
def list_pauses(scheduler: TheScheduler, after: After = None, limit: Limit = 100) -> Json:
    """The pauses that are in force."""
    alike, positions = Counter[str](), dict[records.Pause, str]()
    for each in scheduler.pauses():
        # Only their reasons tell some pauses apart, and even a hash would confirm a guess at one.
        place = f"{each.kind}:{each.selector}:{each.paused_at.isoformat()}"
        alike[place] += 1
        positions[each] = f"{place}:{alike[place]}"
    return _page_after(positions, positions.__getitem__, after or "", limit)


@router.post("/pause", response_model=Page[records.Pause])
@needs("operate")
def pause(scheduler: TheScheduler, body: requests.Pause) -> Json:
    """Pause jobs and triggers alike, unless `kind` says."""
    return Json(Page(scheduler.pause(**dict(body))))


@router.post("/resume", response_model=records.Resumed)
@needs("operate")
def resume(scheduler: TheScheduler, body: requests.Resume) -> Json:
    """Lift a pause that was made with this selector."""
    return Json(scheduler.resume(**dict(body)))
