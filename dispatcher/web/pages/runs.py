"""Pages about runs, and about why one did or did not happen."""

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import InvalidInput
from dispatcher.operations.records import RunRecord
from dispatcher.store.run_row import State
from dispatcher.web.api.responses import Page
from dispatcher.web.dependencies import TheScheduler
from dispatcher.web.pages.filters import PAGE_SIZE, typed_period
from dispatcher.web.pages.rendering import page, store_time

router = APIRouter()


@router.get("/runs")
def runs(
    request: Request,
    scheduler: TheScheduler,
    job: str = "",
    trigger: str = "",
    state: str = "",
    since: str = "",
    until: str = "",
    after: str = "",
) -> Response:
    found: list[RunRecord] = []
    problem = None
    try:
        start, end = typed_period(since, until, store_time(scheduler))
        found = scheduler.runs(
            job=job.strip() or None,
            trigger=trigger.strip() or None,
            state=state or (),
            since=start,
            until=end,
            after=after or None,
            limit=PAGE_SIZE + 1,
        )
    except InvalidInput as error:
        problem = str(error)
    response = page(
        request,
        "runs.html",
        runs=Page.of(found, PAGE_SIZE, lambda run: run.position),
        filters={"job": job, "trigger": trigger, "state": state, "since": since, "until": until},
        states=list(State),
        after=after,
        problem=problem,
    )
    response.status_code = 422 if problem else 200
    return response


@router.get("/runs/{run_id}")
def run(request: Request, scheduler: TheScheduler, run_id: str) -> Response:
    found = scheduler.get_run(run_id)
    return page(request, "run.html", run=found, story=scheduler.why(found.id))


@router.get("/why")
def why(request: Request, scheduler: TheScheduler, key: str = "", at: str = "") -> Response:
    story = problem = None
    try:
        if key.strip():
            story = scheduler.why(key, at=at.strip() or None)
    except InvalidInput as error:
        problem = str(error)
    response = page(request, "why.html", story=story, problem=problem, key=key, at=at)
    response.status_code = 422 if problem else 200
    return response
