"""What every request passes through first: access, size limits and protective headers."""

from collections.abc import Callable
from contextlib import nullcontext
from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dispatcher.common.errors import DispatcherError
from dispatcher.operations.tokens import proof_of
from dispatcher.store.authors import acting_as
from dispatcher.web.access import SAFE_METHODS, Access
from dispatcher.web.rights import Refusal
from dispatcher.web.urls import inner_path, prefix
from dispatcher.web.withheld import has_token

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_URL_BYTES = 16 * 1024

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With "no-referrer", browsers would send a form's Origin as null.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(
        self, app: ASGIApp, access: Access, refuse: Callable[[Request, Exception], Response]
    ) -> None:
        self._app = app
        self._access = access
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope, receive)
        answer: ASGIApp = self._app
        author = None
        try:
            token = _take_token(request)
            self._access.check_site(request)
            if len(scope["path"]) + len(scope["query_string"]) > MAX_URL_BYTES:
                raise Refusal(414, "the URL is over the limit of 16 KiB; shorten it")
            if token is not None and request.method in SAFE_METHODS:
                await self._access.with_token(request, token)
                answer = self._swap_for_cookie(request, token.strip())
            elif not inner_path(request).startswith("/static/"):
                caller = scope["dispatcher.caller"] = await self._access.caller(request)
                author = caller.author
                receive = await _bounded_body(request)
        except (Refusal, DispatcherError) as error:
            answer = self._refuse(request, error)
        except ClientDisconnect:
            return None
        before = has_token.set(author is not None)
        try:
            with acting_as(author) if author else nullcontext():
                return await answer(scope, receive, send_protected)
        finally:
            has_token.reset(before)

    def _swap_for_cookie(self, request: Request, token: str) -> Response:
        # Two slashes at the start would name another host.
        target = "/" + f"{prefix(request)}{quote(inner_path(request))}".lstrip("/")
        if query := request.scope["query_string"].decode():
            target += f"?{query}"
        if request.headers.get("sec-fetch-site") == "cross-site":
            # A strict cookie is withheld for the whole of a redirect that began on another site.
            response = Response(headers={"Refresh": f"0; url={target}"}, media_type="text/html")
        else:
            response = Response(status_code=303, headers={"Location": target})
        response.set_cookie(
            self._access.cookie_name(request),
            proof_of(token),
            path=prefix(request) or "/",
            secure=self._access.proxies.is_https(request),
            httponly=True,
            samesite="strict",
        )
        return response


def _take_token(request: Request) -> str | None:
    """Return the URL's token, and remove it from the scope to keep it out of the access log."""
    if (token := request.query_params.get("token")) is not None:
        others = [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
        request.scope["query_string"] = urlencode(others).encode()
    return token


async def _bounded_body(request: Request) -> Receive:
    """Read the whole body, since a chunked one declares no length, and offer it again."""
    too_large = Refusal(413, "the request is over the limit of 16 MiB; send it in parts")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return receive
