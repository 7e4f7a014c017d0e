"""Cuts msgpack maps and lists into their parts, so that one bad part cannot spoil the others."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any

import msgpack

from dispatcher.common.errors import InvalidInput

# What msgpack raises for bytes that it cannot read.
UNREADABLE = (ValueError, TypeError, OverflowError, IndexError, msgpack.UnpackException)

NIL = b"\xc0"
ARRAY_HEADS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
MAP_HEADS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])

Fields = dict[str, Any]


class MalformedMessage(InvalidInput):
    """Bytes from a queue that do not follow the protocol."""


def read_map(body: bytes, decoded: Container[str], deep: bool = False) -> Fields:
    """Read one map. Fields named in `decoded` become values, and the rest stay as their bytes."""
    unpacker, skip = _open(body, deep)
    read, tell = unpacker.unpack, unpacker.tell
    fields = {}
    try:
        for _ in range(unpacker.read_map_header()):
            key = read()
            if key in decoded:
                fields[key] = read()
            else:
                start = tell()
                skip()
                fields[key] = body[start : tell()]
    except UNREADABLE as error:
        if isinstance(error, msgpack.StackError) and not deep:
            return read_map(body, decoded, deep=True)
        reason = str(error) or type(error).__name__
        raise MalformedMessage(f"it is not a readable msgpack map ({reason[:100]})") from None
    if tell() != len(body):
        raise MalformedMessage("more bytes follow its msgpack map")
    return fields


def split_list(body: bytes, name: str, limit: int, deep: bool = False) -> list[bytes]:
    """Return the bytes of each entry of a list that was found whole in a map."""
    if body == NIL:
        return []
    if body[0] not in ARRAY_HEADS:
        raise MalformedMessage(f"{name} is not a list")
    unpacker, skip = _open(body, deep)
    count = unpacker.read_array_header()
    if count > limit:
        raise MalformedMessage(f"{name} has {count} entries, over the limit of {limit}")
    entries, start = [], unpacker.tell()
    try:
        for _ in range(count):
            skip()
            end = unpacker.tell()
            entries.append(body[start:end])
            start = end
    except msgpack.StackError:
        return split_list(body, name, limit, deep=True)
    return entries


def _open(body: bytes, deep: bool) -> tuple[Any, Callable[[], None]]:
    """Return an unpacker, and a function that steps over its next value."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(body) + 16, unicode_errors="backslashreplace")
    unpacker.feed(body)
    return unpacker, partial(_skip_deep, unpacker, body) if deep else unpacker.skip


def _skip_deep(unpacker: Any, body: bytes) -> None:
    """Step over a value nested beyond msgpack's own limit, so that its neighbours can be read."""
    left = 1
    while left:
        head = body[unpacker.tell()]
        if head in ARRAY_HEADS:
            left += unpacker.read_array_header()
        elif head in MAP_HEADS:
            left += 2 * unpacker.read_map_header()
        else:
            unpacker.skip()
        left -= 1
