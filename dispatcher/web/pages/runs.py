"""Pages about runs, and about why one did or did not happen."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import InvalidInput
from dispatcher.operations import search
from dispatcher.operations.records import RunRecord
from dispatcher.operations.search import QUICK_SECONDS, THOROUGH_SECONDS, FoundRuns
from dispatcher.scheduler import Scheduler
from dispatcher.store.queries import dashboard, trigger_states
from dispatcher.store.run_row import State
from dispatcher.store.store import Store
from dispatcher.web.dependencies import QueryTime, TheScheduler, UnlimitedStore
from dispatcher.web.limited_scheduler import own_keys
from dispatcher.web.pages import values, zones
from dispatcher.web.pages.rendering import PAGE_SIZE, page
from dispatcher.web.rights import needs
from dispatcher.web.run_query import Filters, RunQuery
from dispatcher.web.withheld import explained, has_token

router = APIRouter()

_LATEST = 10


def glimpses(store: Store, runs: Sequence[RunRecord]) -> dict[str, str]:
    if not (runs and has_token.get()):
        return {}
    with store.read() as tx:
        starts = dashboard.data_starts(tx, [run.id for run in runs])
    return {run_id: values.glimpse(start) for run_id, start in starts.items()}


def latest(scheduler: Scheduler, store: Store, **filters: Any) -> dict[str, Any]:
    """Return the values for a short table of runs."""
    runs = scheduler.runs(**filters, limit=_LATEST)
    return {"runs": runs, "glimpses": glimpses(store, runs)}


@router.get("/runs")
@needs("read")
def listing(
    request: Request,
    scheduler: TheScheduler,
    store: UnlimitedStore,
    filters: Filters,
    after: str = "",
    count: bool = False,
) -> Response:
    found, alike, problem = FoundRuns([]), list[str](), None
    # Whoever searches in text, or asks for more, will wait a little.
    is_slow = bool(count or filters.data or filters.error)
    finding = THOROUGH_SECONDS if is_slow or after else QUICK_SECONDS
    counting = THOROUGH_SECONDS if is_slow else QUICK_SECONDS
    try:
        wanted = filters.parse(scheduler, store, zones.of(request))
        found = search.find_runs(store, wanted, after or None, PAGE_SIZE, finding, counting)
        if not found.items and wanted.job_key:
            with store.read() as tx:
                alike = trigger_states.keys(tx, "job", wanted.job_key, None, None, _LATEST)
    except InvalidInput as error:
        problem = str(error)
    return page(
        request,
        "runs.html",
        live=not (is_slow or after),
        found=found,
        glimpses=glimpses(store, found.items),
        alike=[key for key in own_keys(scheduler, "job", alike) if key != filters.job.strip()],
        filters=filters.given,
        states=["unfinished", *State],
        after=after,
        is_counted=is_slow,
        problem=problem,
    )


@router.get("/runs/{run_id}")
@needs("read")
def run(request: Request, scheduler: TheScheduler, store: UnlimitedStore, run_id: str) -> Response:
    found, zone = scheduler.get_run(run_id), zones.of(request)
    same_key = []
    if found.key is not None and has_token.get():
        wanted = RunQuery(job=found.job, key=found.key).parse(scheduler, store, zone)
        same_key = search.find_runs(store, wanted, None, _LATEST, QUICK_SECONDS).items
    same_key = [each for each in same_key if each.id != found.id]
    following = scheduler.runs(parent=found.id, limit=_LATEST)
    return page(
        request,
        "run.html",
        live=found.finished_at is None,
        run=found,
        story=scheduler.why(found.id, timezone=str(zone)),
        same_key=same_key,
        following=following,
        glimpses=glimpses(store, same_key + following),
    )


@router.get("/why")
@needs("read")
def why(request: Request, scheduler: TheScheduler, key: str = "", at: QueryTime = None) -> Response:
    story = problem = None
    try:
        if key.strip():
            story = explained(scheduler, key, at, str(zones.of(request)))
    except InvalidInput as error:
        problem = str(error)
    return page(request, "why.html", story=story, problem=problem, key=key, at=at or "")
