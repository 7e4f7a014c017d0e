"""What each role may do, and the one check that every route passes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from fastapi import Request

from dispatcher.common.keys import Selector
from dispatcher.store.authors import Author

Right = Literal["nothing", "read", "enqueue", "operate", "define"]
Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

_RIGHTS: dict[str, tuple[Right, ...]] = {
    "read": ("read",),
    "enqueue": ("enqueue",),
    "operate": ("read", "enqueue", "operate"),
    "admin": ("read", "enqueue", "operate", "define"),
}
_needed: dict[Callable[..., Any], Right] = {}


@dataclass
class Refusal(Exception):
    status: int
    message: str


@dataclass(frozen=True, slots=True)
class Caller:
    """Who sent a request. `author` is None for a reader on this machine, who needs no token."""

    author: Author | None
    role: str
    only: Selector | None = None

    def may(self, right: Right) -> bool:
        # A role that a later release has added has no rights here.
        return right == "nothing" or right in _RIGHTS.get(self.role, ())


def needs(right: Right) -> Callable[[Endpoint], Endpoint]:
    """State the right that a route needs. A route that states none is closed to everyone."""

    def state(endpoint: Endpoint) -> Endpoint:
        _needed[endpoint] = right
        return endpoint

    return state


def roles_for(endpoint: Callable[..., Any]) -> list[str]:
    return [role for role, rights in _RIGHTS.items() if _needed.get(endpoint) in rights]


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["dispatcher.caller"]
    return caller


async def check_right(request: Request) -> None:
    if (right := _needed.get(request.scope["endpoint"])) is None:
        raise Refusal(403, "this route states no right, so it is closed; mark it with @needs")
    if not (caller := caller_of(request)).may(right):
        roles = " or ".join(roles_for(request.scope["endpoint"]))
        raise Refusal(403, f"the role {caller.role} may not do this; it needs the role {roles}")
