"""Pages about jobs."""

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import from_micros
from dispatcher.lifecycle import expected_jobs
from dispatcher.operations import lookups
from dispatcher.store.database.transaction import Transaction
from dispatcher.web.api.responses import Page
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.limited_scheduler import own_keys
from dispatcher.web.pages import finding, runs
from dispatcher.web.pages.rendering import PAGE_SIZE, page
from dispatcher.web.rights import needs

router = APIRouter()

_TRIGGERS = 10


def _overdue(tx: Transaction, keys: list[str]) -> list[str]:
    """Return the jobs that have not succeeded within their `expect_every`."""
    return sorted(each.job for each in expected_jobs.expected(tx, keys) if each.deadline < tx.now)


@router.get("/jobs")
@needs("read")
def listing(
    request: Request,
    scheduler: TheScheduler,
    store: UnlimitedStore,
    q: str = "",
    overdue: bool = False,
    after: str = "",
) -> Response:
    with store.read() as tx:
        late = _overdue(tx, expected_jobs.keys(tx))
    late, problem = own_keys(scheduler, "job", late), None
    found = [key for key in late if key > after] if overdue else []
    try:
        if not overdue:
            found = finding.keys(scheduler, store, "job", q, PAGE_SIZE + 1, after)
    except InvalidInput as error:
        problem = str(error)
    keys = Page.of(found, PAGE_SIZE, str)
    with store.read() as tx:
        jobs = lookups.jobs_with_keys(tx, keys.items)
    shown = {"q": q, "overdue": overdue, "after": after, "next": keys.next, "problem": problem}
    return page(request, "jobs.html", True, jobs=jobs, late=late, **shown)


@router.get("/job")
@needs("read")
def job(
    request: Request, scheduler: TheScheduler, store: UnlimitedStore, key: str, after: str = ""
) -> Response:
    found = scheduler.get_job(key)
    triggers = scheduler.triggers(job=found.key, after=after or None, limit=_TRIGGERS + 1)
    with store.read() as tx:
        succeeded_at = expected_jobs.last_successes(tx, [found.key])[found.key]
        is_overdue = bool(_overdue(tx, [found.key]))
    changes = scheduler.changes(found.key, limit=20)
    return page(
        request,
        "job.html",
        job=found,
        succeeded_at=from_micros(succeeded_at) if succeeded_at else None,
        is_overdue=is_overdue,
        triggers=Page.of(triggers, _TRIGGERS, lambda trigger: trigger.key),
        after=after,
        changes=[each for each in changes if each.kind in ("job", "runs")],
        **runs.latest(scheduler, store, job=found.key),
    )
