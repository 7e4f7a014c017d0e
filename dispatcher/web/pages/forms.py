"""What the dashboard's actions share: reading a form, asking first, and recording who acted."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response
from starlette.datastructures import ImmutableMultiDict

from dispatcher.common.errors import InvalidInput
from dispatcher.operations.run_targets import checked_run_id
from dispatcher.store import logged_changes
from dispatcher.store.logged_changes import LogEntry
from dispatcher.store.store import Store
from dispatcher.web.pages.rendering import page

# A question's form carries this many ids within the limit on a request's size.
MOST_IDS = 100_000
_MOST_FIELDS = 1000


async def _form(request: Request) -> ImmutableMultiDict[str, str]:
    text = (await request.body()).decode(errors="replace")
    if text.count("&") >= _MOST_FIELDS:
        raise InvalidInput(f"the form has over {_MOST_FIELDS:,} fields; select fewer runs")
    return ImmutableMultiDict(parse_qsl(text))


Form = Annotated[ImmutableMultiDict[str, str], Depends(_form)]


def chosen_ids(form: Form, noun: str) -> list[str]:
    ids = dict.fromkeys(
        checked_run_id(each) for text in form.getlist("ids") for each in text.split()
    )
    if not 0 < len(ids) <= MOST_IDS:
        raise InvalidInput(f"{len(ids):,} {noun}s are selected; go back and tick 1 to {MOST_IDS:,}")
    return list(ids)


def form_page(
    request: Request, name: str, typed: Mapping[str, str], error: Exception | None = None
) -> Response:
    """Show an action's form with what was typed, and with what is wrong if it was refused."""
    return page(request, f"{name}_form.html", False, typed=typed, problem=error and str(error))


def question(
    request: Request,
    title: str,
    action: str,
    fields: Mapping[str, str] | None,
    lines: Sequence[str | None],
    back: str,
    **more: Any,
) -> Response:
    """Ask before acting. `fields` are sent with the answer, or are None if nothing would change."""
    shown = {"title": title, "action": action, "fields": fields, "back": back}
    return page(request, "question.html", False, lines=list(filter(None, lines)), **shown, **more)


def record(store: Store, kind: str, key: str, action: str, detail: str) -> None:
    """Put an action in the change log, under the viewer's name."""
    with store.write() as tx:
        logged_changes.log(tx, [LogEntry(kind, key, action, detail)])
