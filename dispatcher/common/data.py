"""Encodes and merges the data of jobs, triggers and requests."""

import hashlib
from collections.abc import Mapping

import msgpack

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import EMPTY_MAP, MAX_VALUE_BYTES, pack, pack_checked, unpack


def pack_data(data: object) -> bytes:
    if data is None:
        return EMPTY_MAP
    if not isinstance(data, Mapping):
        raise InvalidInput(f"data is {short_repr(data)}; give a mapping of names to values")
    return pack_checked(dict(data), "data")


def merge_data(base: bytes, override: bytes) -> bytes:
    """Merge shallowly; the later value wins."""
    if override == EMPTY_MAP:
        return base
    if base == EMPTY_MAP:
        return override
    merged = pack(unpack(base) | unpack(override))
    if len(merged) > MAX_VALUE_BYTES:
        raise InvalidInput(
            "data is over the limit of 1 MiB once merged with the job's; "
            "store it elsewhere and pass its id"
        )
    return merged


def fingerprint(data: bytes) -> str:
    """Return a short text that is the same for equal data, in whatever order its maps were made."""
    in_order = msgpack.unpackb(data, strict_map_key=False, object_pairs_hook=_sorted_map)
    return hashlib.blake2b(pack(in_order), digest_size=12).hexdigest()


def _sorted_map(pairs: list[tuple[object, object]]) -> dict[object, object]:
    return dict(sorted(pairs, key=lambda pair: str(pair[0])))
