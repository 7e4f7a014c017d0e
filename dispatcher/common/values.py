"""Encodes users' data, results and state as msgpack, and checks that they read back the same."""

from datetime import datetime
from typing import Any

import msgpack

from dispatcher.common.errors import InvalidInput, short_repr

MAX_VALUE_BYTES = 1024 * 1024
MAX_NESTING = 100
EMPTY_MAP = b"\x80"


def pack(value: object) -> bytes:
    """Encode a value that needs no checking."""
    packed: bytes = msgpack.packb(value, datetime=True)
    return packed


def unpack(packed: bytes) -> Any:
    """Decode a value. Workers in other languages may use numbers as map keys."""
    return msgpack.unpackb(packed, timestamp=3, strict_map_key=False)


def pack_checked(value: object, field: str) -> bytes:
    """Encode a user's value, or say which part of it cannot be encoded."""
    _check(value, field, 0, MAX_VALUE_BYTES)
    try:
        packed = pack(value)
    except UnicodeEncodeError as error:
        raise InvalidInput(
            f"{field} holds text that is not valid Unicode, {short_repr(error.object)}; "
            "send it as bytes"
        ) from None
    if len(packed) > MAX_VALUE_BYTES:
        raise _too_large(field)
    return packed


def readable(text: str, limit: int) -> str:
    """Make text safe to store: escape NULs and lone surrogates, and cut the middle if too long."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def describe_error(error: BaseException) -> str:
    """Return an error's type and message, as text that is safe to store."""
    return readable(f"{type(error).__name__}: {error}", 1000)


def _too_large(field: str) -> InvalidInput:
    return InvalidInput(f"{field} is over the limit of 1 MiB; store it elsewhere and pass its id")


def _check(value: object, path: str, depth: int, room: int) -> int:
    """Return the room left, so that a huge value is refused without being walked to its end."""
    room -= len(value) + 1 if isinstance(value, str | bytes | bytearray) else 1
    if room < 0:
        raise _too_large(path.partition("[")[0])
    if value is None or isinstance(value, str | bytes | bytearray | float):
        return room
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise InvalidInput(f"{path} is an integer beyond 64 bits; send it as text")
    elif depth >= MAX_NESTING:
        raise InvalidInput(
            f"{path.partition('[')[0]} is nested over {MAX_NESTING} levels deep; flatten it"
        )
    elif isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise InvalidInput(f"{path} has the key {short_repr(key)}; keys must be text")
            room = _check(item, f"{path}[{short_repr(key)}]", depth + 1, room - len(key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            room = _check(item, f"{path}[{index}]", depth + 1, room)
    elif type(value) is datetime:
        if value.utcoffset() is None:
            raise InvalidInput(f"{path} is {value.isoformat()}, with no time zone; add one")
    else:
        raise InvalidInput(
            f"{path} is a {type(value).__name__}, {short_repr(value)}, which msgpack cannot carry; "
            "use text, a number, bytes, an aware datetime, a list or a dict"
        )
    return room
