"""Carries a note of what was done to the next page. It is a cookie, so no link can forge one."""

from urllib.parse import quote, unquote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from dispatcher.web.urls import local_link, prefix

_COOKIE = "dispatcher-notice"
# A cookie holds 4 kB.
_LONGEST = 3500


def go_to(request: Request, page: str, *sentences: str | None) -> Response:
    response = RedirectResponse(local_link(request, page), 303)
    if text := quote(" ".join(filter(None, sentences)), safe="")[:_LONGEST]:
        path = prefix(request) or "/"
        response.set_cookie(_COOKIE, text, 60, path=path, httponly=True, samesite="strict")
    return response


def waiting(request: Request) -> str:
    """Return the note, unless another tab is only refreshing itself."""
    return (
        "" if "dispatcher-refresh" in request.headers else unquote(request.cookies.get(_COOKIE, ""))
    )


def forget(request: Request, response: Response) -> None:
    response.delete_cookie(_COOKIE, prefix(request) or "/")
