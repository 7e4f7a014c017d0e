"""Looks for a value in a run's data, as someone types it: `order=7`, `customer.id=7` or `7`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.masking import masked
from dispatcher.common.values import pack, readable, unpack

_LONGEST = 1000


@dataclass(frozen=True, slots=True)
class DataSearch:
    """With a `path`, a field at any depth must have the value. Without, any text may hold it."""

    path: tuple[str, ...]
    # This is the text, and what it means as JSON. Nobody knows whether an id is stored as a number.
    values: tuple[Any, ...]

    @classmethod
    def parse(cls, typed: str) -> Self:
        field, has_field, text = (part.strip() for part in typed.partition("="))
        field, text = (field, text) if has_field else ("", field)
        if not text or len(typed) > _LONGEST:
            raise InvalidInput(
                f"data is {short_repr(typed)}; write field=value, such as order_id=7, "
                f"or a value alone, in up to {_LONGEST:,} characters"
            )
        values: list[Any] = [readable(text, _LONGEST).strip("'")]
        with suppress(ValueError, OverflowError, RecursionError):
            if not isinstance(meant := json.loads(text), list | dict) and pack(meant):
                values = [meant] if isinstance(meant, str) else [text, meant]
        if type(values[-1]) is int:
            values.append(float(values[-1]))
        return cls(tuple(filter(None, readable(field, _LONGEST).split("."))), tuple(values))

    @property
    def needles(self) -> list[list[bytes]]:
        """Packed data that matches holds one of the byte strings in each of these lists."""
        values = [each.encode() if isinstance(each, str) else pack(each) for each in self.values]
        return [values, *([name.encode()] for name in self.path[-1:])]

    def matches(self, packed: bytes) -> bool:
        # If a hidden secret could match, a reader could learn it by guessing.
        return self._is_in(data := unpack(packed)) and self._is_in(masked(data))

    def _is_in(self, data: Any) -> bool:
        ending = "".join(f".{name}" for name in self.path)
        return any(path.endswith(ending) and self._is(leaf) for path, leaf in _leaves(data, ""))

    def _is(self, leaf: Any) -> bool:
        if isinstance(leaf, str) and not self.path:
            return self.values[0] in leaf
        return any(type(leaf) is type(value) and leaf == value for value in self.values)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value
