"""Creates, finds and revokes the named tokens of the API and the dashboard."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self, get_args

from dispatcher.common.errors import InvalidInput, NotFound, did_you_mean, short_repr
from dispatcher.common.keys import Selector, parse_name
from dispatcher.common.times import from_micros
from dispatcher.common.values import pack
from dispatcher.store import logged_changes, tokens
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.logged_changes import LogEntry
from dispatcher.store.tokens import TokenRow

Role = Literal["read", "enqueue", "operate", "admin"]

# Every named token starts with this, so that a scanner of secrets can tell one.
PREFIX = "dispatcher_"
# A name that starts with this gives its role to a user that a trusted proxy names.
PROXY_USER = "user:"
# This stands in for the role of a proxy's user who may do nothing.
NO_ROLE = "none"


@dataclass(frozen=True, slots=True)
class TokenRecord:
    """A named token. `only` is the selector that it is limited to, if any."""

    name: str
    role: str
    only: str | None
    created_at: datetime

    @classmethod
    def of(cls, row: TokenRow) -> Self:
        return cls(row.key, row.role, row.selector, from_micros(row.created_at))


def parse_role(text: str, of_user: bool = False) -> str:
    if (role := text.strip().lower()) not in (*get_args(Role), *[NO_ROLE] * of_user):
        hint = did_you_mean(role, get_args(Role)) or "; use read, enqueue, operate or admin"
        raise InvalidInput(f"there is no role {short_repr(text)}{hint}")
    return role


def _stored_name(text: str) -> str:
    """Sign-in services accept a user's name in any case, and may pass it on as it was typed."""
    name = parse_name(text, "the token's name")
    return name.lower() if name.lower().startswith(PROXY_USER) else name


def proof_of(token: str) -> str:
    """Return what a browser's cookie holds. The store has its digest, and neither is the token."""
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def create(
    tx: Transaction, name: str, role: str, only: str | None
) -> tuple[TokenRecord, str | None]:
    """Return the record and the token, which is never known again. A proxy's user gets none."""
    name = _stored_name(name)
    role = parse_role(role, of_user=name.startswith(PROXY_USER))
    if re.search(r"\s", name) and not name.startswith(PROXY_USER):
        raise InvalidInput(f"the token's name {name!r} has a space; write it as in billing-ci")
    selector = None if only is None or only.strip() == "*" else str(Selector.parse(only))
    tx.lock("definitions")
    if (old := tokens.named(tx, name)) and old.role != NO_ROLE:
        raise InvalidInput(f"there is a token {name!r} already; revoke it, or choose another name")
    token = PREFIX + secrets.token_urlsafe(32)
    row = TokenRow(name, proof_of(proof_of(token)), role, selector, tx.now)
    tokens.delete(tx, name)
    tokens.insert(tx, row)
    detail = f"{role}, only {selector}" if selector else role
    logged_changes.log(tx, [LogEntry("token", name, "added", detail)])
    return TokenRecord.of(row), None if name.startswith(PROXY_USER) else token


def revoke(tx: Transaction, name: str) -> TokenRecord:
    if name.strip().startswith(PREFIX) and not tokens.named(tx, parse_name(name, "the name")):
        # Whoever finds a leaked token may not know its name.
        found = with_proof(tx, proof_of(name.strip()))
        if found is None:
            raise NotFound("that token is not in this store; it may have been revoked already")
        name = found.name
    tx.lock("definitions")
    if (row := tokens.named(tx, _stored_name(name))) is None:
        hint = did_you_mean(name, [each.key for each in tokens.every(tx)])
        raise NotFound(
            f"there is no token {short_repr(name)}{hint or '; see `dispatcher token list`'}"
        )
    tokens.delete(tx, row.key)
    if row.key.startswith(PROXY_USER):
        # Without a row, the user would have the server's default role, which has no selector.
        tokens.insert(tx, row._replace(role=NO_ROLE, selector=None))
    old = pack({"role": row.role, "only": row.selector})
    logged_changes.log(tx, [LogEntry("token", row.key, "removed", None, old)])
    return TokenRecord.of(row)


def listed(tx: Transaction) -> list[TokenRecord]:
    return list(map(TokenRecord.of, tokens.every(tx)))


def with_proof(tx: Transaction, proof: str) -> TokenRecord | None:
    row = tokens.with_digest(tx, proof_of(proof))
    return row and TokenRecord.of(row)


def of_proxy_user(tx: Transaction, user: str) -> TokenRecord | None:
    row = tokens.named(tx, PROXY_USER + user.lower())
    return row and TokenRecord.of(row)
