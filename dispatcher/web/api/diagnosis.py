"""API routes for explanations, health checks, queues, workers and the log of changes."""

from typing import Any

from fastapi import APIRouter

from dispatcher.diagnosis import Explanation, Finding, QueueBacklog, backlog
from dispatcher.operations.records import LoggedChange, NodeRecord
from dispatcher.web.api.responses import After, Json, Limit, Page, as_sent
from dispatcher.web.dependencies import QueryTime, TheScheduler
from dispatcher.web.rights import needs

router = APIRouter(tags=["diagnosis"])

Node: Any = as_sent(NodeRecord)


@router.get("/why", response_model=Explanation)
@needs("read")
def why(scheduler: TheScheduler, key: str, at: QueryTime = None) -> Json:
    """What became of a run, or of a trigger's or job's due instant: the latest, or the one `at`."""
    return Json(scheduler.why(key, at))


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
    scheduler: TheScheduler, key: str | None = None, after: After = None, limit: Limit = 100
) -> Json:
    """When definitions were added, changed, removed, paused and resumed, newest first."""
    found = scheduler.changes(key, after=after, limit=limit + 1)
    return Json(Page.of(found, limit, lambda change: change.id))
