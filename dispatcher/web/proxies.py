"""What a reverse proxy says of a request: its client, its scheme and its user."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from starlette.requests import HTTPConnection

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.operations.tokens import parse_role
from dispatcher.web.rights import Refusal


def address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        found = ip_address(text)
    except ValueError:
        return None
    return getattr(found, "ipv4_mapped", None) or found


def is_loopback(host: str) -> bool:
    found = address(host)
    return host == "localhost" if found is None else found.is_loopback


class Proxies:
    def __init__(self, trusted: Iterable[str], user_header: str | None, user_role: str) -> None:
        self._networks = []
        for each in [trusted] if isinstance(trusted, str) else trusted:
            try:
                self._networks.append(ip_network(each.strip(), strict=False))
            except ValueError:
                raise InvalidInput(
                    f"the trusted proxy {short_repr(each)} is not an address; "
                    "write it as in 10.0.0.5 or 10.0.0.0/24"
                ) from None
        self._user_header = (user_header or "").strip()
        if not re.fullmatch(r"[A-Za-z0-9_-]*", self._user_header):
            raise InvalidInput(
                f"the user header {short_repr(user_header)} is not a header's name; "
                "write it as in X-Forwarded-User"
            )
        if self._user_header and not self._networks:
            raise InvalidInput(
                "anyone could send the user header; "
                "give your proxy's address with --trusted-proxy or trusted_proxies"
            )
        self.user_role = parse_role(user_role, of_user=True)

    def user(self, request: HTTPConnection) -> str | None:
        if not (self._user_header and request.client and self._trusts(request.client.host)):
            return None
        first, *more = request.headers.getlist(self._user_header) or [""]
        if more:
            raise Refusal(400, f"{self._user_header} came twice; have the proxy replace it")
        # Starlette reads headers as Latin-1, and proxies send names in UTF-8.
        return first.encode("latin-1").decode(errors="replace").strip() or None

    def client(self, request: HTTPConnection) -> str:
        """Return the nearest address that is not a proxy's. Those before it could be made up."""
        found = request.client.host if request.client else "an unknown address"
        for hop in reversed(",".join(request.headers.getlist("x-forwarded-for")).split(",")):
            if not self._forwards(found) or (before := address(hop.strip())) is None:
                break
            found = str(before)
        return found[:100]

    def is_https(self, request: HTTPConnection) -> bool:
        # A client that says so falsely only keeps its own cookie from being sent.
        return "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))

    def _forwards(self, host: str) -> bool:
        return is_loopback(host) or self._trusts(host)

    def _trusts(self, host: str) -> bool:
        return (found := address(host)) is not None and any(found in n for n in self._networks)
