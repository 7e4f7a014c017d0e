"""Who may read and who may write: decided from a request's address, headers and token."""

import hashlib
import hmac
import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.requests import HTTPConnection

from dispatcher.common.errors import InvalidInput, short_repr

SAFE_METHODS = ("GET", "HEAD")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


@dataclass
class Refusal(Exception):
    status: int
    message: str


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


def _host_name(text: str) -> str | None:
    match = _HOST.fullmatch(text.strip().lower())
    return None if match is None else (match[1] or match[2]).rstrip(".")


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


class Access:
    def __init__(self, token: str | None, allowed_hosts: Iterable[str]) -> None:
        self._token = None if token is None else token.strip()
        if self._token is not None and not re.fullmatch(r"[!-~]{16,512}", self._token):
            raise InvalidInput(
                "the token must be 16 to 512 ASCII characters, without spaces; "
                "make one with `openssl rand -hex 24`"
            )
        self._hosts = {"localhost"}
        for host in [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts:
            if _address(host) is None:
                if (name := _host_name(host)) is None:
                    raise InvalidInput(
                        f"the allowed host {short_repr(host)} is not a host name; "
                        "write it in full and with no scheme, as in jobs.example.com"
                    )
                self._hosts.add(name)
        # Cookies ignore ports, so two dashboards on one machine need different names for theirs.
        self.cookie_name = f"dispatcher-{self._derived(b'name')[:8]}"
        self.cookie_value = self._derived(b"value")

    def _derived(self, purpose: bytes) -> str:
        return hmac.new((self._token or "").encode(), purpose, hashlib.sha256).hexdigest()

    def check_token(self, given: str) -> None:
        if self._token is None or not _same(given.strip(), self._token):
            raise Refusal(401, "the token is wrong; use the link printed when the server started")

    def check_site(self, request: HTTPConnection) -> None:
        """Refuse what another site's page could make a visitor's browser send."""
        host = request.headers.get("host", "")
        name = _host_name(host)
        # DNS rebinding needs a host name, so any IP address is allowed.
        if name is None or (name not in self._hosts and _address(name) is None):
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

    def may_write(self, request: HTTPConnection) -> bool:
        """Say whether the request carries the token. Refuse it if it needs to, and doesn't."""
        writing = request.scope["method"] not in SAFE_METHODS
        if self._token is not None:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer":
                self.check_token(given)
                return True
            if _same(request.cookies.get(self.cookie_name, ""), self.cookie_value):
                if writing and "origin" not in request.headers:
                    raise Refusal(403, "a write with the cookie needs an Origin; send the token")
                return True
        if not writing and self._is_local(request):
            return False
        what = "a change" if writing else "a request from another address"
        if self._token is None:
            raise Refusal(403, f"{what} needs a token, and none is set; give create_app one")
        raise Refusal(
            401,
            f"{what} needs the token; open the link printed when the server started, "
            "or send the header Authorization: Bearer TOKEN",
        )

    @staticmethod
    def _is_local(request: HTTPConnection) -> bool:
        # A proxy on this machine connects from loopback, even for a remote client.
        return (
            request.client is not None
            and is_loopback(request.client.host)
            and is_loopback(_host_name(request.headers["host"]) or "")
            and not any(name in request.headers for name in _PROXY_HEADERS)
        )
