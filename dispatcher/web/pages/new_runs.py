"""Makes runs from the dashboard, by enqueueing, firing or backfilling, and moves a waiting one."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from fastapi import APIRouter, Request, Response

from dispatcher.common.data import read_json
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_argument, parse_period, resolve_relative
from dispatcher.common.masking import refuse_masked
from dispatcher.common.times import from_micros, to_micros
from dispatcher.handlers.request import RunRequest
from dispatcher.lifecycle.firing import timeline_for
from dispatcher.operations import backfill as backfills
from dispatcher.operations import lookups
from dispatcher.store import logged_changes
from dispatcher.store.logged_changes import LogEntry
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import Origin
from dispatcher.store.store import Store
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.pages import forms, wording, zones
from dispatcher.web.pages.forms import Form
from dispatcher.web.pages.notices import go_to
from dispatcher.web.pages.wording import counted
from dispatcher.web.rights import caller_of, needs
from dispatcher.web.urls import address

router = APIRouter()


def _when(text: str, now: datetime) -> datetime:
    """Read a time that is still to come. Elsewhere, "2h" and "17:00" would mean the past."""
    zone, micros = now.tzinfo or UTC, to_micros(now)
    for spelling in (
        (f"today {text}", f"tomorrow {text}", f"in {text}", text) if text.strip() else ()
    ):
        with suppress(InvalidInput):
            at = parse_argument(resolve_relative(spelling, "time", zone, micros), "time", zone)
            if at >= now:
                return at
    raise InvalidInput(
        f"{short_repr(text)} is not a time that is still to come; "
        f"write now, in 2h, 17:00, tomorrow 09:00 or {now + timedelta(1):%Y-%m-%d %H:%M}"
    )


def _data(text: str) -> Any:
    data = read_json(text, "the data", '{"order_id": 7}') if text.strip() else None
    refuse_masked(data)
    return data


def _done(
    request: Request, store: Store, run_id: str, action: str, sentence: str, detail: str = ""
) -> Response:
    with store.read() as tx:
        jobs = [run.job for run in runs_by_id(tx, [run_id])]
    for job in jobs:
        forms.record(store, "runs", job, action, f"run {run_id}{detail}")
    return _open(request, run_id, sentence)


def _open(request: Request, run_id: str, sentence: str) -> Response:
    if caller_of(request).may("read"):
        return go_to(request, f"/runs/{run_id}", sentence)
    return go_to(request, "/enqueue", sentence, f"The run's id is {run_id}.")


@router.get("/enqueue")
@needs("enqueue")
def enqueue_form(request: Request) -> Response:
    return forms.form_page(request, "enqueue", request.query_params)


@router.post("/do/enqueue")
@needs("enqueue")
def enqueue(
    request: Request, scheduler: TheScheduler, store: UnlimitedStore, form: Form
) -> Response:
    job, when, key, priority = (form.get(n, "").strip() for n in ("job", "when", "key", "priority"))
    try:
        is_number = priority.removeprefix("-").isdecimal() and len(priority) < 10
        rank: Any = int(priority) if is_number else priority or None
        at = _when(when, zones.now(request)) if when else None
        asked = RunRequest(_data(form.get("data", "")), at=at, key=key or None, priority=rank)
        # By default, a key that is taken would change that run's data and time.
        [run] = scheduler.enqueue_many(job, [replace(asked, on_duplicate="keep") if key else asked])
    except InvalidInput as error:
        return forms.form_page(request, "enqueue", form, error)
    if key and not run.created:
        return _open(
            request, run.id, "Nothing was enqueued: this run has that key, and is unchanged."
        )
    return _done(request, store, run.id, "enqueued", f"Enqueued {job}.")


@router.post("/do/move")
@needs("enqueue")
def move(request: Request, scheduler: TheScheduler, store: UnlimitedStore, form: Form) -> Response:
    now = zones.now(request)
    try:
        at = _when(form.get("when", ""), now)
        run = scheduler.move(form.get("run", ""), key=None, job=None, at=at)
    except InvalidInput as error:
        return forms.form_page(request, "move", form, error)
    sentence, detail = f"Moved the run to {wording.stamp(at, now)}.", f" to {at:%Y-%m-%d %X} UTC"
    return _done(request, store, run.id, "moved", sentence, detail)


@router.post("/do/fire")
@needs("operate")
def fire(request: Request, scheduler: TheScheduler, store: UnlimitedStore, form: Form) -> Response:
    key = form.get("selector", "")
    if form.get("kind") == "job":
        return _done(request, store, scheduler.fire(key).id, "fired", f"Fired job {key}.")
    key = scheduler.get_trigger(key).key
    with store.write() as tx:
        row = lookups.trigger_row(tx, key)
        now = from_micros(tx.now).astimezone(timeline_for(tx, row).schedule.zone)
        ids = backfills.make_runs(tx, row, [now], origin=Origin.FIRE)
        logged_changes.log(tx, [LogEntry("trigger", key, "fired_by_hand", f"run {', '.join(ids)}")])
    request.app.state.scheduler.runtime.poke()
    target = f"/runs/{ids[0]}" if len(ids) == 1 else address("/runs", trigger=key)
    return go_to(request, target, f"Fired trigger {key}, which made {counted(len(ids), 'run')}.")


@router.get("/backfill")
@needs("operate")
def backfill_form(request: Request) -> Response:
    return forms.form_page(request, "backfill", {"missing": "yes", **request.query_params})


@router.get("/ask/backfill")
@needs("operate")
def ask_backfill(request: Request, scheduler: TheScheduler) -> Response:
    typed, now = request.query_params, zones.now(request)
    key, missing = typed.get("trigger", ""), "missing" in typed
    try:
        ends = (typed.get("start", ""), typed.get("end", "").strip() or "now")
        start, end = parse_period(*ends, now.tzinfo, to_micros(now), ("start", "end"))
        due = scheduler.backfill_instants(key, start or now, end or now, missing=missing)
        jobs = scheduler.get_trigger(key).jobs
    except InvalidInput as error:
        return forms.form_page(request, "backfill", typed, error)
    back, fields = address("/trigger", key=key), None
    lines = [f"It was not due in that time{', or every fire has a run' * missing}."]
    if due:
        fields = {"trigger": key, "start": due[0].isoformat(), "end": due[-1].isoformat()}
        fields |= {"back": back, **({"missing": "yes"} if missing else {})}
        which = "that has no run" if missing else "even if it has run already"
        lines = [
            wording.due_between(due[0], due[-1], now),
            f"This runs {', '.join(jobs)} for each fire {which}.",
        ]
    title = f"Backfill {counted(len(due), 'fire')} of {key}"
    return forms.question(request, title, "backfill", fields, lines, back)


@router.post("/do/backfill")
@needs("operate")
def backfill(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    key, start, end = (form.get(name, "") for name in ("trigger", "start", "end"))
    made = scheduler.backfill(key, start=start, end=end, missing="missing" in form)
    return go_to(
        request, form.get("back", "/"), f"Backfilled {key} with {counted(len(made), 'run')}."
    )
