"""JSON that a parser in any language accepts."""

import json
import math
from base64 import b64encode
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr


def rfc3339(instant: datetime) -> str:
    return instant.astimezone(UTC).isoformat().replace("+00:00", "Z")


def json_encoder(write_instant: Callable[[datetime], object]) -> Callable[[object], bytes]:
    """Make a function that encodes a value which has passed `check_json`."""
    encoder = json.JSONEncoder(
        ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=write_instant
    )
    return lambda value: encoder.encode(value).encode()


to_json = json_encoder(rfc3339)


def fit_for_json(value: object) -> Any:
    """Return a copy that passes `check_json`. Bytes become Base64, and NaN becomes null."""
    if isinstance(value, dict):
        return {str(key): fit_for_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(fit_for_json, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return value if isinstance(value, str | int | datetime | None) else str(value)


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
