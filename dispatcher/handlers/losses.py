"""Finds what a value loses when it is converted: a part that differs, or a dropped field."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from dispatcher.common.errors import InvalidInput, a_type, did_you_mean, short_repr

_SEQUENCES = (list, tuple, deque)
_CONTAINERS = frozenset({dict, list})
# A root model has no keys of its own: it reads its whole input.
_ROOT: dict[str, str] = {}


class OtherRelease(InvalidInput):
    """Data with a field or a choice too many or too few, which another release may take."""


def path_text(keys: Iterable[object]) -> str:
    return "".join(f"[{short_repr(key)}]" for key in keys)


def difference(sent: Any, back: Any) -> str | None:
    """Say where and how `back` differs from `sent`, as text to follow the value's name."""
    if sent == back:
        return None
    is_alike = type(sent) is type(back)
    if is_alike and sent != sent and back != back:
        return None  # NaN equals nothing, not even itself.
    if isinstance(sent, datetime) and isinstance(back, datetime) and sent.tzinfo and back.tzinfo:
        # In the hour that a clock repeats, a time equals none in another zone.
        if sent.astimezone(UTC) == back.astimezone(UTC):
            return None
    elif (pairs := _paired_parts(sent, back)) is not None:
        for key, one, other in pairs:
            if lost := difference(one, other):
                return f"{path_text([key])}{lost}"
        return None
    kind = type(sent).__name__
    if hasattr(sent, "get_secret_value"):
        fix = "pass its name, and look it up in the handler"
        return f" is {a_type(sent)}, which would be stored; {fix}"
    if is_alike:
        fix = "give a value that validation leaves as it is, and put no data in excluded fields"
        return f" is {short_repr(sent)}, but would arrive as {short_repr(back)}; {fix}"
    other = a_type(back)
    return (
        f" is {a_type(sent)}, {short_repr(sent)}, but would arrive as {other}; "
        f"give {other}, or annotate it as {kind}"
    )


def _paired_parts(sent: Any, back: Any) -> Iterable[tuple[object, Any, Any]] | None:
    if isinstance(sent, _SEQUENCES) and isinstance(back, _SEQUENCES) and len(sent) == len(back):
        return zip(range(len(sent)), sent, back, strict=True)
    if type(sent) is type(back) and _is_record(sent):
        sent, back = _attributes(sent), _attributes(back)
    if isinstance(sent, Mapping) and isinstance(back, Mapping) and sent.keys() == back.keys():
        return ((key, sent[key], back[key]) for key in sent)
    return None


def _is_record(value: object) -> bool:
    return hasattr(value, "__pydantic_fields__") or dataclasses.is_dataclass(value)


def _attributes(record: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(record):
        return {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}
    fields = {name: getattr(record, name) for name in type(record).model_fields}
    return fields | (record.model_extra or {}) | (record.__pydantic_private__ or {})


def dropped_field(plain: Any, value: Any) -> str | None:
    """Name a field of `plain` that pydantic ignored when it made `value`."""
    if type(plain) not in _CONTAINERS:
        return None
    pairs: Iterable[tuple[object, Any, Any]] = ()
    kind: Any = type(value)
    names, is_open = input_names(kind)
    if names is _ROOT:
        return dropped_field(plain, value.root)
    if type(plain) is list:
        # A set has lost its order, so its items can be paired only if they are of one type.
        is_uniform = isinstance(value, set | frozenset) and len(set(map(type, value))) == 1
        if is_uniform or isinstance(value, _SEQUENCES):
            pairs = zip(range(len(plain)), plain, value, strict=False)
    elif names is not None:
        for key, item in plain.items():
            if not (is_open or key in names):
                return _unknown(key, kind.__name__, names)
            if type(item) in _CONTAINERS and (
                dropped := dropped_field(item, getattr(value, names.get(key, ""), None))
            ):
                return f"{path_text([key])}{dropped}"
    elif isinstance(value, Mapping):
        if len(value) < len(plain) and value.keys() <= plain.keys():
            return _unknown(next(key for key in plain if key not in value), "its type", ())
        # Keys that were converted keep their order, and a TypedDict keeps its keys.
        items = map(value.get, plain) if value.keys() == plain.keys() else value.values()
        pairs = zip(plain, plain.values(), items, strict=False)
    for position, item, made in pairs:
        if type(item) in _CONTAINERS and (dropped := dropped_field(item, made)):
            return f"{path_text([position])}{dropped}"
    return None


def _unknown(key: object, owner: str, names: Iterable[str]) -> str:
    hint = did_you_mean(str(key), names) or "; leave it out, or add the field"
    return f" has {short_repr(key)}, but {owner} has no such field{hint}"


@lru_cache(maxsize=1024)
def input_names(kind: Any) -> tuple[dict[str, str] | None, bool]:
    """Map each key that a record reads to its attribute, and say whether it takes others too."""
    if not _is_record(kind):
        return None, True
    if getattr(kind, "__pydantic_root_model__", False):
        return _ROOT, True
    names = {name: name for name in getattr(kind, "__dataclass_fields__", ())}
    names |= dict.fromkeys(getattr(kind, "model_computed_fields", ()), "")
    for name, field in getattr(kind, "__pydantic_fields__", {}).items():
        names[name] = name
        alias = field.validation_alias or field.alias
        for choice in getattr(alias, "choices", [alias] if alias else []):
            names |= {choice: name} if isinstance(choice, str) else {choice.path[0]: ""}
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    decorators = getattr(kind, "__pydantic_decorators__", None)
    # A validator that sees the input first may read any key, such as a field's old name.
    reads_input = decorators and any(
        each.info.mode != "after" for each in decorators.model_validators.values()
    )
    # A plain dataclass does not record the aliases that are made for it.
    has_other_names = config.get("alias_generator") and not decorators
    return names, bool(reads_input or has_other_names or config.get("extra"))
