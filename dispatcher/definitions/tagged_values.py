"""How a schedule file writes the values that TOML lacks: null, and bytes."""

from base64 import b64decode, b64encode
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import MAX_NESTING

# Users' own values are in these fields.
HOLD_VALUES = frozenset({"data", "initial_state", "publish"})
# A value whose secrets an export has masked stands under this name, so it can't be applied.
MASKED_TAG = "$masked"
_TAGS = ("$null", "$base64", "$pairs", MASKED_TAG)


def tagged(value: Any) -> Any:
    if value is None:
        return {"$null": True}
    if isinstance(value, bytes):
        return {"$base64": b64encode(value).decode()}
    if isinstance(value, list):
        return list(map(tagged, value))
    if not isinstance(value, dict):
        return value
    items = {key: tagged(item) for key, item in value.items()}
    # A user's table that looks like one of ours is written as a list of its names and values.
    return {"$pairs": list(map(list, items.items()))} if _tag_of(value) else items


def untagged(value: Any, depth: int = 0) -> Any:
    if depth > MAX_NESTING or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [untagged(item, depth + 1) for item in value]
    if (tag := _tag_of(value)) == MASKED_TAG:
        raise InvalidInput(
            f"{short_repr(value)} has masked secrets, since it was exported to a terminal; "
            "get the real values with `dispatcher export > FILE`"
        )
    try:
        match tag:
            case "$null":
                return None
            case "$base64":
                return b64decode(value["$base64"], validate=True)
            case "$pairs":
                value = dict(value["$pairs"])
    except (TypeError, ValueError):
        raise InvalidInput(
            f'{short_repr(value)} cannot be read; write bytes as {{ "$base64" = "aGk=" }}'
        ) from None
    return {key: untagged(item, depth + 1) for key, item in value.items()}


def _tag_of(table: dict[Any, Any]) -> str | None:
    return next((tag for tag in _TAGS if tag in table), None) if len(table) == 1 else None
