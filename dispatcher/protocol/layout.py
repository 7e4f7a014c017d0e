"""Writes and reads a message's dataclass as a msgpack map, going by its fields' annotations."""

import dataclasses
import threading
from collections.abc import Sequence
from dataclasses import MISSING
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin

import msgpack

from dispatcher.protocol.fields import Rule, one_of
from dispatcher.protocol.scanning import Fields, MalformedMessage

M = TypeVar("M")


class Layout(Generic[M]):
    """The wire form of one dataclass. `constants` are written into every map."""

    def __init__(self, message_class: type[M], **constants: object) -> None:
        fields = dataclasses.fields(message_class)  # type: ignore[arg-type]
        rules = {f.name: _rule_of(f.type) for f in fields}
        self._class = message_class
        self._constants = constants
        self._required = [f.name for f in fields if f.default is f.default_factory is MISSING]
        # Our own copy of a name is interned, which makes it a much faster keyword argument.
        self._readers = {name: (name, rule.read) for name, rule in rules.items()}
        self._plain = [name for name, rule in rules.items() if not rule.is_packed]
        self._packed = [name for name, rule in rules.items() if rule.is_packed]
        # The fields that `read_map` must decode for `check`.
        self.decoded = frozenset([*constants, *self._plain])

    def encode(self, message: M, **instead: object) -> bytes:
        """Write the fields that are not None or False. `instead` overrides the message's values."""
        plain = self._constants.copy()
        for name in self._plain:
            value = instead[name] if name in instead else getattr(message, name)
            if value is not None and value is not False:
                plain[name] = value
        packer, count = _local.packer, len(plain)
        # The map's header is cut off, and written again once the packed fields are counted.
        parts = [b"", packer.pack(plain)[1 if count < 16 else 3 :]]
        for name in self._packed:
            value = instead[name] if name in instead else getattr(message, name)
            if value is not None:
                parts += (packer.pack(name), value)
                count += 1
        parts[0] = packer.pack_map_header(count)
        return b"".join(parts)

    def check(self, received: Fields) -> Fields:
        """Apply each field's rule to what `read_map` found. Drop unknown fields and nil ones."""
        fields, readers = {}, self._readers
        for key, value in received.items():
            if value is not None and key in readers:
                name, read = readers[key]
                if (value := read(value, name)) is not None:
                    fields[name] = value
        return fields

    def build(self, checked: Fields) -> M:
        try:
            return self._class(**checked)
        except TypeError:
            missing = next(name for name in self._required if name not in checked)
            raise MalformedMessage(f"{missing} is missing") from None

    def decode(self, received: Fields) -> M:
        return self.build(self.check(received))


def join_list(encoded: Sequence[bytes]) -> bytes:
    return b"".join([_local.packer.pack_array_header(len(encoded)), *encoded])


def _rule_of(annotation: Any) -> Rule:
    if get_origin(annotation) is Union:
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is Literal:
        return one_of(*get_args(annotation))
    if get_origin(annotation) is Annotated and isinstance(rule := get_args(annotation)[1], Rule):
        return rule
    raise TypeError(f"{annotation} has no rule; use a type from dispatcher.protocol.fields")


class _PerThread(threading.local):
    """Making a packer costs more than using one, and one cannot be shared between threads."""

    def __init__(self) -> None:
        self.packer = msgpack.Packer(unicode_errors="backslashreplace")


_local = _PerThread()
