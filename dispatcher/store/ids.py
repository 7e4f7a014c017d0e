"""Ids: version 7 UUIDs, which sort by the time at which they were made."""

import itertools
import os
import secrets
from functools import lru_cache

_counter = itertools.count()


def _reseed() -> None:
    global _counter
    _counter = itertools.count(secrets.randbits(59))


_reseed()
os.register_at_fork(after_in_child=_reseed)


@lru_cache(maxsize=4)
def id_floor(micros: int) -> str:
    """Text that sorts before every id made at or after this instant."""
    millis, rest = divmod(max(micros, 0), 1000)
    return f"{millis >> 16:08x}-{millis & 0xFFFF:04x}-7{rest:03x}-"


def new_id(now: int) -> str:
    # A counter from a random start keeps one batch in order, and needs no system call.
    serial = f"{next(_counter):015x}"
    return f"{id_floor(now)}8{serial[:3]}-{serial[3:]}"
