"""Parses broker URLs. Passwords are never shown, nor are query strings, which can hold one."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

from dispatcher.common.errors import InvalidInput, did_you_mean

EMBEDDED = "embedded"
EXAMPLE = "amqp://user:password@host:5672/vhost"
MAX_LENGTH = 16_384
DEFAULT_PORTS = {"amqp": 5672, "amqps": 5671}

# An '@' after the host means that a password's '/' or '?' ended the host early. Such a URL must
# not match, or a part of the password would be shown as the host.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]*)://"
    r"(?:(?P<user>[^:/?#\s]*)(?::(?P<password>[^/?#]*))?@)?"
    r"(?P<host>[\w.-]*|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?"
    r"(?P<path>/[^?#@\s]*)?(?:\?(?P<query>[^#@]*))?",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r",\s*(?=[a-z]+://)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Address:
    redacted: str
    is_tls: bool
    host: str
    port: int
    virtual_host: str
    user: str
    password: str = field(repr=False)
    options: dict[str, str] = field(repr=False)


def parse_addresses(url: str) -> list[Address]:
    if not isinstance(url, str):
        raise InvalidInput(f"the broker must be a URL like {EXAMPLE}, not {type(url).__name__}")
    if "://" not in url:
        raise InvalidInput(
            f"the broker is not a URL; write it like {EXAMPLE}, or {EMBEDDED!r}"
            + did_you_mean(url, [EMBEDDED])
        )
    matches = _split(url)
    if not matches:
        raise InvalidInput(
            f"the broker URL is malformed (and not shown, as it may hold a password); write it "
            f"like {EXAMPLE}, with / ? # @ in any part as %2F %3F %23 %40, and several addresses "
            "as full URLs, each with its login, separated by commas"
        )
    return [_address(match) for match in matches]


def _split(url: str) -> list[re.Match[str]]:
    """Match each address. Return an empty list unless all are well formed."""
    if len(url) > MAX_LENGTH:
        return []
    parts = _SEPARATOR.split(url.strip().rstrip(","))
    matches = [match for part in parts if (match := _URL.fullmatch(part.strip()))]
    # A login on only some addresses is a mistake, or a password that was split at its comma.
    logins = {match["password"] is None for match in matches}
    return matches if len(matches) == len(parts) and len(logins) == 1 else []


def _redacted(match: re.Match[str]) -> str:
    password = "" if match["password"] is None else ":***"
    login = "" if match["user"] is None else f"{match['user']}{password}@"
    port = f":{match['port']}" if match["port"] else ""
    text = f"{match['scheme']}://{login}{match['host']}{port}{match['path'] or ''}"
    return text if text.isprintable() else ascii(text)


def _address(match: re.Match[str]) -> Address:
    redacted = _redacted(match)
    scheme = match["scheme"].lower()
    if scheme not in DEFAULT_PORTS:
        raise InvalidInput(f"broker URL {redacted} must start with amqp:// or amqps://")
    if not match["host"]:
        raise InvalidInput(f"broker URL {redacted} names no host; write it like {EXAMPLE}")
    port = int(match["port"] or DEFAULT_PORTS[scheme])
    if not 0 < port < 65_536:
        raise InvalidInput(f"broker URL {redacted} needs a port from 1 to 65535")
    return Address(
        redacted=redacted,
        is_tls=scheme == "amqps",
        host=match["host"].strip("[]"),
        port=port,
        virtual_host=unquote((match["path"] or "")[1:]) or "/",
        user=unquote(match["user"] or "guest"),
        password="guest" if match["password"] is None else unquote(match["password"]),
        options=dict(parse_qsl(match["query"] or "", keep_blank_values=True)),
    )
