"""/healthz and /readyz. A prober has no token and no host name, so these need neither."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from dispatcher.common.errors import DispatcherError
from dispatcher.store.store import Store
from dispatcher.web.urls import inner_path


class Probes:
    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._store = store
        self._is_checking = self._is_ready = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = inner_path(Request(scope)) if scope["type"] == "http" else None
        if path not in ("/healthz", "/readyz"):
            return await self._app(scope, receive, send)
        is_ok = path == "/healthz" or await self._check()
        response = PlainTextResponse("ok\n") if is_ok else PlainTextResponse("not ok\n", 503)
        return await response(scope, receive, send)

    async def _check(self) -> bool:
        # Anyone may ask, so only one check at a time takes a thread and a connection.
        if not self._is_checking:
            self._is_checking = True
            try:
                await run_in_threadpool(self._read_store)
                self._is_ready = True
            except DispatcherError:
                self._is_ready = False
            finally:
                self._is_checking = False
        return self._is_ready

    def _read_store(self) -> None:
        self._store.open()
        self._store.schema_version()
