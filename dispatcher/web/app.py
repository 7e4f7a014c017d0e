"""Builds the ASGI app from the API and the dashboard, and turns errors into responses."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from dispatcher.common.errors import (
    DispatcherError,
    InvalidInput,
    NotFound,
    StoreRefused,
    short_repr,
)
from dispatcher.scheduler import Scheduler
from dispatcher.web import api, pages
from dispatcher.web.access import Access
from dispatcher.web.api.responses import Json
from dispatcher.web.middleware import Guard
from dispatcher.web.pages.rendering import error_page
from dispatcher.web.urls import inner_path


def create_app(
    scheduler: Scheduler, *, token: str | None = None, allowed_hosts: Iterable[str] = ()
) -> FastAPI:
    """Return the dashboard and the API as an app to serve, or to mount under any prefix.

    Without the token, it can only be read, and only from this machine. `allowed_hosts` are the
    names that it answers to, beside localhost and IP addresses.
    """
    app = FastAPI(
        title="Dispatcher",
        version=version("dispatcher-mq"),
        openapi_url="/api/openapi.json",
        # FastAPI's documentation pages are off, because they load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        # Keep a link's token, and the values of a refused body, out of the host's telemetry.
        telemetry={"logs": False, "exclude": lambda scope: b"token=" in scope["query_string"]},
    )
    app.state.scheduler = scheduler
    app.include_router(api.router)
    app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_middleware(Guard, access=Access(token, allowed_hosts), refuse=_refuse)
    for kind in (DispatcherError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _on_error)
    return app


def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = _refuse(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        # The error's own text would repeat the input, which may hold a secret.
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        reason = first["msg"].removeprefix("Value error, ")
        return _refuse(request, 422, f"{short_repr(place)}: {reason}")
    if isinstance(error, NotFound):
        return _refuse(request, 404, str(error))
    ours = isinstance(error, StoreRefused) or not isinstance(error, InvalidInput)
    return _refuse(request, 503 if ours else 422, str(error))


def _refuse(request: Request, status: int, message: str) -> Response:
    response: Response
    if inner_path(request).startswith("/api/"):
        response = Json({"error": message}, status)
    else:
        response = error_page(request, status, message)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
