"""Pages about triggers: their list, one of them, and the timeline."""

from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import from_micros, to_micros
from dispatcher.common.zones import DAY, END_OF_TIME
from dispatcher.lifecycle.firing import timeline_for
from dispatcher.operations import lookups
from dispatcher.operations.records import TriggerRecord
from dispatcher.scheduler import Scheduler
from dispatcher.store import triggers as stored
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import dashboard, trigger_states
from dispatcher.store.queries.trigger_states import STANDINGS, Standing
from dispatcher.store.store import Store
from dispatcher.store.triggers import TriggerRow
from dispatcher.web.api.responses import Page
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.limited_scheduler import LimitedScheduler
from dispatcher.web.pages import charts, finding, runs, zones
from dispatcher.web.pages.recent_fires import strips
from dispatcher.web.pages.rendering import PAGE_SIZE, page
from dispatcher.web.rights import caller_of, needs

router = APIRouter()

# Each row has 20 links.
_PAGE_SIZE = 25
_TROUBLES: tuple[Standing, ...] = ("set_aside", "overdue", "failed")


def _rows(tx: Transaction, keys: list[str]) -> list[TriggerRow]:
    found = {row.key: row for row in stored.get(tx, keys)}
    return [found[key] for key in keys if key in found]


def _table(store: Store, keys: list[str]) -> dict[str, Any]:
    with store.read() as tx:
        rows = _rows(tx, keys)
        records = lookups.trigger_records(tx, rows)
        return {
            "triggers": records,
            "strips": strips(tx, rows, 20),
            "resumed_fires": {
                row.key: _first_unpaused(tx, row, record)
                for row, record in zip(rows, records, strict=True)
            },
        }


def _counts(
    scheduler: Scheduler, store: Store, *standings: Standing | None
) -> dict[Standing | None, int]:
    """A limited token gets none, since they would count other teams' triggers."""
    if isinstance(scheduler, LimitedScheduler):
        return {}
    with store.read() as tx:
        return trigger_states.counts(tx, standings)


def most_troubled(scheduler: Scheduler, store: Store, limit: int) -> dict[str, Any]:
    """Return the values for a short table, in which triggers with problems come first."""
    counts, keys = _counts(scheduler, store, *_TROUBLES), dict[str, None]()
    for standing in (*_TROUBLES, None):
        if counts.get(standing, 1) and len(keys) < limit:
            keys |= dict.fromkeys(
                finding.keys(scheduler, store, "trigger", "", limit, "", standing)
            )
    return _table(store, list(keys)[:limit]) | {"counts": counts}


def _paused_until(trigger: TriggerRecord) -> int:
    if trigger.pause is None:
        return 0
    return to_micros(trigger.pause.until) if trigger.pause.until else END_OF_TIME


def _first_unpaused(tx: Transaction, row: TriggerRow, trigger: TriggerRecord) -> datetime | None:
    """Return a paused trigger's first real fire, if its pause has an end."""
    if trigger.state == "paused" and trigger.pause and trigger.pause.until:
        with suppress(InvalidInput):
            return timeline_for(tx, row).next_after(trigger.pause.until - timedelta.resolution)
    return None


@router.get("/triggers")
@needs("read")
def listing(
    request: Request,
    scheduler: TheScheduler,
    store: UnlimitedStore,
    q: str = "",
    state: Standing | Literal[""] = "",
    after: str = "",
) -> Response:
    keys, counts, problem = Page[str]([]), {}, None
    try:
        found = finding.keys(scheduler, store, "trigger", q, _PAGE_SIZE + 1, after, state or None)
        keys, counts = (
            Page.of(found, _PAGE_SIZE, str),
            {} if q.strip() else _counts(scheduler, store, None, *STANDINGS),
        )
    except InvalidInput as error:
        problem = str(error)
    shown = {"q": q, "state": state, "after": after, "next": keys.next, "problem": problem}
    table = _table(store, list(keys.items))
    return page(request, "triggers.html", True, counts=counts, **table, **shown)


@router.get("/trigger")
@needs("read")
def trigger(request: Request, scheduler: TheScheduler, store: UnlimitedStore, key: str) -> Response:
    found = scheduler.get_trigger(key)
    with store.read() as tx:
        row, now = lookups.trigger_row(tx, found.key), from_micros(tx.now)
        cells, resumed_fire = strips(tx, [row], 60)[row.key], _first_unpaused(tx, row, found)
    upcoming, notes = [], []
    # A trigger's schedule may be unsearchable, and its page must still open to explain that.
    with suppress(InvalidInput):
        upcoming = scheduler.upcoming(key, 6) if found.state in ("active", "paused") else []
        notes = found.schedule.notes(now)
    changes = scheduler.changes(found.key, limit=20)
    return page(
        request,
        "trigger.html",
        trigger=found,
        cells=cells,
        upcoming=[(at, to_micros(at) < _paused_until(found)) for at in upcoming],
        resumed_fire=resumed_fire,
        notes=notes,
        changes=[each for each in changes if each.kind in ("trigger", "runs")],
        **runs.latest(scheduler, store, trigger=found.key),
    )


@router.get("/timeline")
@needs("read")
def timeline(
    request: Request, scheduler: TheScheduler, store: UnlimitedStore, q: str = "", after: str = ""
) -> Response:
    is_search, keys, problem = bool(q.strip() or caller_of(request).only), [], None
    try:
        if is_search:
            keys = finding.keys(scheduler, store, "trigger", q, PAGE_SIZE + 1, after)
    except InvalidInput as error:
        problem = str(error)
    with store.read() as tx:
        soonest = [] if is_search else dashboard.soonest_triggers(tx, tx.now + DAY, PAGE_SIZE + 1)
        rows = Page.of(soonest or _rows(tx, keys), PAGE_SIZE, lambda row: row.key)
        # Triggers with equal definitions share a timeline, so its marks are found once.
        lane = cache(lambda shared, paused_until: charts.lane(shared, tx.now, paused_until))
        lanes = []
        for row, trigger in zip(rows.items, lookups.trigger_records(tx, rows.items), strict=True):
            marks = []
            if trigger.state in ("active", "paused"):
                with suppress(InvalidInput):
                    marks = lane(timeline_for(tx, row), _paused_until(trigger))
            if marks or is_search:
                lanes.append((trigger, marks, _first_unpaused(tx, row, trigger)))
        hours = charts.hours(tx.now, zones.of(request))
    shown = {"q": q.strip(), "after": after, "next": rows.next, "problem": problem}
    return page(
        request, "timeline.html", True, lanes=lanes, hours=hours, is_search=is_search, **shown
    )
