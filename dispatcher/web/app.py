"""Builds the ASGI app from the API and the dashboard, and turns errors into responses."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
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
from dispatcher.web.probes import Probes
from dispatcher.web.proxies import Proxies
from dispatcher.web.rights import Refusal, check_right
from dispatcher.web.urls import UnderPrefix, inner_path, parse_prefix


def create_app(
    scheduler: Scheduler,
    *,
    token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    trusted_proxies: Iterable[str] = (),
    user_header: str | None = None,
    user_role: str = "none",
    path_prefix: str = "",
) -> FastAPI:
    """Return the dashboard and the API as an app to serve, or to mount under any prefix.

    `token` may do everything, and the store's named tokens what their roles allow. With neither,
    it can only be read, and only from this machine. `allowed_hosts` are the names that it answers
    to, beside localhost and IP addresses. One of `trusted_proxies` may name a user in
    `user_header`, who then has `user_role`. `path_prefix` is the path at which a proxy serves it.
    """
    proxies = Proxies(trusted_proxies, user_header, user_role)
    access = Access(scheduler.store, token, allowed_hosts, proxies)
    app = FastAPI(
        title="Dispatcher",
        version=version("dispatcher-mq"),
        dependencies=[Depends(check_right)],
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
    app.add_middleware(Guard, access=access, refuse=_on_error)
    app.add_middleware(Probes, store=scheduler.store)
    if prefix := parse_prefix(path_prefix):
        app.add_middleware(UnderPrefix, prefix=prefix)
    for kind in (Refusal, DispatcherError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _on_error)
    return app


def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return _refuse(request, error.status, error.message)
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
