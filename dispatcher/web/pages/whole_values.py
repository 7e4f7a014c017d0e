"""Gives a value whole: as a download with its secrets masked, or to an operator with them shown."""

from typing import Any

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import refuse_unknown
from dispatcher.scheduler import Scheduler
from dispatcher.web.api.responses import Json
from dispatcher.web.dependencies import TheScheduler, UnlimitedStore
from dispatcher.web.pages import forms, values
from dispatcher.web.pages.forms import Form
from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import needs
from dispatcher.web.withheld import require_token

router = APIRouter()

_PARTS = {
    "run": ("data", "meta", "result"),
    "job": ("data", "state", "options"),
    "trigger": ("data",),
    "dead_letter": ("text", "properties"),
}


def _record(scheduler: Scheduler, kind: str, key: str, part: str) -> Any:
    refuse_unknown([kind], _PARTS, "kind")
    refuse_unknown([part], _PARTS[kind], "part")
    return getattr(scheduler, f"get_{kind}")(key)


@router.get("/download")
@needs("read")
def download(scheduler: TheScheduler, kind: str, key: str, part: str) -> Response:
    require_token("a download")
    value = getattr(_record(scheduler, kind, key, part), part)
    return Json(value, headers={"Content-Disposition": f'attachment; filename="{part}.json"'})


@router.post("/do/reveal")
@needs("operate")
def reveal(
    request: Request, scheduler: TheScheduler, store: UnlimitedStore, form: Form
) -> Response:
    """This is a POST, so that it is logged once, and no address or refresh shows it again."""
    kind, key, part = (form.get(name, "") for name in ("kind", "key", "part"))
    record = _record(scheduler, kind, key, part)
    if kind in ("job", "trigger"):
        forms.record(store, kind, record.key, "revealed", part)
    else:
        logged, name = ("runs", record.job) if kind == "run" else ("dead_letters", record.queue)
        forms.record(store, logged, name, "revealed", f"{part} of {record.id}")
    shown = {
        "title": f"The {part} of {kind.replace('_', ' ')} {key}",
        "back": form.get("back", "/"),
    }
    return page(
        request, "revealed.html", False, text=values.as_text(getattr(record, part)), **shown
    )
