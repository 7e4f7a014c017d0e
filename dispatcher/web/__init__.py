"""The HTTP API and the dashboard. Importing this without the extra `web` raises `WebMissing`."""

from importlib.util import find_spec

from dispatcher.common.errors import WebMissing

if not all(map(find_spec, ("fastapi", "jinja2", "uvicorn"))):
    raise WebMissing("the dashboard is not installed; install Dispatcher with its `web` extra")

from dispatcher.web.app import create_app
from dispatcher.web.server import serve_in_background

__all__ = ["create_app", "serve_in_background"]
