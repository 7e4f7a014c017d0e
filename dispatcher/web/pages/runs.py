"""Pages about runs, and about why one did or did not happen."""

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import InvalidInput
from dispatcher.operations.lookups import parse_states
from dispatcher.operations.records import RunRecord
from dispatcher.store.run_row import State
from dispatcher.web.api.responses import Page
from dispatcher.web.dependencies import QueryTime, TheScheduler
from dispatcher.web.pages.filters import PAGE_SIZE
from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import needs

router = APIRouter()


@router.get("/runs")
@needs("read")
def runs(
    request: Request,
    scheduler: TheScheduler,
    job: str = "",
    trigger: str = "",
    batch: str = "",
    parent: str = "",
    lane: str = "",
    state: str = "",
    since: QueryTime = None,
    until: QueryTime = None,
    after: str = "",
) -> Response:
    found: list[RunRecord] = []
    problem = None
    try:
        found = scheduler.runs(
            job=job.strip() or None,
            trigger=trigger.strip() or None,
            batch=batch.strip() or None,
            parent=parent.strip() or None,
            lane=lane or None,
            state=parse_states(state or ()),
            since=since,
            until=until,
            after=after or None,
            limit=PAGE_SIZE + 1,
        )
    except InvalidInput as error:
        problem = str(error)
    typed = {"job": job, "trigger": trigger, "state": state, "since": since, "until": until}
    typed |= {"batch": batch, "parent": parent, "lane": lane}
    return page(
        request,
        "runs.html",
        runs=Page.of(found, PAGE_SIZE, lambda run: run.position),
        filters={name: text or "" for name, text in typed.items()},
        states=list(State),
        after=after,
        problem=problem,
    )


@router.get("/runs/{run_id}")
@needs("read")
def run(request: Request, scheduler: TheScheduler, run_id: str) -> Response:
    found = scheduler.get_run(run_id)
    return page(request, "run.html", run=found, story=scheduler.why(found.id))


@router.get("/why")
@needs("read")
def why(request: Request, scheduler: TheScheduler, key: str = "", at: QueryTime = None) -> Response:
    story = problem = None
    try:
        if key.strip():
            story = scheduler.why(key, at)
    except InvalidInput as error:
        problem = str(error)
    return page(request, "why.html", story=story, problem=problem, key=key, at=at or "")
