"""Pages about jobs and triggers."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import from_micros
from dispatcher.operations import lookups
from dispatcher.web.api.responses import Page
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.pages import filters
from dispatcher.web.pages.filters import PAGE_SIZE
from dispatcher.web.pages.recent_fires import strip
from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import needs

router = APIRouter()


@router.get("/trigger")
@needs("read")
def trigger(request: Request, scheduler: TheScheduler, store: UnlimitedStore, key: str) -> Response:
    found = scheduler.get_trigger(key)
    with store.read() as tx:
        cells = strip(tx, lookups.trigger_row(tx, found.key), 60)
        now = from_micros(tx.now)
    upcoming, notes = [], []
    # A trigger's schedule may be unsearchable, and its page must still open to explain that.
    with suppress(InvalidInput):
        upcoming = scheduler.upcoming(key, 6) if found.state in ("active", "paused") else []
        notes = found.schedule.notes(now)
    return page(
        request,
        "trigger.html",
        trigger=found,
        cells=cells,
        upcoming=upcoming,
        notes=notes,
        runs=scheduler.runs(trigger=key, limit=10),
        changes=[each for each in scheduler.changes(found.key, limit=20) if each.kind == "trigger"],
    )


@router.get("/jobs")
@needs("read")
def jobs(
    request: Request, scheduler: TheScheduler, store: UnlimitedStore, q: str = "", after: str = ""
) -> Response:
    found = Page.of(filters.jobs(scheduler, store, q, after), PAGE_SIZE, lambda job: job.key)
    return page(request, "jobs.html", jobs=found.items, q=q, after=after, next=found.next)


@router.get("/job")
@needs("read")
def job(request: Request, scheduler: TheScheduler, key: str, after: str = "") -> Response:
    found = scheduler.get_job(key)
    triggers = scheduler.triggers(job=key, after=after or None, limit=11)
    return page(
        request,
        "job.html",
        job=found,
        triggers=Page.of(triggers, 10, lambda trigger: trigger.key),
        after=after,
        runs=scheduler.runs(job=found.key, limit=10),
        changes=[each for each in scheduler.changes(found.key, limit=20) if each.kind == "job"],
    )
