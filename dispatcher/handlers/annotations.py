"""Reads annotations without pydantic: which are plain, and what sets one apart from another."""

import dataclasses
import typing
from collections import abc
from collections.abc import Callable, Mapping
from datetime import datetime
from enum import Enum
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import ReadOnly, get_type_hints, is_typeddict

Check = Callable[[Any], bool]

UNIONS = (Union, UnionType)

_SCALARS: dict[object, type | UnionType] = {
    NoneType: NoneType,
    bool: bool,
    int: int,
    float: float | int,
    str: str,
    bytes: bytes | bytearray,
    typing.LiteralString: str,
}
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_MAPS = (dict, abc.Mapping, abc.MutableMapping)


def resolve(annotation: object, names: dict[str, Any]) -> Any:
    """Evaluate the parts of an annotation that are text. It raises whatever they raise."""
    holder = SimpleNamespace(__annotations__={"": annotation})
    return get_type_hints(holder, names, include_extras=True)[""]


def bare(hint: Any) -> Any:
    """Strip the aliases, `NewType`s and notes that don't change what a value may be."""
    while True:
        origin = get_origin(hint)
        if origin in (Required, NotRequired, ReadOnly) or (
            origin is Annotated and not any(map(_is_for_pydantic, hint.__metadata__))
        ):
            hint = get_args(hint)[0]
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        else:
            return NoneType if hint is None else hint


def _is_for_pydantic(note: object) -> bool:
    is_theirs = type(note).__module__.startswith(("pydantic", "annotated_types"))
    return is_theirs or hasattr(note, "__get_pydantic_core_schema__")


def fields_of(kind: Any) -> dict[str, tuple[Any, bool]]:
    """Return each field's annotation and whether it is required, for any kind of record."""
    if isinstance(fields := getattr(kind, "__pydantic_fields__", None), dict):
        return {
            str(field.validation_alias or name): (field.annotation, field.is_required())
            for name, field in fields.items()
        }
    if is_typeddict(kind):
        # `__required_keys__` overlooks a `Required` or `NotRequired` that is written as text.
        marks = {Required: True, NotRequired: False}
        return {
            name: (hint, marks.get(get_origin(hint), name in kind.__required_keys__))
            for name, hint in _hints(kind).items()
        }
    if dataclasses.is_dataclass(kind):
        hints, missing = _hints(kind), dataclasses.MISSING
        return {
            each.name: (hints.get(each.name), each.default is each.default_factory is missing)
            for each in dataclasses.fields(kind)
        }
    if hasattr(kind, "_field_defaults"):
        hints = _hints(kind)
        return {name: (hints.get(name), name not in kind._field_defaults) for name in kind._fields}
    return {}


def _hints(kind: Any) -> dict[str, Any]:
    try:
        return get_type_hints(kind, include_extras=True)
    except Exception:
        return dict.fromkeys(kind.__annotations__, Any)


def outline(hints: abc.Iterable[Any]) -> list[str]:
    """List the types, choices and fields that annotations reach, alike in every process."""
    lines: set[str] = set()
    pending, seen = list(hints), []
    while pending:
        # An alias or a record may contain itself.
        if (hint := bare(pending.pop())) in seen:
            continue
        seen.append(hint)
        kind, args = get_origin(hint) or hint, get_args(hint)
        if kind is Literal:
            lines.update(map(repr, args))
            continue
        pending += args[:1] if kind is Annotated else args
        if type(kind).__name__ == "TypeAliasType":
            pending.append(kind.__value__)
        elif isinstance(kind, type) and kind not in (Annotated, *UNIONS):
            lines.add(name := kind.__name__)
            if issubclass(kind, Enum):
                lines.update(f"{name}.{member}" for member in kind.__members__)
            for field, (each, is_required) in fields_of(kind).items():
                lines.add(f"{name}.{field} {is_required}")
                pending.append(each)
    return sorted(lines)


def has_optional_field(hint: Any) -> bool:
    """Whether the annotation reaches a record with a field that is not required."""
    return any(line.endswith(" False") for line in outline([hint]))


class _NotPlain(Exception):
    pass


class Shape:
    """What an annotation asks of a value that msgpack carries as it is.

    `fits` tests a value, and is None if the annotation asks for other types. `is_plain` says that
    no value is ever converted, which is not so for a `datetime`: it may be sent as text.
    """

    def __init__(self, hint: Any) -> None:
        self.is_plain = True
        self.fits: Check | None
        try:
            self.fits = self._check(hint, ())
        except _NotPlain:
            self.fits, self.is_plain = None, False

    def _check(self, hint: Any, within: tuple[object, ...]) -> Check:
        hint = bare(hint)
        is_open = isinstance(hint, typing.TypeVar | typing.ForwardRef | str)
        if is_open or hint in (Any, object, typing.Never, typing.NoReturn) or hint in within:
            return lambda _: True
        kind, args, within = get_origin(hint) or hint, get_args(hint), (*within, hint)
        if isinstance(kind, abc.Hashable) and (types := _SCALARS.get(kind)):
            return lambda value: isinstance(value, types)
        if kind is datetime:
            self.is_plain = False
            return lambda value: type(value) is datetime and value.utcoffset() is not None
        if kind is Literal and all(type(each) in _SCALARS for each in args):
            return args.__contains__
        if kind not in (*UNIONS, *_LISTS, *_MAPS) and not is_typeddict(kind):
            raise _NotPlain
        checks = [self._check(each, within) for each in args or (Any, Any)]
        if kind in UNIONS:
            return lambda value: any(check(value) for check in checks)
        if kind in _LISTS:
            # A tuple arrives as a list.
            return lambda value: isinstance(value, (tuple, kind)) and all(map(checks[0], value))
        if kind in _MAPS:
            return self._map_check(args, *checks)
        return self._record_check(kind, within)

    def _map_check(self, args: tuple[Any, ...], key: Check, item: Check) -> Check:
        if not (key("") or all(isinstance(each, str) for each in get_args(bare(args[0])) or [0])):
            raise _NotPlain
        return lambda value: (
            isinstance(value, Mapping) and all(map(key, value)) and all(map(item, value.values()))
        )

    def _record_check(self, kind: Any, within: tuple[object, ...]) -> Check:
        fields = [
            (name, self._check(hint, within), is_required)
            for name, (hint, is_required) in fields_of(kind).items()
        ]
        return lambda value: (
            isinstance(value, Mapping)
            and all(check(value[key]) if key in value else not need for key, check, need in fields)
        )


def name_of(hint: Any) -> str:
    """Write an annotation for a message."""
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")
