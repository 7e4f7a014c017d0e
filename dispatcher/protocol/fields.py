"""Reading msgpack maps from strangers: each field is checked, and users' values stay encoded."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any

import msgpack

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import LONGEST_DURATION, to_micros
from dispatcher.common.values import MAX_NESTING, MAX_VALUE_BYTES, readable, unpack
from dispatcher.protocol.messages import Packed

MAX_ID_LENGTH = 128
MAX_NAME_LENGTH = 512

# The years 2 to 9998, so that an instant can be shown in any time zone.
INSTANTS = range(-62_104_060_800_000_000, 253_370_764_800_000_000)
DURATIONS = range(to_micros(LONGEST_DURATION) + 1)
COUNTS = range(2**31)
SIGNED = range(-(2**31), 2**31)

# What msgpack raises for bytes that it cannot read.
UNREADABLE = (ValueError, TypeError, OverflowError, IndexError, msgpack.UnpackException)

ARRAY_HEADS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
MAP_HEADS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])

Fields = dict[str, Any]


class MalformedMessage(InvalidInput):
    """Bytes from a queue that do not follow the protocol."""


def _open(body: bytes, deep: bool) -> tuple[Any, Callable[[], None]]:
    """An unpacker, and the way to step over its next value."""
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


def entries(fields: Fields, key: str, limit: int, deep: bool = False) -> list[bytes]:
    """Split a list that `read_map` left encoded, so that each entry can fail alone."""
    body = fields.get(key)
    if body is None or body == b"\xc0":
        return []
    if body[0] not in ARRAY_HEADS:
        raise MalformedMessage(f"{key} is not a list")
    unpacker, skip = _open(body, deep)
    count = unpacker.read_array_header()
    if count > limit:
        raise MalformedMessage(f"{key} has {count} entries, over the limit of {limit}")
    found = []
    start = unpacker.tell()
    try:
        for _ in range(count):
            skip()
            end = unpacker.tell()
            found.append(body[start:end])
            start = end
    except msgpack.StackError:
        return entries(fields, key, limit, deep=True)
    return found


def identifier(value: object, key: str, limit: int = MAX_ID_LENGTH) -> str:
    """Text that is compared or routed on, and so is refused rather than mended."""
    if type(value) is str and 0 < len(value) <= limit and "\0" not in value:
        return value
    raise MalformedMessage(
        f"{key} is {short_repr(value)}; expected 1 to {limit} characters, no NUL"
    )


def name(value: object, key: str) -> str | None:
    return None if value is None else identifier(value, key, MAX_NAME_LENGTH)


def prose(value: object, key: str, limit: int) -> str | None:
    if value is None:
        return None
    if type(value) is not str:
        raise MalformedMessage(f"{key} is {short_repr(value)}; expected text")
    return readable(value, limit)


def integer(value: object, key: str, allowed: range) -> int:
    # JavaScript encoders write large whole numbers as floats.
    if type(value) is float and allowed.start <= value < allowed.stop:
        return int(value)
    if type(value) is int and value in allowed:
        return value
    raise MalformedMessage(
        f"{key} is {short_repr(value)}; "
        f"expected a number from {allowed.start} to {allowed.stop - 1}"
    )


def optional_integer(value: object, key: str, allowed: range) -> int | None:
    return None if value is None else integer(value, key, allowed)


def flag(value: object, key: str) -> bool:
    if value is None or type(value) is bool:
        return bool(value)
    raise MalformedMessage(f"{key} is {short_repr(value)}; expected true or false")


def listed(value: object, key: str, limit: int) -> list[Any]:
    if value is None:
        return []
    if type(value) is not list or len(value) > limit:
        raise MalformedMessage(f"{key} is {short_repr(value)}; expected a list of up to {limit}")
    return value


def packed_map(value: bytes | None, key: str, limit: int = MAX_VALUE_BYTES) -> Packed | None:
    """A map that is passed on undecoded. Nil counts as absent."""
    if value is None or value == b"\xc0":
        return None
    if value[0] not in MAP_HEADS:
        raise MalformedMessage(f"{key} is not a map")
    if len(value) > limit:
        raise MalformedMessage(f"{key} is {len(value)} bytes, over the limit of {limit}")
    return Packed(value)


def storable(value: bytes | None, key: str) -> Packed | None:
    """A worker's value, checked now so that whoever reads it from the store later cannot fail."""
    if value is None:
        return None
    if len(value) > MAX_VALUE_BYTES:
        raise MalformedMessage(f"{key} is over the limit of 1 MiB")
    try:
        level = [unpack(value)]
    except UNREADABLE as error:
        raise MalformedMessage(f"{key} cannot be decoded ({short_repr(error)})") from None
    if len(value) > MAX_NESTING:
        for _ in range(MAX_NESTING + 1):
            nested = [each for each in level if type(each) is list or type(each) is dict]
            if not nested:
                break
            level = [
                item for each in nested for item in (each.values() if type(each) is dict else each)
            ]
        else:
            raise MalformedMessage(f"{key} is nested over {MAX_NESTING} levels deep")
    return Packed(value)
