"""JSON that a parser in any language accepts."""

import json
import math
from datetime import UTC, datetime

from dispatcher.common.errors import InvalidInput, short_repr


def rfc3339(instant: datetime) -> str:
    return instant.astimezone(UTC).isoformat().replace("+00:00", "Z")


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=rfc3339
)


def to_json(value: object) -> bytes:
    """Encode a value that has passed `check_json`. Instants become RFC 3339 text."""
    return _ENCODER.encode(value).encode()


def check_json(value: object, path: str) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise InvalidInput(f"{path} has the key {short_repr(key)}; keys must be text")
            if not isinstance(item, str | int):
                check_json(item, f"{path}[{short_repr(key)}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            if not isinstance(item, str | int):
                check_json(item, f"{path}[{index}]")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidInput(f"{path} is {value}, which JSON cannot carry; send it as text")
    elif not isinstance(value, str | int | datetime | None):
        raise InvalidInput(
            f"{path} is {short_repr(value)}, which JSON cannot carry; "
            'send it as Base64 text, or use format = "msgpack"'
        )
