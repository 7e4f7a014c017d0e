"""Encodes and merges the data of jobs, triggers and requests."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgpack

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import EMPTY_MAP, MAX_VALUE_BYTES, pack, pack_checked, unpack

# The keys and list positions that lead to one entry of a map.
DataPath = Sequence[str | int]


def read_json(text: str | bytes, name: str, example: str) -> Any:
    """Decode the JSON that a person has typed."""
    try:
        return json.loads(text)
    except RecursionError:
        raise InvalidInput(f"{name} is nested too deeply; flatten it") from None
    except ValueError as error:
        # The text isn't repeated: it can't be masked until it can be read.
        raise InvalidInput(f"{name} is not valid JSON: {error}; write it as in {example}") from None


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


def without_paths(packed: bytes, paths: Iterable[DataPath]) -> Any:
    """Decode a value, and leave out the entries at these paths. A path may lead nowhere."""
    value = unpack(packed)
    for path in paths:
        holder = value
        try:
            for key in path[:-1]:
                holder = holder[key]
            if type(holder) is dict:
                del holder[path[-1]]
        except (LookupError, TypeError):
            continue
    return value


def fingerprint(data: bytes) -> str:
    """Return a short text that is the same for equal data, in whatever order its maps were made."""
    in_order = msgpack.unpackb(data, strict_map_key=False, object_pairs_hook=_sorted_map)
    return hashlib.blake2b(pack(in_order), digest_size=12).hexdigest()


def _sorted_map(pairs: list[tuple[object, object]]) -> dict[object, object]:
    return dict(sorted(pairs, key=lambda pair: str(pair[0])))
