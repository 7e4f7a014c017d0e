"""Pages about batches."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import NotFound
from dispatcher.operations import batches
from dispatcher.store.queries import dashboard
from dispatcher.web.api.responses import Page
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.pages import runs
from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import needs

router = APIRouter()

# Each batch's members are counted, so a page has few.
_PAGE_SIZE = 20


@router.get("/batches")
@needs("read")
def listing(request: Request, scheduler: TheScheduler, after: str = "") -> Response:
    found, before = [], after and batches.checked_batch_id(after)
    with scheduler.store.read() as tx:
        ids = Page.of(dashboard.newest_batches(tx, before, _PAGE_SIZE + 1), _PAGE_SIZE, str)
        for batch_id in ids.items:
            with suppress(NotFound):
                record = batches.record(tx, batch_id)
                found.append((record, dashboard.a_job_of_batch(tx, batch_id)))
    return page(request, "batches.html", batches=found, after=after, next=ids.next)


@router.get("/batches/{batch_id}")
@needs("read")
def batch(
    request: Request, scheduler: TheScheduler, store: UnlimitedStore, batch_id: str
) -> Response:
    found = scheduler.get_batch(batch_id)
    with store.read() as tx:
        record = batches.record(tx, found.id)
    then = scheduler.get_run(record.then) if found.then else None
    members = runs.latest(scheduler, store, batch=found.id)
    return page(request, "batch.html", True, batch=record, then=then, **members)
