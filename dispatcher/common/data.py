"""Encodes and merges the data of jobs, triggers and requests."""

from collections.abc import Mapping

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
