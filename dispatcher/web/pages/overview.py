"""The front page, the timeline, the queues page, the API reference and the unlock page."""

from contextlib import suppress
from functools import cache
from typing import Literal

from fastapi import APIRouter, Request, Response

from dispatcher import diagnosis
from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import from_micros
from dispatcher.common.zones import DAY, MINUTE
from dispatcher.diagnosis.results import Finding
from dispatcher.lifecycle.firing import timeline_for
from dispatcher.operations import lookups
from dispatcher.scheduler import Scheduler
from dispatcher.store.queries import dashboard
from dispatcher.web.api.responses import Page
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.pages import charts, filters
from dispatcher.web.pages.filters import PAGE_SIZE
from dispatcher.web.pages.recent_fires import strip
from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import caller_of, needs

router = APIRouter()

_BUCKET_MINUTES = {"1h": 1, "6h": 6, "24h": 24}


@router.get("/")
@needs("read")
def front(
    request: Request, scheduler: TheScheduler, store: UnlimitedStore, q: str = "", after: str = ""
) -> Response:
    rows = Page.of(filters.trigger_rows(scheduler, store, q, after), PAGE_SIZE, lambda row: row.key)
    # Totals, findings and workers are about all jobs.
    sees_all = caller_of(request).only is None
    with store.read() as tx:
        triggers = lookups.trigger_records(tx, rows.items)
        strips = {row.key: strip(tx, row, 20) for row in rows.items}
        totals = charts.Totals.of(dashboard.tallies_by_bucket(tx, tx.now - DAY, DAY))
        yesterday = from_micros(tx.now - DAY)
    failures = [
        run
        for run in scheduler.runs(state="failed", limit=3)
        if run.finished_at and run.finished_at > yesterday
    ]
    findings = [
        each
        for each in (diagnosis.store_findings(store) if sees_all else _wide_pauses(scheduler))
        # The count of failures is left out when the page lists the failed runs.
        if each.level != "ok" and not (each.check == "failures" and failures)
    ]
    return page(
        request,
        "front.html",
        findings=sorted(findings, key=lambda each: each.level != "problem"),
        failures=failures,
        nodes=scheduler.workers() if sees_all else [],
        totals=totals if sees_all else None,
        triggers=triggers,
        strips=strips,
        q=q,
        after=after,
        next=rows.next,
    )


def _wide_pauses(scheduler: Scheduler) -> list[Finding]:
    """A limited token gets no findings of `doctor`, but must know what holds many of its jobs."""
    messages = (
        f"{each.selector!r} is paused" + (f": {each.reason}" if each.reason else ".")
        for each in scheduler.pauses()
        if each.selector.endswith("*") or each.selector.startswith("tag:")
    )
    return [Finding("pauses", "warning", message) for message in dict.fromkeys(messages)]


@router.get("/timeline")
@needs("read")
def timeline(
    request: Request, scheduler: TheScheduler, store: UnlimitedStore, q: str = "", after: str = ""
) -> Response:
    is_search = q.strip() or caller_of(request).only
    found = filters.trigger_rows(scheduler, store, q, after) if is_search else []
    with store.read() as tx:
        if not is_search:
            found = dashboard.soonest_triggers(tx, tx.now + DAY, PAGE_SIZE + 1)
        rows = Page.of(found, PAGE_SIZE, lambda row: row.key)
        # Triggers with equal definitions share a timeline, so its marks are found once.
        lane = cache(lambda shared: charts.lane(shared, tx.now))
        lanes = []
        for row, trigger in zip(rows.items, lookups.trigger_records(tx, rows.items), strict=True):
            marks = []
            if trigger.state in ("active", "paused"):
                with suppress(InvalidInput):
                    marks = lane(timeline_for(tx, row))
            if marks or is_search:
                lanes.append((trigger, marks))
        hours = charts.hours(tx.now)
    return page(
        request, "timeline.html", lanes=lanes, hours=hours, q=q.strip(), after=after, next=rows.next
    )


@router.get("/queues")
@needs("read")
def queues(
    request: Request,
    scheduler: TheScheduler,
    period: Literal["1h", "6h", "24h"] = "1h",
    queue: str = "",
) -> Response:
    width = _BUCKET_MINUTES[period] * MINUTE
    with scheduler.store.read() as tx:
        since = tx.now - tx.now % width - (charts.BUCKETS - 1) * width
        tallies = dashboard.tallies_by_bucket(tx, since, width)
    nodes = scheduler.workers()
    backlog = {each.queue: each for each in diagnosis.backlog(scheduler.store)}
    names = {*backlog, *(t.queue for t in tallies)}
    return page(
        request,
        "queues.html",
        queues=[
            (
                name,
                backlog.get(name),
                backlog[name].workers if name in backlog else 0,
                charts.Totals.of(each for each in tallies if each.queue == name),
            )
            for name in sorted(names, key=lambda name: (not name, name))
        ],
        series=charts.series((t for t in tallies if queue in ("", t.queue)), since, width),
        nodes=nodes,
        cap=diagnosis.BACKLOG_CAP,
        period=period,
        periods=_BUCKET_MINUTES,
        queue=queue,
    )


@router.get("/reference")
@needs("nothing")
def reference(request: Request) -> Response:
    return page(request, "reference.html", api=request.app.openapi())


@router.get("/unlock")
@needs("nothing")
def unlock(request: Request) -> Response:
    return page(request, "unlock.html")
