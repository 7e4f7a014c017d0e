"""The page of queues and workers."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from dispatcher import diagnosis
from dispatcher.common.times import from_micros
from dispatcher.common.zones import MINUTE
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.store.queries import causes, dashboard
from dispatcher.web.dependencies import TheScheduler
from dispatcher.web.pages import charts, zones
from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import needs

router = APIRouter()

_BUCKET_MINUTES = {"1h": 1, "6h": 6, "24h": 24}
COUNTED_FOR_A_CAUSE = 10_000


@router.get("/queues")
@needs("read")
def listing(
    request: Request,
    scheduler: TheScheduler,
    period: Literal["1h", "6h", "24h"] = "1h",
    queue: str = "",
) -> Response:
    width, zone = _BUCKET_MINUTES[period] * MINUTE, zones.of(request)
    with scheduler.store.read() as tx:
        since = charts.rounded_down(tx.now, width, zone) - (charts.BUCKETS - 1) * width
        tallies = dashboard.tallies_by_bucket(tx, since, width)
        waiting = causes.counted(tx, COUNTED_FOR_A_CAUSE)
        snapshot = Snapshot(tx, zone)
        outage, nodes = snapshot.outage, snapshot.nodes
        sees_workers = snapshot.collects_heartbeats
    backlog = {each.queue: each for each in diagnosis.backlog(scheduler.store)}
    names = sorted({*backlog, *(t.queue for t in tallies)}, key=lambda name: (not name, name))
    return page(
        request,
        "queues.html",
        outage=outage,
        sees_workers=sees_workers,
        waiting=waiting,
        queues=[
            (name, backlog.get(name), charts.Totals.of(t for t in tallies if t.queue == name))
            for name in names
        ],
        series=charts.series((t for t in tallies if queue in ("", t.queue)), since, width, zone),
        since=from_micros(since),
        nodes=nodes,
        cap=diagnosis.BACKLOG_CAP,
        period=period,
        periods=_BUCKET_MINUTES,
        queue=queue,
    )
