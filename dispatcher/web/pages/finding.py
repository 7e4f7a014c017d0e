"""The search box, and the search of jobs' and triggers' keys that other pages share."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from dispatcher.common.errors import InvalidInput
from dispatcher.common.keys import DEFAULT_GROUP, Kind, Selector, parse_key, parse_name
from dispatcher.operations import search
from dispatcher.operations.records import RunRecord
from dispatcher.scheduler import Scheduler
from dispatcher.store.ids import ID
from dispatcher.store.queries import trigger_states
from dispatcher.store.queries.trigger_states import Standing
from dispatcher.store.store import Store
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.limited_scheduler import LimitedScheduler, own_keys
from dispatcher.web.pages import runs, zones
from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import Refusal, needs
from dispatcher.web.run_query import RunQuery
from dispatcher.web.urls import link
from dispatcher.web.withheld import has_token

router = APIRouter()

_SHOWN = 10
_KEYS_AT_ONCE = 1000


def parse_search(text: str) -> Selector | str:
    """Read "group/*", "tag:name", or any part of a key."""
    if not (text := text.strip()).strip("*/"):
        return ""
    if text.startswith("tag:") or text.endswith("/*"):
        return Selector.parse(text)
    return parse_name(text, "the search").removeprefix(f"{DEFAULT_GROUP}/").strip("*")


def keys(
    scheduler: Scheduler,
    store: Store,
    kind: Kind,
    text: str,
    limit: int,
    after: str = "",
    standing: Standing | None = None,
) -> list[str]:
    """Return the first keys that a search finds and the viewer may see."""
    wanted, found = parse_search(text), list[str]()
    after = parse_key(after, "after") if after else ""
    step = _KEYS_AT_ONCE if isinstance(scheduler, LimitedScheduler) else limit
    while len(found) < limit:
        with store.read() as tx:
            some = trigger_states.keys(tx, kind, wanted, standing, after, step)
        found += own_keys(scheduler, kind, some)
        if len(some) < step:
            break
        after = some[-1]
    return found[:limit]


@router.get("/search")
@needs("read")
def anything(
    request: Request, scheduler: TheScheduler, store: UnlimitedStore, q: str = ""
) -> Response:
    """Open what the text names. Data is scanned only if nothing has that name."""
    if not (q := q.strip()):
        return RedirectResponse(link(request, "/runs"), 303)
    if ID.fullmatch(q.lower()) and (path := _page_of(scheduler, q.lower())):
        return RedirectResponse(link(request, path), 303)
    jobs, triggers, keyed = list[str](), list[str](), list[RunRecord]()
    # Text that can be no key may still be in data. A viewer with no token finds only names.
    with suppress(InvalidInput, Refusal):
        jobs = keys(scheduler, store, "job", q, _SHOWN + 1)
        triggers = keys(scheduler, store, "trigger", q, _SHOWN + 1)
        wanted = RunQuery(key=q).parse(scheduler, store, zones.of(request))
        keyed = search.find_runs(store, wanted, None, _SHOWN + 1).items
    if has_token.get() and not (jobs or triggers or keyed):
        return RedirectResponse(link(request, "/runs", data=q), 303)
    glimpses = runs.glimpses(store, keyed)
    found = {"jobs": jobs, "triggers": triggers, "runs": keyed, "glimpses": glimpses}
    return page(request, "search.html", True, q=q, most=_SHOWN, **found)


def _page_of(scheduler: Scheduler, given: str) -> str | None:
    for path, method in (
        ("runs", "get_run"),
        ("batches", "get_batch"),
        ("dead-letters", "get_dead_letter"),
    ):
        with suppress(InvalidInput, Refusal):
            getattr(scheduler, method)(given)
            return f"/{path}/{given}"
    return None
