"""The front page, and the lists of all problems and of all changes."""

from fastapi import APIRouter, Request, Response

from dispatcher import diagnosis
from dispatcher.common.zones import DAY
from dispatcher.diagnosis.results import Finding
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.operations.failure_groups import failure_groups
from dispatcher.store.queries import causes, dashboard
from dispatcher.store.store import Store
from dispatcher.web.api.responses import Page
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.pages import charts, queues, triggers, zones
from dispatcher.web.pages.rendering import PAGE_SIZE, page
from dispatcher.web.rights import caller_of, needs

router = APIRouter()

_TRIGGERS = 10
# The other pages count further.
_MOST_RUNS = 10_000
_MOST_FAILURES = 2000


@router.get("/")
@needs("read")
def front(request: Request, scheduler: TheScheduler, store: UnlimitedStore) -> Response:
    # Totals, findings and workers are about all jobs.
    only = caller_of(request).only
    with store.read() as tx:
        tallies = [] if only else dashboard.tallies_by_bucket(tx, tx.now - DAY, DAY)
        groups, is_capped = failure_groups(tx, tx.now - DAY, only, _MOST_FAILURES)
        waiting = causes.counted(tx, queues.COUNTED_FOR_A_CAUSE, only)
    return page(
        request,
        "front.html",
        # The page shows the failures themselves.
        findings=_outage(request, store)
        if only
        else [f for f in _findings(request, store) if f.check != "failures"],
        groups=sorted(groups, key=lambda each: -each.failed - each.retrying),
        is_capped=is_capped,
        pauses=scheduler.pauses(),
        waiting=waiting,
        nodes=[] if only else scheduler.workers(),
        totals=None if only else charts.Totals.of(tallies),
        **triggers.most_troubled(scheduler, store, _TRIGGERS),
    )


@router.get("/problems")
@needs("read")
def problems(request: Request, scheduler: TheScheduler) -> Response:
    return page(request, "problems.html", findings=_findings(request, scheduler.store, True))


def _outage(request: Request, store: Store) -> list[Finding]:
    """Of all the findings, this one alone concerns every team and names none."""
    with store.read() as tx:
        told = Snapshot(tx, zones.of(request)).outage
    return [Finding("outage", "problem", told.lines[0], told.advice)] if told else []


def _findings(request: Request, store: Store, in_full: bool = False) -> list[Finding]:
    found = diagnosis.store_findings(
        store, in_full=in_full, zone=zones.of(request), most_runs=_MOST_RUNS
    )
    return sorted((f for f in found if f.level != "ok"), key=lambda f: f.level != "problem")


@router.get("/changes")
@needs("read")
def changes(request: Request, scheduler: TheScheduler, key: str = "", after: str = "") -> Response:
    found = scheduler.changes(key or None, after=after or None, limit=PAGE_SIZE + 1)
    listed = Page.of(found, PAGE_SIZE, lambda change: change.id)
    return page(request, "changes.html", changes=listed, key=key, after=after)
