"""Liveness, readiness and Prometheus metrics over HTTP, for a worker or a scheduler."""

import logging
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr

log = logging.getLogger(__name__)

_TEXT = "text/plain; charset=utf-8"
_MAX_CLIENTS = 32

Answer = tuple[int, str, bytes]


def metrics_registry(*collectors: Any) -> Any:
    """A Prometheus registry with these collectors, or None without the `metrics` extra."""
    try:
        from prometheus_client import CollectorRegistry, ProcessCollector
    except ImportError:
        return None
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    for collector in collectors:
        registry.register(collector)
    return registry


class _Requests(BaseHTTPRequestHandler):
    server: "Monitor"
    timeout = 5

    def do_GET(self) -> None:
        status, content_type, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would drown the log."""


class Monitor(ThreadingTCPServer):
    """A running server. `close` it, or use it as a context manager."""

    daemon_threads = True
    allow_reuse_address = True

    def __init__(
        self, host: str, port: int, checks: dict[str, Callable[[], bool]], registry: Any
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Requests)
        self.port: int = self.server_address[1]
        self._checks = checks
        self._registry = registry
        self._clients = threading.Semaphore(_MAX_CLIENTS)
        threading.Thread(target=self.serve_forever, name="monitor", daemon=True).start()

    def answer(self, path: str) -> Answer:
        try:
            if check := self._checks.get(path):
                return (200, _TEXT, b"ok\n") if check() else (503, _TEXT, b"not ok\n")
            if path == "/metrics":
                return self._metrics()
        except Exception as error:
            log.warning("cannot answer %s: %s", path, error)
            return 503, _TEXT, b"not available; see the log\n"
        return 404, _TEXT, b"try /healthz, /readyz or /metrics\n"

    def _metrics(self) -> Answer:
        if self._registry is None:
            return 501, _TEXT, b"for metrics, install Dispatcher with its `metrics` extra\n"
        from prometheus_client import generate_latest

        return 200, "text/plain; version=0.0.4; charset=utf-8", generate_latest(self._registry)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._clients.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError as error:
            log.debug("a monitoring client went away: %s", error)
        finally:
            self._clients.release()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def __exit__(self, *_: object) -> None:
        self.close()


def serve_monitor(
    port: int,
    host: str = "127.0.0.1",
    *,
    is_live: Callable[[], bool],
    is_ready: Callable[[], bool],
    registry: Any = None,
) -> Monitor:
    """Serve /healthz, /readyz and /metrics in the background. Port 0 takes any free port."""
    try:
        monitor = Monitor(host, port, {"/healthz": is_live, "/readyz": is_ready}, registry)
    except (OSError, OverflowError, TypeError) as error:
        raise InvalidInput(
            f"cannot listen on {short_repr(host)}, port {port}: {error}; "
            "choose another --monitor-port or --monitor-host"
        ) from None
    log.info("monitoring on http://%s:%d", f"[{host}]" if ":" in host else host, monitor.port)
    return monitor
