"""Celery's JSON, in which a value that JSON lacks is `{"__type__": ..., "__value__": ...}`."""

from base64 import b64decode
from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from dispatcher.formats.plain_json import json_encoder

_encode = json_encoder(lambda instant: {"__type__": "datetime", "__value__": instant.isoformat()})


def task_body(args: list[Any], data: dict[str, Any]) -> bytes:
    return _encode([args, data, dict.fromkeys(("callbacks", "errbacks", "chain", "chord"))])


def untagged(found: dict[str, Any]) -> Any:
    """Read one JSON object. What msgpack lacks too, such as a UUID or a date, becomes text."""
    if found.keys() != {"__type__", "__value__"}:
        return found
    kind, value = found["__type__"], found["__value__"]
    with suppress(TypeError, ValueError, KeyError, AttributeError):
        if kind == "datetime" and (instant := datetime.fromisoformat(value)).tzinfo:
            return instant
        if kind in ("bytes", "base64"):
            return value.encode() if kind == "bytes" else b64decode(value)
        if kind == "uuid":
            return str(UUID(value["hex"]))
    return value if kind in ("datetime", "date", "time", "decimal") else found
