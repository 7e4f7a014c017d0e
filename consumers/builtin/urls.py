"""`dispatcher.call_url`: one HTTP request to a host that the worker's options name.

http.client gets the very host and port that were checked. It uses no proxy, follows no redirect
by itself, and gives us the socket, so that a cancel can interrupt a read.
"""

import base64
import json as json_module
import re
import socket
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection, IncompleteRead
from threading import Timer
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import parse_duration
from dispatcher.handlers.context import Context
from dispatcher.handlers.outcomes import Abort

MAX_BODY_BYTES = 64 * 1024
MAX_REDIRECTS = 5
ERROR_BODY_LENGTH = 500

_PORTS = {"http": 80, "https": 443}
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_REDIRECTS = (301, 302, 303, 307, 308)
# With these headers, a job could reach another site at the same address, or split the request.
_OURS_TO_SET = ("host", "content-length", "transfer-encoding", "connection")
# Only these follow a redirect to another origin, because any other header may be a credential.
_FOR_ANY_ORIGIN = ("accept", "content-type", "user-agent")
_HOST = r"[a-z0-9_][a-z0-9_.-]*|[0-9a-f:.]+"


class CallFailed(Exception):
    """The server's answer was not a success."""


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}"


@dataclass(frozen=True, slots=True)
class _Request:
    url: str
    method: str
    headers: dict[str, str]
    body: bytes | None


class _Response(NamedTuple):
    status: int
    location: str | None
    body: bytes


def _host_and_port(url: str) -> tuple[str, int | None]:
    parts = urlsplit(url)
    host = (parts.hostname or "").encode("idna").decode().removesuffix(".")
    if not re.fullmatch(_HOST, host):
        raise ValueError("no host")
    return host, parts.port


class UrlCaller:
    """`allowed` holds HOST, which means its ports 80 and 443, or HOST:PORT."""

    def __init__(self, allowed: Sequence[str]) -> None:
        self._allowed: set[tuple[str, int]] = set()
        for entry in allowed:
            try:
                if re.search(r"[/@?#]", entry):
                    raise ValueError("not a bare host")
                host, port = _host_and_port(f"//{entry.strip()}")
            except ValueError:
                raise InvalidInput(
                    f"--allow-host {short_repr(entry.rpartition('@')[2].partition('?')[0])} is "
                    "not a host; give one such as api.example.com, 127.0.0.1:8000 or [::1]:8000"
                ) from None
            self._allowed |= {
                (host, each) for each in (_PORTS.values() if port is None else [port])
            }

    def call_url(
        self,
        context: Context,
        url: str,
        method: str | None = None,
        headers: dict[str, str] | None = None,
        json: object = None,
        body: str | bytes | None = None,
        timeout: str = "30s",
    ) -> dict[str, Any]:
        try:
            # A stored job's data may have "5M", and no request waits for months.
            wait = parse_duration(
                timeout.lower() if isinstance(timeout, str) else timeout, "timeout"
            )
            deadline = time.monotonic() + wait.total_seconds()
        except InvalidInput as error:
            raise Abort(str(error)) from None
        origin = self._checked_origin(url, "url")
        request = _first_request(url.strip(), method, headers, json, body)
        for _ in range(MAX_REDIRECTS + 1):
            response = _exchange(origin, request, deadline, context)
            if response.status not in _REDIRECTS or not response.location:
                return _result(origin, response)
            url = urljoin(request.url, response.location)
            earlier, origin = origin, self._checked_origin(url, f"the redirect from {origin}")
            if (earlier.scheme, origin.scheme) == ("https", "http"):
                raise Abort(f"{earlier} redirects from https to plain http, which is not followed")
            request = _redirected(request, url, response.status, origin == earlier)
        raise CallFailed(f"{origin} redirected more than {MAX_REDIRECTS} times")

    def _checked_origin(self, url: object, subject: str) -> _Origin:
        # A URL can hold a password or a token, so messages show only its host.
        try:
            if not isinstance(url, str) or not url.strip().isprintable() or "\\" in url:
                raise ValueError("not a URL")
            scheme, (host, port) = urlsplit(url.strip()).scheme, _host_and_port(url.strip())
            default_port = _PORTS[scheme]
        except (ValueError, KeyError):
            raise Abort(f"{subject} is not a URL such as https://example.com/path") from None
        origin = _Origin(scheme, host, default_port if port is None else port)
        if (origin.host, origin.port) not in self._allowed:
            raise Abort(f"{subject} leads to {origin}, which is not allowed; see --allow-host")
        return origin


