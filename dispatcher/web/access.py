"""Who is calling: decided from a request's address, headers, token and cookie."""

import hashlib
import hmac
import re
from collections.abc import Callable, Iterable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.keys import Selector, parse_name
from dispatcher.operations import tokens
from dispatcher.operations.tokens import TokenRecord
from dispatcher.store.authors import Author
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.store import Store
from dispatcher.web.proxies import Proxies, address, is_loopback
from dispatcher.web.rights import Caller, Refusal
from dispatcher.web.urls import prefix

SAFE_METHODS = ("GET", "HEAD")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
# A named token has no space in its name, so none can pass for this one in the change log.
_OWN_TOKEN = "the server's token"


def _host_name(text: str) -> str | None:
    match = _HOST.fullmatch(text.strip().lower())
    return None if match is None else (match[1] or match[2]).rstrip(".")


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


def _is_named(token: str) -> bool:
    return token.startswith(tokens.PREFIX)


def _caller(author: Author, token: TokenRecord) -> Caller:
    return Caller(author, token.role, None if token.only is None else Selector.parse(token.only))


class Access:
    def __init__(
        self, store: Store, token: str | None, allowed_hosts: Iterable[str], proxies: Proxies
    ) -> None:
        self._store = store
        self.proxies = proxies
        self._token = None if token is None else token.strip()
        if self._token is not None and not re.fullmatch(r"[!-~]{16,512}", self._token):
            raise InvalidInput(
                "the token must be 16 to 512 ASCII characters, without spaces; "
                "make one with `openssl rand -hex 24`"
            )
        self._hosts = {"localhost"}
        for host in [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts:
            if address(host) is None:
                if (name := _host_name(host)) is None:
                    raise InvalidInput(
                        f"the allowed host {short_repr(host)} is not a host name; "
                        "write it in full and with no scheme, as in jobs.example.com"
                    )
                self._hosts.add(name)

    @staticmethod
    def cookie_name(request: Request) -> str:
        # Cookies ignore ports, so two dashboards on one machine need different names for theirs.
        place = request.headers["host"].lower() + prefix(request)
        return f"dispatcher-{hashlib.sha256(place.encode()).hexdigest()[:8]}"

    async def with_token(self, request: Request, given: str) -> Caller:
        given = given.strip()
        if caller := await self._with_proof(request, tokens.proof_of(given), _is_named(given)):
            return caller
        raise Refusal(
            401,
            "the token is wrong, or has been revoked; use the link printed when the server "
            "started, or a token from `dispatcher token create`",
        )

    async def _with_proof(self, request: Request, proof: str, is_named: bool) -> Caller | None:
        origin = f"HTTP from {self.proxies.client(request)}"
        if self._token is not None and _same(proof, tokens.proof_of(self._token)):
            return Caller(Author(_OWN_TOKEN, origin), "admin")
        found = await self._stored(tokens.with_proof, proof) if is_named else None
        return _caller(Author(found.name, origin), found) if found else None

    async def _stored(
        self, find: Callable[[Transaction, str], TokenRecord | None], text: str
    ) -> TokenRecord | None:
        # Nothing is cached, so a token that is revoked stops working at once on every server.
        def read() -> TokenRecord | None:
            with self._store.read() as tx:
                return find(tx, text)

        return await run_in_threadpool(read)

    def check_site(self, request: Request) -> None:
        """Refuse what another site's page could make a visitor's browser send."""
        host = request.headers.get("host", "")
        name = _host_name(host)
        # DNS rebinding needs a host name, so any IP address is allowed.
        if name is None or (name not in self._hosts and address(name) is None):
            raise Refusal(
                400,
                f"the host {short_repr(host)} is not allowed; "
                "add it with --allow-host or allowed_hosts",
            )
        origin = request.headers.get("origin")
        if origin is not None and origin.lower().partition("://")[2] != host.lower():
            raise Refusal(
                403,
                f"requests from {short_repr(origin)} are refused; use the dashboard's own address",
            )

    async def caller(self, request: Request) -> Caller:
        """Say who sent the request. Refuse it if it needs a token, and has none."""
        writing = request.method not in SAFE_METHODS
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        user, given = self.proxies.user(request), given.strip()
        # A proxy, or the app that this one is mounted in, may have bearer tokens of its own.
        is_ours = _is_named(given) or (
            self._token is not None and (user is None or _same(given, self._token))
        )
        if scheme.lower() == "bearer" and is_ours:
            return await self.with_token(request, given)
        if caller := await self._in_browser(request, user):
            if writing and "origin" not in request.headers:
                raise Refusal(403, "a write from a browser needs an Origin; send a token")
            return caller
        if not writing and self._is_local(request):
            return Caller(None, "read")
        what = "a change" if writing else "a request from another address"
        if self._token is None:
            raise Refusal(403, f"{what} needs a token; give create_app one, or send a named token")
        raise Refusal(
            401,
            f"{what} needs the token; open the link printed when the server started, "
            "or send the header Authorization: Bearer TOKEN",
        )

    async def _in_browser(self, request: Request, user: str | None) -> Caller | None:
        proof = request.cookies.get(self.cookie_name(request))
        if proof and (caller := await self._with_proof(request, proof, True)):
            return caller
        if user is None:
            return None
        user = parse_name(user, "the proxy's user")
        author = Author(user, f"HTTP from {self.proxies.client(request)}, named by a proxy")
        found = await self._stored(tokens.of_proxy_user, user)
        caller = _caller(author, found) if found else Caller(author, self.proxies.user_role)
        if caller.role == tokens.NO_ROLE:
            raise Refusal(
                403,
                f"the user {short_repr(user)} has no role; "
                "give one with `dispatcher token create user:NAME --role ROLE`",
            )
        return caller

    @staticmethod
    def _is_local(request: Request) -> bool:
        # A proxy on this machine connects from loopback, even for a remote client.
        return (
            request.client is not None
            and is_loopback(request.client.host)
            and is_loopback(_host_name(request.headers["host"]) or "")
            and not any(name in request.headers for name in _PROXY_HEADERS)
        )
