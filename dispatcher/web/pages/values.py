"""Formats users' data for the dashboard, with secrets masked and in a bounded length."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgpack

from dispatcher.common.masking import MASK, masked, masked_text
from dispatcher.operations.as_json import to_plain

_MOST_CHARACTERS = 20_000
_LONGEST_TEXT = 2000
_GLIMPSE = 160
_CUT = "[...]"


class Excerpt(NamedTuple):
    text: str
    is_cut: bool
    has_mask: bool


def as_text(value: Any) -> str:
    """Text that is a whole value, such as a message's body, is shown as it is."""
    plain = to_plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, indent=2, ensure_ascii=False)


def excerpt(value: Any) -> Excerpt:
    room, is_cut = _MOST_CHARACTERS, False

    def start_of(part: Any) -> Any:
        nonlocal room, is_cut
        room -= 20
        if isinstance(part, Mapping | list):
            pairs = part.items() if isinstance(part, Mapping) else enumerate(part)
            kept: dict[Any, Any] = {}
            for name, item in pairs:
                if room < 0:
                    kept[_CUT], is_cut = _CUT, True
                    break
                room -= len(str(name))
                kept[name] = start_of(item)
            return kept if isinstance(part, Mapping) else list(kept.values())
        if isinstance(part := to_plain(part), str):
            if len(part) > _LONGEST_TEXT:
                part, is_cut = masked_text(part, _LONGEST_TEXT), True
            room -= len(part)
        return part

    text = as_text(masked(start_of(value)))
    return Excerpt(text, is_cut, MASK in text)


def glimpse(packed_start: bytes) -> str:
    """Write the first fields of packed data as `field=value`, which a search would find."""
    unpacker = msgpack.Unpacker(timestamp=3, strict_map_key=False)
    unpacker.feed(packed_start)
    fields, count = {}, 0
    with suppress(msgpack.OutOfData, ValueError):
        count = unpacker.read_map_header()
        for _ in range(min(count, 8)):
            name = unpacker.unpack()
            fields[name] = unpacker.unpack()
    text = " ".join(f"{name}={value}" for name, value in as_fields(fields))
    return text[:_GLIMPSE] + " …" * (len(text) > _GLIMPSE or len(fields) < count)


def as_fields(fields: Any) -> list[tuple[str, str]]:
    return [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in masked(to_plain(fields)).items()
        if value not in (None, [], {})
    ]
