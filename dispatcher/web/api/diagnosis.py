"""API routes for explanations, health checks, queues, workers and the log of changes."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from dispatcher.diagnosis import Explanation, Finding, QueueBacklog, backlog
from dispatcher.operations.records import LoggedChange, NodeRecord
from dispatcher.web.api.responses import After, Json, Limit, Page, as_sent
from dispatcher.web.dependencies import QueryTime, TheScheduler
from dispatcher.web.rights import needs
from dispatcher.web.withheld import explained

router = APIRouter(tags=["diagnosis"])

Node: Any = as_sent(NodeRecord)


@router.get("/why", response_model=Explanation)
@needs("read")
def why(
    scheduler: TheScheduler,
    key: Annotated[
        str,
        Query(
            description="The key, id or name of a trigger, job, run, batch or feed.",
            examples=["reports/daily"],
        ),
    ],
    at: Annotated[
        QueryTime, Query(description="A time, or a date for its whole day.", examples=["yesterday"])
    ] = None,
    timezone: Annotated[
        str | None, Query(description="The zone of `at`, which is the trigger's by default.")
    ] = None,
) -> Json:
    """What became of a run, or of a trigger's or job's due instant: the latest, or the one `at`."""
    return Json(explained(scheduler, key, at, timezone or None))


@router.get("/doctor", response_model=Page[Finding])
@needs("read")
def doctor(scheduler: TheScheduler) -> Json:
    """Every check of `dispatcher doctor`."""
    return Json(Page(scheduler.doctor()))


@router.get("/queues", response_model=Page[QueueBacklog])
@needs("read")
def list_queues(scheduler: TheScheduler) -> Json:
    """Each queue's unstarted and running runs, and its workers."""
    return Json(Page(backlog(scheduler.store)))


@router.get("/workers", response_model=Page[Node])
@needs("read")
def list_workers(scheduler: TheScheduler) -> Json:
    """Live schedulers and workers."""
    return Json(Page(scheduler.workers()))


@router.get("/changes", response_model=Page[LoggedChange])
@needs("read")
def list_changes(
    scheduler: TheScheduler,
    key: Annotated[str | None, Query(description="Only the changes to this key.")] = None,
    after: After = None,
    limit: Limit = 100,
) -> Json:
    """When definitions were added, changed, removed, paused and resumed, newest first."""
    found = scheduler.changes(key, after=after, limit=limit + 1)
    return Json(Page.of(found, limit, lambda change: change.id))
