"""The page of shared limits and lanes."""

from collections import Counter

from fastapi import APIRouter, Request, Response

from dispatcher.operations.records import instant
from dispatcher.store.lanes import SHARED_LIMITS
from dispatcher.store.queries import dashboard, limit_use
from dispatcher.web.dependencies import TheScheduler
from dispatcher.web.pages.rendering import PAGE_SIZE, page
from dispatcher.web.rights import needs
from dispatcher.web.withheld import WITHHELD, has_token

router = APIRouter()

_MOST_COUNTED = 20_000
_MOST_HELD = 1000


@router.get("/limits")
@needs("read")
def listing(request: Request, scheduler: TheScheduler) -> Response:
    with scheduler.store.read() as tx:
        sizes = Counter(dashboard.lane_sizes(tx, _MOST_COUNTED))
        failed = {(r.job, r.lane): r.id for r in limit_use.held_by_failures(tx, _MOST_HELD)}
        holds = limit_use.holds(tx, _MOST_HELD)
    held = [lane for lane in (*failed, *holds) if lane[0] != SHARED_LIMITS]
    lanes = list(dict.fromkeys([*held, *(lane for lane, _ in sizes.most_common())]))
    rows = [
        {
            "job": lane[0],
            # A lane's name comes from a run's data.
            "name": lane[1] if has_token.get() else lane[1] and WITHHELD,
            "runs": sizes[lane],
            "failed_run": failed.get(lane),
            "held_until": instant(holds.get(lane)),
        }
        for lane in lanes[: max(PAGE_SIZE, len(held))]
    ]
    is_capped = sizes.total() == _MOST_COUNTED
    shown = {"lanes": rows, "total": len(lanes), "cap": _MOST_COUNTED if is_capped else None}
    return page(request, "limits.html", True, limits=scheduler.limits(), **shown)
