"""Builds URLs inside the app, wherever it is mounted."""

from datetime import datetime
from urllib.parse import quote, urlencode

from starlette.requests import Request


def prefix(request: Request) -> str:
    return quote(request.scope.get("root_path", "").rstrip("/"))


def inner_path(request: Request) -> str:
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", "").rstrip("/")) or "/"


def link(request: Request, path: str, /, **query: object) -> str:
    """Build a URL. Put keys in the query, since a browser would resolve "a/.." in a path."""
    given = {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in query.items()
        if value not in (None, "")
    }
    return f"{prefix(request)}{path}{'?' if given else ''}{urlencode(given, safe='/:*')}"
