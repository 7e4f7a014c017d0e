"""Sets of options that are checked by their annotations. Every error is one line, with the fix.

Workers check their handlers' options at import, so this uses no library that is slow to load.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

from dispatcher.common.errors import InvalidInput, refuse_unknown, short_repr
from dispatcher.common.times import format_duration, parse_duration


class Between(NamedTuple):
    least: int
    most: int


class Longest(NamedTuple):
    """The most characters of a text, or items of a list."""

    length: int


# Those below the default, 0, order the backlog only, since AMQP has none.
PRIORITY_LIMITS = Between(-100, 255)
Priority = Annotated[int, PRIORITY_LIMITS]

_WANTED = {
    str: "a valid string",
    int: "a valid integer",
    bool: "a valid boolean",
    list: "a valid list",
    dict: "a table of options",
}


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` before the message of any `InvalidInput` that the block raises."""
    try:
        yield
    except InvalidInput as error:
        raise type(error)(f"{subject}: {error}") from None


class Option(NamedTuple):
    """What an annotation says: a type, its limits, and functions of the value and its name."""

    kind: Any
    rules: tuple[Between | Longest | Callable[[Any, str], Any], ...] = ()
    is_optional: bool = False

    @classmethod
    def of(cls, annotation: Any) -> Self:
        if is_optional := get_origin(annotation) in (Union, UnionType):
            [annotation] = set(get_args(annotation)) - {NoneType}
        kind, *rules = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
        return cls(kind, tuple(rules), is_optional)

    def read(self, value: Any, name: str) -> Any:
        if value is None and self.is_optional:
            return None
        value = _read_kind(self.kind, value, name)
        for rule in self.rules:
            if isinstance(rule, Between):
                if not rule.least <= value <= rule.most:
                    raise _should(name, value, f"be from {rule.least} to {rule.most}")
            elif isinstance(rule, Longest):
                if len(value) > rule.length:
                    unit = "characters" if isinstance(value, str) else "items"
                    raise _should(name, value, f"have at most {rule.length} {unit}")
            else:
                value = rule(value, name)
        return value


def _should(name: str, value: object, wanted: str) -> InvalidInput:
    return InvalidInput(f"{name} is {short_repr(value)}; it should {wanted}")


def _read_kind(kind: Any, value: Any, name: str) -> Any:
    origin = get_origin(kind) or kind
    if kind is Any:
        return value
    if kind is timedelta:
        return parse_duration(value, name)
    if origin is Literal:
        word = value.strip().lower().replace("-", "_") if isinstance(value, str) else None
        if word in get_args(kind):
            return word
        *others, last = map(repr, get_args(kind))
        raise _should(name, value, f"be {', '.join(others)} or {last}")
    if origin is tuple:
        # One text stands for a list of one.
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, Mapping | bytes):
            with suppress(TypeError):
                return tuple(_read_kind(str, item, name) for item in items)
        raise _should(name, value, "be a list")
    if issubclass(origin, Model):
        fields = _read_kind(dict, value, name)
        with about(name):
            return origin.parse(fields)
    accepted: Any = {dict: Mapping, list: list | tuple}.get(origin, origin)
    if not isinstance(value, accepted) or (origin is int and isinstance(value, bool)):
        raise _should(name, value, f"be {_WANTED[origin]}")
    if origin is not str:
        return origin(value)
    try:
        # This also turns a member of an enum into its text.
        return str.encode(value).decode()
    except UnicodeEncodeError:
        raise _should(name, value, "be valid Unicode") from None


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Model:
    """An immutable set of options, which refuses names that it doesn't know.

    Every option has a default. Only `parse` checks anything.
    """

    options: ClassVar[dict[str, Option]] = {}
    # These options are taken out before the rest are read. They are listed for spelling hints.
    other_options: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)
        cls.options = {
            name: Option.of(annotation)
            for name, annotation in cls.__annotations__.items()
            if not hasattr(Model, name)
        }

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        refuse_unknown(fields, cls.options.keys() | cls.other_options)
        given = cls._filled_in(fields)
        refuse_unknown(given, cls.options)
        model = cls(**{name: cls.options[name].read(given[name], name) for name in given})
        model._check()
        return model

    @classmethod
    def _filled_in(cls, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Add the options that others imply."""
        return fields

    def _check(self) -> None:
        """Refuse options that don't go together."""

    def to_fields(self, *, defaults: bool = True) -> dict[str, Any]:
        """The plain values that `parse` reads back as an equal model."""
        fields = {}
        for name in self.options:
            value = getattr(self, name)
            if value is None or (not defaults and value == getattr(type(self), name)):
                continue
            if isinstance(value, Model):
                value = value.to_fields(defaults=defaults)
            fields[name] = format_duration(value) if isinstance(value, timedelta) else value
        return fields
