"""Finds the fields of models and dataclasses that are at their defaults."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

from dispatcher.common.data import DataPath
from dispatcher.handlers.losses import input_names

# Any other factory, such as `date.today`, may give a worker another value than it gave the caller.
_STEADY_FACTORIES = (list, dict, set, frozenset, tuple)
_CONTAINERS = (dict, list)


def is_same(one: object, other: object) -> bool:
    """Whether they are equal and written alike, which 1 and True, or 5.0 and 5.00, are not."""
    return one is other or (type(one) is type(other) and one == other and repr(one) == repr(other))


def default_paths(
    value: Any, plain: Any, only_unset: bool, path: DataPath = ()
) -> Iterator[DataPath]:
    """Yield the paths in `plain`, the plain form of `value`, of fields that are at their defaults.

    Only a model knows which of its fields were left unset. A dataclass does not.
    """
    parts: Any = ()
    kind: Any = type(value)
    names = input_names(kind)[0]
    if names and type(plain) is dict:
        defaults, parts = _defaults(kind), []
        kept = getattr(value, "__pydantic_fields_set__", defaults) if only_unset else ()
        for key, item in plain.items():
            name = names.get(key, "")
            if (
                name in defaults
                and name not in kept
                and is_same(getattr(value, name), defaults[name])
            ):
                yield (*path, key)
            elif type(item) in _CONTAINERS:
                parts.append((key, getattr(value, name, None), item))
    elif getattr(kind, "__pydantic_root_model__", False):
        yield from default_paths(value.root, plain, only_unset, path)
    elif type(plain) is list and isinstance(value, list | tuple | deque):
        parts = zip(range(len(plain)), value, plain, strict=False)
    elif type(plain) is dict and isinstance(value, Mapping):
        items = map(value.get, plain) if value.keys() == plain.keys() else value.values()
        parts = zip(plain, items, plain.values(), strict=False)
    for key, part, item in parts:
        if type(item) in _CONTAINERS:
            yield from default_paths(part, item, only_unset, (*path, key))


@lru_cache(maxsize=1024)
def _defaults(kind: Any) -> dict[str, object]:
    found: dict[str, object] = {}
    if hasattr(kind, "__pydantic_fields__"):
        for name, field in kind.__pydantic_fields__.items():
            # A field with one possible value tells a reader which type the record has.
            is_tag = get_origin(hint := field.annotation) is Literal and len(get_args(hint)) == 1
            if field.default_factory in _STEADY_FACTORIES:
                found[name] = field.default_factory()
            elif not (field.is_required() or field.default_factory or is_tag):
                found[name] = field.default
        return found
    for field in dataclasses.fields(kind):
        if field.default_factory in _STEADY_FACTORIES:
            found[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            found[field.name] = field.default
    return found
