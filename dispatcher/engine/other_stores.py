"""Keeps track of which handlers' schedules the other stores in the namespace already fire.

Every store hears every worker, so each would add a declared trigger, and it would fire twice.
"""

import math
import time
from contextlib import suppress
from typing import NamedTuple

from dispatcher.common.values import pack, unpack
from dispatcher.engine.service import OUTAGES
from dispatcher.operations.apply.standing import Elsewhere
from dispatcher.store import declarations
from dispatcher.store.store import Store

# Every scheduler binds this key, beside its own store's id.
ROUTING_KEY = "stores"
# A store keeps its schedules through a restart of all its schedulers that takes this long.
REMEMBERED_SECONDS = 60.0
ANSWER_SECONDS = 1.0


class Claim(NamedTuple):
    store: str
    # The handlers whose declared triggers it has, and those whose declarations it could not apply.
    fires: list[str]
    refuses: list[str]

    @property
    def rank(self) -> tuple[int, str]:
        """A new handler's triggers go to the store with the highest rank."""
        return len(self.fires), self.store


class OtherStores:
    """`CopyGuard` carries the messages. Any thread may call `elsewhere`."""

    def __init__(self, store: Store, are_possible: bool) -> None:
        self._store = store
        self._own: Claim | None = None
        # Each store's claim, with the monotonic time at which it was heard.
        self._heard: dict[str, tuple[Claim, float]] = {}
        self._known_at = math.inf if are_possible else 0.0

    def claim(self) -> bytes:
        """While the store is down, it keeps the claim that it had."""
        with suppress(*OUTAGES if self._own else ()), self._store.read() as tx:
            self._own = Claim(self._store.id, *declarations.fired_and_refused(tx))
        return pack({"claim": list(self._own or ())})

    def stop_listening(self) -> None:
        self._known_at = math.inf

    @property
    def is_listening(self) -> bool:
        return self._known_at < math.inf

    def start_listening(self) -> None:
        """The others' silence counts from now, since we could not have heard them before."""
        if not self.is_listening:
            now = time.monotonic()
            self._heard = {name: (claim, now) for name, (claim, _) in self._heard.items()}
            self._known_at = now + ANSWER_SECONDS

    def hear(self, body: bytes) -> None:
        with suppress(ValueError, TypeError, KeyError):
            store, fires, refuses = unpack(body)["claim"]
            claim = Claim(str(store), [*map(str, fires)], [*map(str, refuses)])
            if claim.store != self._store.id:
                self._heard = {**self._live(), claim.store: (claim, time.monotonic())}

    @property
    def elsewhere(self) -> Elsewhere:
        if time.monotonic() < self._known_at:
            return Elsewhere(is_known=False)
        others = [claim for claim, _ in self._live().values()]
        ahead = [each for each in others if self._own and each.rank > self._own.rank]
        return Elsewhere(
            fired=frozenset(name for each in others for name in each.fires),
            refused_by_those_ahead=tuple(frozenset(each.refuses) for each in ahead),
        )

    def _live(self) -> dict[str, tuple[Claim, float]]:
        since = time.monotonic() - REMEMBERED_SECONDS
        return {name: heard for name, heard in self._heard.items() if heard[1] > since}
