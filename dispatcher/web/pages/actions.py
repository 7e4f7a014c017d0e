"""What the dashboard's buttons do. Each goes back to its page, with a note of what was done."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import ImmutableMultiDict

from dispatcher.common.errors import InvalidInput
from dispatcher.web.dependencies import TheScheduler
from dispatcher.web.rights import needs
from dispatcher.web.urls import prefix

router = APIRouter(prefix="/do")

_MOST_FIELDS = 1000


async def _form(request: Request) -> ImmutableMultiDict[str, str]:
    text = (await request.body()).decode(errors="replace")
    if text.count("&") >= _MOST_FIELDS:
        raise InvalidInput(f"the form has over {_MOST_FIELDS:,} fields; select fewer runs")
    return ImmutableMultiDict(parse_qsl(text))


Form = Annotated[ImmutableMultiDict[str, str], Depends(_form)]


def _redirect(request: Request, path: str, done: Mapping[str, int]) -> Response:
    # The target starts with exactly one slash, so that it can't lead to another site.
    target = f"{prefix(request)}/{path.lstrip('/')}"
    note = ",".join(f"{name}:{number}" for name, number in done.items() if number)
    return RedirectResponse(f"{target}{'&' if '?' in target else '?'}done={note}", 303)


def _selected(form: Form) -> list[str]:
    if not (ids := form.getlist("run")):
        raise InvalidInput("no run is selected; go back and tick at least one")
    return list(dict.fromkeys(ids))


@router.post("/pause")
@needs("operate")
def pause(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    scheduler.pause(
        form.get("selector", ""),
        kind="job" if form.get("kind") == "job" else "trigger",
        reason=form.get("reason"),
        duration=form.get("duration", "").strip() or None,
    )
    return _redirect(request, form.get("back", ""), {"paused": 1})


@router.post("/resume")
@needs("operate")
def resume(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    # A button lifts the one pause that it stands beside. The form leaves out an empty reason.
    reason = form.get("reason", "" if "lifts" in form else None)
    left = scheduler.resume(form.get("selector", ""), reason=reason).remaining
    return _redirect(request, form.get("back", ""), {"still_paused" if left else "resumed": 1})


@router.post("/fire")
@needs("operate")
def fire(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    if form.get("kind") == "job":
        runs = [scheduler.fire(form.get("selector", ""))]
    else:
        trigger = scheduler.get_trigger(form.get("selector", ""))
        runs = [scheduler.fire(job, trigger.data) for job in trigger.jobs]
    return _redirect(
        request, f"runs/{runs[0].id}" if len(runs) == 1 else "runs", {"fired": len(runs)}
    )


@router.post("/retry")
@needs("operate")
def retry(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    ids = _selected(form)
    fit = [each for each in ids if scheduler.get_run(each).state in ("failed", "cancelled")]
    done = {"retried": len(fit), "delayed": scheduler.retry(*fit).delayed}
    return _redirect(request, form.get("back", ""), done | {"passed": len(ids) - len(fit)})


@router.post("/retry-failed")
@needs("operate")
def retry_failed(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    names = ("job", "trigger", "batch", "parent", "since", "until")
    filters: dict[str, Any] = {name: form.get(name, "").strip() or None for name in names}
    retried = scheduler.retry_failed(**filters, lane=form.get("lane") or None)
    done = {"retried": len(retried), "not_retried": sum(retried.passed_over.values())}
    return _redirect(request, form.get("back", ""), done)


@router.post("/cancel")
@needs("operate")
def cancel(request: Request, scheduler: TheScheduler, form: Form) -> Response:
    outcomes: Counter[str] = Counter(scheduler.cancel(each) for each in _selected(form))
    return _redirect(request, form.get("back", ""), outcomes)