def _first_request(
    url: str, method: object, headers: object, json: object, body: object
) -> _Request:
    if json is not None and body is not None:
        raise Abort("give either json or body, not both")
    if not isinstance(body, str | bytes | None):
        raise Abort(f"body is {short_repr(body)}; give text, or use json")
    if not isinstance(headers, dict | None):
        raise Abort("headers must be a table of names and values")
    sent = {"user-agent": "dispatcher"}
    if json is not None:
        try:
            body = json_module.dumps(json, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise Abort(f"json cannot be sent: {error}") from None
        sent["content-type"] = "application/json"
    parts = urlsplit(url)
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        sent["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    for name, value in (headers or {}).items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", str(name), re.ASCII):
            raise Abort(f"{short_repr(name)} is not a header's name")
        if name.lower() in _OURS_TO_SET:
            raise Abort(f"the header {name} is set for you; remove it")
        if type(value) not in (str, int) or not re.fullmatch(r"[\t -~]*", str(value)):
            raise Abort(f"the value of the header {name} must be one line of ASCII text")
        sent[name.lower()] = str(value)
    verb = str(method or ("GET" if body is None else "POST")).upper()
    if verb not in _METHODS:
        raise Abort(f"method is {short_repr(method)}; use one of {', '.join(_METHODS)}")
    return _Request(url, verb, sent, body.encode() if isinstance(body, str) else body)


def _redirected(request: _Request, url: str, status: int, is_same_origin: bool) -> _Request:
    headers = {
        name: value
        for name, value in request.headers.items()
        if is_same_origin or name in _FOR_ANY_ORIGIN
    }
    if (status == 303 and request.method != "HEAD") or (status < 303 and request.method == "POST"):
        headers.pop("content-type", None)
        return _Request(url, "GET", headers, None)
    return replace(request, url=url, headers=headers)


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _exchange(origin: _Origin, request: _Request, deadline: float, context: Context) -> _Response:
    parts = urlsplit(request.url)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    seconds = max(deadline - time.monotonic(), 0.001)
    connection = (
        HTTPSConnection(origin.host, origin.port, timeout=seconds, context=_tls())
        if origin.scheme == "https"
        else HTTPConnection(origin.host, origin.port, timeout=seconds)
    )
    try:
        with closing(connection):
            connection.connect()
            with _hanging_up(connection.sock, deadline, context):
                target = quote(target, safe="%/?:@!$&'()*+,;=[]")
                connection.request(request.method, target, request.body, request.headers)
                with connection.getresponse() as response:
                    body = response.read(MAX_BODY_BYTES + 1)
                    if response.length and len(body) <= MAX_BODY_BYTES:
                        raise IncompleteRead(body, response.length)
                    return _Response(response.status, response.getheader("Location"), body)
    except (OSError, HTTPException) as error:
        raise CallFailed(f"no answer from {origin}: {error}") from None


@contextmanager
def _hanging_up(open_socket: socket.socket, deadline: float, context: Context) -> Iterator[None]:
    """End the exchange on a cancel or at the deadline, even if the server trickles bytes."""
    has_hung_up = False

    def hang_up() -> None:
        nonlocal has_hung_up
        has_hung_up = True
        with suppress(OSError):
            socket.socket.shutdown(open_socket, socket.SHUT_RDWR)

    timer = Timer(deadline - time.monotonic(), hang_up)
    timer.daemon = True
    timer.start()
    context._stop.subscribe(hang_up)
    try:
        yield
    finally:
        timer.cancel()
        context._stop.unsubscribe(hang_up)
        # A body that ends with the connection would otherwise look complete.
        if has_hung_up:
            raise TimeoutError("the call was stopped" if context.cancelled else "timed out")


def _result(origin: _Origin, response: _Response) -> dict[str, Any]:
    text = response.body[:MAX_BODY_BYTES].decode(errors="replace").replace("\0", "\ufffd")
    if not 200 <= response.status < 300:
        answer = f"{origin} answered {response.status}: {text[:ERROR_BODY_LENGTH].strip()}"
        raise CallFailed(answer.removesuffix(": "))
    is_cut = len(response.body) > MAX_BODY_BYTES
    return {"status": response.status, "body": text, "truncated": is_cut}
