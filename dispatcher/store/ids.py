"""Ids: version 7 UUIDs, which sort by the time at which they were made."""

import hashlib
import itertools
import re
import secrets
from functools import lru_cache

from dispatcher.common.forks import register_at_fork

ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
AFTER_ANY_ID = "g"

_counter = itertools.count()


def _reseed() -> None:
    global _counter
    _counter = itertools.count(secrets.randbits(59))


_reseed()
register_at_fork(after_in_child=_reseed)


@lru_cache(maxsize=4)
def id_floor(micros: int) -> str:
    """Text that sorts before every id made at or after this instant."""
    millis, rest = divmod(max(micros, 0), 1000)
    return f"{millis >> 16:08x}-{millis & 0xFFFF:04x}-7{rest:03x}-"


def id_time(made: str) -> int:
    """Return the instant at which an id was made, to the millisecond."""
    return int(made[:8] + made[9:13], 16) * 1000


def new_id(now: int) -> str:
    # A counter from a random start keeps one batch in order, and needs no system call.
    serial = f"{next(_counter):015x}"
    return f"{id_floor(now)}8{serial[:3]}-{serial[3:]}"


def instant_id(store_id: str, trigger: str, job: str, instant: int) -> str:
    """Return the id of a trigger's run. It is the same if a restored store fires it again."""
    digest = hashlib.blake2b(f"{trigger}\n{job}\n{instant}".encode(), digest_size=8).digest()
    # The store changes only the low bits, so that simultaneous runs sort alike in every store.
    serial = (int.from_bytes(digest) >> 2 ^ _store_bits(store_id) | 0b10 << 62).to_bytes(8)
    return id_floor(instant) + serial.hex("-", 6)


@lru_cache(maxsize=16)
def _store_bits(store_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(store_id.encode(), digest_size=5).digest())
