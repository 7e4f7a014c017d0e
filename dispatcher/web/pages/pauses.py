"""The page of pauses, and pausing and resuming from any page."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import InvalidInput, NotFound
from dispatcher.common.keys import Selector
from dispatcher.common.masking import masked
from dispatcher.operations.records import Pause
from dispatcher.web.dependencies import TheScheduler
from dispatcher.web.pages import forms, wording, zones
from dispatcher.web.pages.forms import Form
from dispatcher.web.pages.notices import go_to
from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import needs

router = APIRouter()

_EFFECTS = {
    "job": "A paused job's runs wait until it is resumed. Those that are running go on.",
    "trigger": "Fires that come due in the pause are skipped.",
}


@router.get("/pauses")
@needs("read")
def listing(request: Request, scheduler: TheScheduler) -> Response:
    return page(request, "pauses.html", pauses=scheduler.pauses())


@router.get("/pause")
@needs("operate")
def pause_form(request: Request) -> Response:
    return forms.form_page(request, "pause", request.query_params)


@router.post("/do/pause")
@needs("operate")
def pause(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    selector, back = form.get("selector", ""), form.get("back", "/pauses")
    options: dict[str, Any] = {
        name: form.get(name, "").strip() or None for name in ("kind", "reason", "duration")
    }
    try:
        chosen = Selector.unless_everything(selector)
        asks = not (chosen and chosen.by == "key") and "sure" not in form
        made = scheduler.pause(selector, **options, dry_run=asks)
    except InvalidInput as error:
        return forms.form_page(request, "pause", form, error)
    what, warning = _described(request, made), made[0].warning and wording.sentence(made[0].warning)
    if not asks:
        return go_to(request, back, f"Paused {what}.", warning)
    lines = [f"This pauses {what}.", warning, *(_EFFECTS[each.kind] for each in made)]
    title = f"Pause {wording.paused_things(made)}"
    return forms.question(request, title, "pause", {**form, "sure": "yes"}, lines, back)


@router.post("/do/resume")
@needs("operate")
def resume(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    """Lift the one pause that the button stood beside, or revive an unscheduled trigger."""
    selector, back = form.get("selector", ""), form.get("back", "/pauses")
    # A form leaves out an empty reason.
    reason = None if "revive" in form else form.get("reason", "")
    kind: Any = form.get("kind")
    try:
        resumed = scheduler.resume(selector, kind=kind, reason=reason)
    except NotFound:
        resumed = None
    if resumed is None or not (resumed.lifted or resumed.revived):
        return go_to(request, back, f"Nothing changed: that pause of {selector} had already ended.")
    namesakes = [each for each in scheduler.pauses() if each.selector == selector]
    remaining = wording.as_made(dict.fromkeys([*namesakes, *resumed.remaining]))
    return go_to(
        request,
        back,
        *(f"Lifted the pause of {_named(each)}." for each in wording.as_made(resumed.lifted)),
        *(f"Trigger {key} fires again." for key in resumed.revived),
        *(f"Still paused: {_described(request, each)}." for each in remaining),
    )


def _named(rows: list[Pause]) -> str:
    reason = f", for “{masked(rows[0].reason)}”" if rows[0].reason else ""
    return wording.paused_things(rows) + reason


def _described(request: Request, rows: list[Pause]) -> str:
    end: datetime | None = rows[0].until
    start = rows[0].paused_at.astimezone(zones.of(request))
    return f"{_named(rows)}, until {wording.stamp(end, start) if end else 'it is resumed'}"
