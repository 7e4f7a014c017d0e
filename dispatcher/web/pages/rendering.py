"""Renders the templates. Everything is escaped, and no value is ever marked as safe."""

from functools import partial
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from dispatcher.common.times import from_micros
from dispatcher.web.pages import wording
from dispatcher.web.urls import inner_path, link

_NOT_KEPT = ("done", "token")

_templates = Environment(
    loader=PackageLoader("dispatcher.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["words"] = wording


def page(request: Request, template: str, **values: object) -> HTMLResponse:
    """Render a page. If `problem` says what is wrong with its form, the status is 422."""
    status = 422 if values.get("problem") else 200
    with request.app.state.scheduler.store.read() as tx:
        now = from_micros(tx.now)
    return _render(request, template, status, now=now, **values)


def error_page(request: Request, status: int, message: str) -> HTMLResponse:
    """Render an error without reading the store, which may be what failed."""
    return _render(request, "error.html", status, now=None, message=message)


def _render(request: Request, template: str, status: int, **values: object) -> HTMLResponse:
    query = [pair for pair in request.query_params.multi_items() if pair[0] not in _NOT_KEPT]
    text = _templates.get_template(template).render(
        link=partial(link, request),
        here=f"{quote(inner_path(request))}{'?' if query else ''}{urlencode(query)}",
        viewer=request.scope.get("dispatcher.caller"),
        notice=wording.notice(request.query_params.get("done", "")),
        status=status,
        **values,
    )
    return HTMLResponse(text, status)
