"""The page of failures, grouped by job and error."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from dispatcher.common.times import from_micros, parse_duration, to_micros
from dispatcher.operations.failure_groups import failure_groups
from dispatcher.web.dependencies import UnlimitedStore
from dispatcher.web.pages.rendering import PAGE_SIZE, page
from dispatcher.web.rights import caller_of, needs

router = APIRouter()

GROUPED_AT_ONCE = 5000
_GROUPED_ON_REQUEST = 1_000_000


@router.get("/failures")
@needs("read")
def listing(
    request: Request,
    store: UnlimitedStore,
    period: Literal["1h", "24h", "7d", "all"] = "24h",
    count: bool = False,
    after: int = 0,
) -> Response:
    cap = _GROUPED_ON_REQUEST if count else GROUPED_AT_ONCE
    with store.read() as tx:
        since = 0 if period == "all" else tx.now - to_micros(parse_duration(period))
        groups, is_capped = failure_groups(tx, since, caller_of(request).only, cap)
    end = max(after, 0) + PAGE_SIZE
    return page(
        request,
        "failures.html",
        live=not count,
        groups=groups[end - PAGE_SIZE : end],
        failed=sum(each.failed for each in groups),
        retrying=sum(each.retrying for each in groups),
        kinds=len(groups),
        is_capped=is_capped,
        cap=cap,
        period=period,
        since=from_micros(since) if since else None,
        count=count or None,
        after=after,
        next=end if len(groups) > end else None,
    )
