"""Renders the templates. Everything is escaped, and no value is ever marked as safe."""

from functools import partial
from urllib.parse import parse_qsl, quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from dispatcher.web.access import SAFE_METHODS, Access
from dispatcher.web.pages import notices, values, wording, zones
from dispatcher.web.pages.directions import isolate_right_to_left
from dispatcher.web.rights import Caller
from dispatcher.web.urls import inner_path, link, local_link, prefix
from dispatcher.web.withheld import shown

PAGE_SIZE = 50
_RETRY_SECONDS = "5"

_templates = Environment(
    loader=PackageLoader("dispatcher.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"words": wording, "values": values}
_templates.filters["number"] = "{:,}".format


def page(request: Request, template: str, live: bool = True, **given: object) -> HTMLResponse:
    """Render a page, which refreshes itself if it is `live`.

    If `problem` says what is wrong with its form, the status is 422.
    """
    problem = given.setdefault("problem", None)
    now = zones.now(request)
    is_live = live and not problem and request.method in SAFE_METHODS
    return _render(
        request, template, 422 if problem else 200, now=now, live=is_live, **shown(given)
    )


def error_page(request: Request, status: int, message: str) -> HTMLResponse:
    """Render an error without reading the store, which may be what failed."""
    response = _render(request, "error.html", status, now=None, live=False, message=message)
    if status == 503 and request.method in SAFE_METHODS:
        response.headers["Refresh"] = _RETRY_SECONDS
    return response


def _render(request: Request, template: str, status: int, **given: object) -> HTMLResponse:
    viewer: Caller = request.scope.get("dispatcher.caller") or Caller(None, "none")
    text = _templates.get_template(template).render(
        link=partial(link, request),
        local_link=partial(local_link, request),
        # A page that only leads back to another is not one to come back to.
        here=given.get("back") or _here(request),
        split=partial(_split, request),
        is_answer=request.method not in SAFE_METHODS,
        viewer=viewer,
        has_old_token=status == 200 and Access.cookie_name(request) in request.cookies,
        zone=str(zones.of(request)),
        is_zone_chosen=zones.CHOSEN in request.cookies,
        notice=(notice := notices.waiting(request)),
        status=status,
        **given,
    )
    response = HTMLResponse(isolate_right_to_left(text), status)
    if notice:
        notices.forget(request, response)
    return response


def _here(request: Request) -> str:
    """The page to come back to, inside the app. After a form is sent, that is the form's page."""
    if request.method not in SAFE_METHODS:
        address = request.headers.get("referer", "").partition("://")[2]
        page = f"/{address.partition('/')[2]}".removeprefix(prefix(request))
        return "/" if page.startswith("/do/") else page
    query = [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
    return f"{quote(inner_path(request))}{'?' if query else ''}{urlencode(query)}"


def _split(request: Request, page: str) -> tuple[str, list[tuple[str, str]]]:
    """Return the action and the fields of a form that leads to this page."""
    path, _, query = page.partition("?")
    return local_link(request, path), parse_qsl(query)
