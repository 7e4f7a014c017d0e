"""Serving the app on a thread of its own."""

import secrets
import socket
import threading
from collections.abc import Iterable
from typing import Self
from urllib.parse import urlencode

import uvicorn

from dispatcher.common.environment import variable
from dispatcher.common.errors import DispatcherError, InvalidInput, short_repr
from dispatcher.scheduler import Scheduler
from dispatcher.web.app import create_app
from dispatcher.web.urls import parse_prefix

DEFAULT_PORT = 8080


class WebServer:
    """A running dashboard. `url` carries the token, and `address` is the same without it."""

    def __init__(
        self,
        config: uvicorn.Config,
        listener: socket.socket,
        token: str,
        is_token_new: bool = False,
        prefix: str = "",
    ) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
        self.port: int = listener.getsockname()[1]
        self.address = f"http://{f'[{host}]' if ':' in host else host}:{self.port}{prefix}"
        self.token = token
        self.url = f"{self.address}/?{urlencode({'token': token})}"
        # A token that the user chose is a lasting secret, and printed lines end up in logs.
        self.printable_url = self.url if is_token_new else self.address
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="dispatcher-web", daemon=True
        )
        self._thread.start()
        while self._thread.is_alive() and not self._server.started:
            self._thread.join(0.01)
        if not self._server.started:
            listener.close()
            raise DispatcherError("the dashboard did not start; see the log above")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the server has stopped."""
        self._thread.join()

    def close(self) -> None:
        """Finish the requests in progress, and free the port."""
        self._server.should_exit = True
        self.wait()


def serve_in_background(
    scheduler: Scheduler,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    token: str | None = None,
    *,
    allowed_hosts: Iterable[str] = (),
    trusted_proxies: Iterable[str] = (),
    user_header: str | None = None,
    user_role: str = "none",
    path_prefix: str = "",
) -> WebServer:
    """Serve the dashboard and the API on a thread, and return once the server is listening.

    Port 0 takes a free one. With no `token` and no DISPATCHER_WEB_TOKEN, a random token is made.
    The other options are those of `create_app`.
    """
    given = token or variable("DISPATCHER_WEB_TOKEN")
    token = (given or secrets.token_urlsafe(24)).strip()
    if not (host := host.strip().strip("[]")):
        raise InvalidInput("host is empty; give 127.0.0.1, or 0.0.0.0 for every address")
    if not 0 <= port <= 65535:
        raise InvalidInput(f"port is {short_repr(port)}; use 1 to 65535, or 0 for any free one")
    app = create_app(
        scheduler,
        token=token,
        allowed_hosts=[host, *allowed_hosts],
        trusted_proxies=trusted_proxies,
        user_header=user_header,
        user_role=user_role,
        path_prefix=path_prefix,
    )
    config = uvicorn.Config(
        app,
        host=host,
        # The app reads these itself, since it must know the proxy's own address.
        proxy_headers=False,
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=5,
    )
    config.load()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise InvalidInput(
            f"cannot listen on {short_repr(host)}, port {port}: {cause}; "
            "choose another --port or --host"
        ) from None
    # Accepted sockets inherit this. Without it, each answer on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return WebServer(config, listener, token, not given, parse_prefix(path_prefix))
