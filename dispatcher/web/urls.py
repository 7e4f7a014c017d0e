"""Builds URLs inside the app, wherever it is mounted."""

import re
from datetime import datetime
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from dispatcher.common.errors import InvalidInput, short_repr


def prefix(request: Request) -> str:
    return quote(request.scope.get("root_path", "").rstrip("/"))


def inner_path(request: Request) -> str:
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", "").rstrip("/")) or "/"


def link(request: Request, path: str, /, **query: object) -> str:
    return prefix(request) + address(path, **query)


def local_link(request: Request, page: str) -> str:
    """Build a URL from a page that the client named, such that it can't lead to another site."""
    # Browsers drop tabs and line ends, and read a backslash as a slash, so those are escaped.
    return f"{prefix(request)}/{quote(page, safe='/?&=%:*+,').lstrip('/')}"


def address(path: str, /, **query: object) -> str:
    """Build a URL inside the app. Put keys in the query, as a browser resolves "a/.." in a path."""
    given = {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in query.items()
        if value not in (None, "", [])
    }
    return f"{path}{'?' if given else ''}{urlencode(given, doseq=True, safe='/:*')}"


def parse_prefix(text: str) -> str:
    """Return a path prefix with one slash before it and none after, or nothing for the root."""
    parts = [part for part in text.strip().split("/") if part]
    if not all(re.fullmatch(r"[\w~-][\w.~-]*", part, re.ASCII) for part in parts):
        raise InvalidInput(
            f"the path prefix {short_repr(text)} is not a plain path; write it as in /dispatcher"
        )
    return "".join(f"/{part}" for part in parts)


class UnderPrefix:
    """Serves the app under a prefix, whether or not the proxy has taken that off the path."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = scope["path"]
            if f"{path}/".startswith(f"{self._prefix}/"):
                path = path.removeprefix(self._prefix) or "/"
            scope.update(root_path=self._prefix, path=self._prefix + path)
        await self._app(scope, receive, send)
