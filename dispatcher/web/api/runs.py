"""API routes that list, make, cancel, move and retry runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Query

from dispatcher.common.errors import InvalidInput
from dispatcher.common.keys import parse_name
from dispatcher.common.masking import refuse_masked
from dispatcher.operations import batches, search
from dispatcher.operations.cancel_move_retry import Cancelled
from dispatcher.operations.records import BatchRecord, CancelCounts, RunRecord
from dispatcher.scheduler.in_bulk import Retried
from dispatcher.scheduler.run_handle import Run
from dispatcher.web.api import requests
from dispatcher.web.api.parameters import OfTrigger
from dispatcher.web.api.responses import After, Json, Limit, Page
from dispatcher.web.dependencies import RequiredQueryTime, TheScheduler, UnlimitedStore
from dispatcher.web.rights import needs
from dispatcher.web.run_query import Filters
from dispatcher.web.withheld import require_token

router = APIRouter(tags=["runs"])


@dataclass
class RunId:
    id: str


@dataclass
class RunIds:
    ids: Sequence[str]


@dataclass
class Enqueued(RunId):
    """`created` is false if the call made no run, because its key had one."""

    created: bool


@dataclass
class ManyEnqueued(RunIds):
    created: Sequence[bool]


@dataclass
class BatchEnqueued(RunIds):
    """`ids` are the members', in the order given."""

    id: str
    then: str | None


@dataclass
class RetriedIds(RunIds):
    """`delayed` of them wait for their own times. `passed_over` counts the others, by reason."""

    delayed: int
    passed_over: Mapping[str, int]


@dataclass
class Cancellation:
    outcome: Cancelled


def _idempotency_key(
    idempotency_key: Annotated[
        str | None, Header(description="Makes the request safe to repeat for a day.")
    ] = None,
) -> str | None:
    # The standard writes it in quotes, and most clients don't.
    given = idempotency_key
    return None if given is None else parse_name(given.strip('" '), "Idempotency-Key")


IdempotencyKey = Annotated[str | None, Depends(_idempotency_key)]


def _ids(runs: Sequence[Run]) -> Json:
    return Json(RunIds([run.id for run in runs]))


@router.get("/runs", response_model=search.FoundRuns)
@needs("read")
def list_runs(
    scheduler: TheScheduler,
    store: UnlimitedStore,
    filters: Filters,
    count: Annotated[bool, Query(description="Give the first page a `total`.")] = False,
    after: After = None,
    limit: Limit = 100,
) -> Json:
    """Runs and skipped ranges, newest first.

    A search that runs out of time gives a short page, with `looked_back_to` and a `next`.
    """
    wanted, seconds = filters.parse(scheduler, store, UTC), search.THOROUGH_SECONDS
    return Json(search.find_runs(store, wanted, after, limit, seconds, seconds if count else None))


@router.get("/runs/{id}", response_model=RunRecord)
@needs("read")
def get_run(
    scheduler: TheScheduler,
    id: Annotated[str, Path(description="The run's id.", examples=["RUN_ID"])],
) -> Json:
    """One run, with its data and failed attempts."""
    return Json(scheduler.get_run(id))


@router.get("/run", response_model=RunRecord)
@needs("read")
def get_run_by_key(
    scheduler: TheScheduler,
    key: Annotated[str, Query(description="The run's key.", examples=["report-7"])],
    job: Annotated[str | None, Query(description="Its job.", examples=["reports/send"])] = None,
) -> Json:
    """The job's newest run with this key. An unfinished one comes first."""
    require_token("finding a run by its key")
    return Json(scheduler.get_run(key=key, job=job))


@router.post("/enqueue", response_model=Enqueued)
@needs("enqueue")
def enqueue(scheduler: TheScheduler, body: requests.Enqueue, key: IdempotencyKey) -> Json:
    """Run a job once. If its key has a run already, `on_duplicate` says what happens."""
    [run] = scheduler.enqueue_many(body.job, [body.request(key)])
    return Json(Enqueued(run.id, run.created))


@router.post("/enqueue-many", response_model=ManyEnqueued)
@needs("enqueue")
def enqueue_many(scheduler: TheScheduler, body: requests.EnqueueMany, key: IdempotencyKey) -> Json:
    """Enqueue a run for each item, in one transaction."""
    items = [item.request(key and f"{key}/{index}") for index, item in enumerate(body.items)]
    runs = scheduler.enqueue_many(body.job, items)
    return Json(ManyEnqueued([run.id for run in runs], [run.created for run in runs]))


