"""Retries and cancels runs by their ids.

"All that match" first turns the filter into ids, and asks. So the answer acts on exactly the runs
that the question counted, whatever has happened since.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Literal

from fastapi import APIRouter, Request, Response

from dispatcher.common.chunks import chunks
from dispatcher.common.times import from_micros
from dispatcher.operations import search
from dispatcher.operations.cancel_move_retry import PASSED_OVER, Retry
from dispatcher.scheduler import Scheduler
from dispatcher.scheduler.in_bulk import InBulk
from dispatcher.store.logged_changes import LogEntry
from dispatcher.store.queries.matching_runs import Match
from dispatcher.store.queries.run_filter import RunFilter
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import RunRow, State
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.limited_scheduler import LimitedScheduler
from dispatcher.web.pages import forms, wording, zones
from dispatcher.web.pages.forms import MOST_IDS, Form
from dispatcher.web.pages.notices import go_to
from dispatcher.web.pages.wording import counted
from dispatcher.web.rights import needs
from dispatcher.web.run_query import Filters, RunQuery
from dispatcher.web.urls import address

router = APIRouter()

_SECONDS_TO_FIND = 10
_RETRIABLE = (State.FAILED, State.CANCELLED)
_ABOUT_LANES = (
    "A failed run counts only if it holds an ordered lane, which then goes on without it."
)


def _fit_for(action: str, wanted: RunFilter) -> list[RunFilter]:
    """Narrow a filter to the runs that the action applies to."""
    if action == "retry":
        states = [s for s in wanted.states or [State.FAILED] if s in _RETRIABLE]
        return [replace(wanted, states=states)] if states else []
    return wanted.cancellable()


@router.get("/ask/runs")
@needs("operate")
def ask(
    request: Request,
    scheduler: TheScheduler,
    store: UnlimitedStore,
    filters: Filters,
    action: Literal["retry", "cancel"],
) -> Response:
    found, floor, now = list[Match](), "", zones.now(request)

    def goes_on(count: int, seconds: float) -> bool:
        return count < MOST_IDS and seconds < _SECONDS_TO_FIND

    for each in (parts := _fit_for(action, filters.parse(scheduler, store, zones.of(request)))):
        some, its_floor = search.scanned(store, each, None, goes_on)
        found, floor = found + some, max(floor, its_floor)
    if len(found) > MOST_IDS:
        found, floor = found[:MOST_IDS], found[MOST_IDS - 1].id
    back, reached = address("/runs", **filters.given), search.made_at(floor)
    fields = {"ids": " ".join(each.id for each in found), "back": back}
    if frees_lanes := any(each.holds_lane for each in parts):
        fields["frees_lanes"] = "yes"
    lines = [
        _period(found, now) if found else f"No run that matches is one to {action}.",
        _ABOUT_LANES if frees_lanes else None,
        f"Runs made before {wording.stamp(reached, now)} are left for another time."
        if reached
        else None,
    ]
    return forms.question(
        request,
        f"{action.capitalize()} {counted(len(found), 'run')}",
        action,
        fields if found else None,
        lines,
        back,
        by_job=Counter(each.job for each in found).most_common(),
        filters=_in_words(filters, parts, now),
    )


def _period(found: list[Match], now: datetime) -> str:
    due = [each.scheduled_for for each in found]
    return wording.due_between(from_micros(min(due)), from_micros(max(due)), now)


def _in_words(filters: RunQuery, parts: list[RunFilter], now: datetime) -> dict[str, object]:
    times = {
        name: wording.stamp(from_micros(at), now)
        for name in ("since", "until", "finished_since", "finished_until")
        if parts and (at := getattr(parts[0], name)) is not None
    }
    return filters.given | times | {"state": [state for each in parts for state in each.states]}


def _chosen(
    request: Request,
    scheduler: Scheduler,
    form: Form,
    action: str,
    applies: Callable[[RunRow], bool],
) -> tuple[InBulk, list[str], list[LogEntry]]:
    """Return the ids, newest first, and an entry in the change log for each job affected."""
    ids, by_job = sorted(forms.chosen_ids(form, "run"), reverse=True), dict[str, list[str]]()
    whole: Scheduler = request.app.state.scheduler
    for some in chunks(ids):
        if isinstance(scheduler, LimitedScheduler):
            scheduler.reach.require_runs(some)
        with whole.store.read() as tx:
            for run in runs_by_id(tx, some):
                if applies(run):
                    by_job.setdefault(run.job, []).append(run.id)
    entries = [
        LogEntry("runs", job, action, f"run {own[0]}" if len(own) == 1 else f"{len(own):,} chosen")
        for job, own in by_job.items()
    ]
    return InBulk(whole, action), ids, entries


@router.post("/do/retry")
@needs("operate")
def retry(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    bulk, ids, entries = _chosen(
        request, scheduler, form, "retried", lambda run: run.state in _RETRIABLE
    )
    done = Retry(repeats_successes="alone" in form)
    # The oldest go first, so that a lane's runs keep their order.
    bulk.in_parts(ids[::-1], done.of, entries)
    return go_to(
        request,
        form.get("back", "/runs"),
        f"Retrying {counted(len(done.ids), 'run')}{_of(entries)}." if done.ids else None,
        f"Not due yet: {done.delayed:,}. Each waits for its own time." if done.delayed else None,
        *(
            f"Left {counted(n, 'run')} alone: {PASSED_OVER[why]}."
            for why, n in done.passed_over.items()
        ),
    )


@router.post("/do/cancel")
@needs("operate")
def cancel(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    frees_lanes = "frees_lanes" in form

    def applies(run: RunRow) -> bool:
        return run.finished_at is None or (frees_lanes and bool(run.holds_lane))

    bulk, ids, entries = _chosen(request, scheduler, form, "cancelled", applies)
    done = bulk.cancel_ids(ids, frees_lanes, entries)
    unmoved = len(ids) - done.cancelled - done.requested - done.lanes_freed
    sentences = {
        f"Cancelled {counted(done.cancelled, 'run')}{_of(entries)}.": done.cancelled,
        f"Asked workers to stop {counted(done.requested, 'run')}{_of(entries)}.": done.requested,
        f"Freed {counted(done.lanes_freed, 'lane')}.": done.lanes_freed,
        f"Left {counted(unmoved, 'run')} alone: already finished.": unmoved,
    }
    return go_to(request, form.get("back", "/runs"), *(text for text, n in sentences.items() if n))


def _of(entries: list[LogEntry]) -> str:
    return f" of {entries[0].key}" if len(entries) == 1 else ""