@router.post("/enqueue-batch", response_model=BatchEnqueued)
@needs("enqueue")
def enqueue_batch(
    scheduler: TheScheduler, body: requests.EnqueueBatch, key: IdempotencyKey
) -> Json:
    """Enqueue the items as one batch. `then` runs once, when they have all ended."""
    if key is not None:
        raise InvalidInput(
            "a batch has no key, so Idempotency-Key cannot make it safe to repeat; "
            "use the header to enqueue one run whose handler makes the batch"
        )
    batch = scheduler.enqueue_batch(
        (item.request(None, item.job or body.job) for item in body.items),
        then=body.then.request(None, body.then.job) if body.then else None,
    )
    ids = [run.id for run in batch.runs()]
    return Json(BatchEnqueued(ids, batch.id, batch.then.id if batch.then else None))


@router.get("/batches/{id}", response_model=BatchRecord)
@needs("read")
def get_batch(
    scheduler: TheScheduler,
    store: UnlimitedStore,
    id: Annotated[str, Path(description="The batch's id.", examples=["BATCH_ID"])],
) -> Json:
    """How many of a batch's members have ended in each way. `/runs?batch=ID` lists them."""
    batch = scheduler.get_batch(id)
    with store.read() as tx:
        return Json(batches.record(tx, batch.id))


@router.post("/fire", response_model=Enqueued)
@needs("operate")
def fire(scheduler: TheScheduler, body: requests.Fire, key: IdempotencyKey) -> Json:
    """Run a stored job now, beside its triggers."""
    if key is not None:
        return enqueue(scheduler, requests.Enqueue(**dict(body), after="0s"), key)
    refuse_masked(body.data)
    return Json(Enqueued(scheduler.fire(body.job, body.data).id, True))


@router.post("/cancel", response_model=Cancellation)
@needs("enqueue")
def cancel(scheduler: TheScheduler, body: requests.Cancel) -> Json:
    """Cancel a run. `cancelled` is final; `requested` means that a worker may have the run."""
    if body.batch is not None and any((body.run, body.key, body.job)):
        raise InvalidInput("give batch alone, or else a run or its key")
    target = body.run if body.batch is None else scheduler.get_batch(body.batch)
    return Json(Cancellation(scheduler.cancel(target, key=body.key, job=body.job)))


@router.post("/cancel-many", response_model=CancelCounts)
@needs("operate")
def cancel_many(scheduler: TheScheduler, body: requests.CancelMany) -> Json:
    """Cancel every unfinished run that matches, and count them. `dry_run` only counts."""
    return Json(scheduler.cancel_many(**dict(body)))


@router.post("/move", response_model=RunId)
@needs("enqueue")
def move(scheduler: TheScheduler, body: requests.Move) -> Json:
    """Give a new time to an enqueued run that has not been published."""
    return Json(RunId(scheduler.move(**dict(body)).id))


@router.post("/retry", response_model=RetriedIds)
@needs("operate")
def retry(scheduler: TheScheduler, body: requests.Retry) -> Json:
    """Run failed or cancelled runs again: all of them, or none."""
    return _retried(scheduler.retry(*body.runs, now=body.now, dry_run=body.dry_run))


@router.post("/retry-failed", response_model=RetriedIds)
@needs("operate")
def retry_failed(scheduler: TheScheduler, body: requests.RetryFailed) -> Json:
    """Run again every failed run that matches."""
    return _retried(scheduler.retry_failed(**dict(body)))


def _retried(runs: Retried) -> Json:
    return Json(RetriedIds([run.id for run in runs], runs.delayed, runs.passed_over))


@router.get("/backfill", response_model=Page[datetime])
@needs("read")
def backfill_instants(
    scheduler: TheScheduler,
    trigger: OfTrigger,
    start: Annotated[RequiredQueryTime, Query(description="The first time.", examples=["2d ago"])],
    end: Annotated[RequiredQueryTime, Query(description="The last time.", examples=["now"])],
    missing: Annotated[bool, Query(description="Leave out those that have a run.")] = False,
) -> Json:
    """The instants that a backfill would run."""
    return Json(Page(scheduler.backfill_instants(trigger, start, end, missing=missing)))


@router.post("/backfill", response_model=RunIds)
@needs("operate")
def backfill(scheduler: TheScheduler, body: requests.Backfill) -> Json:
    """Run a trigger's past instants from `start` to `end`, both included."""
    return _ids(scheduler.backfill(**dict(body)))
