"""Checks that AMQP can encode a message's properties, and that RabbitMQ will accept them."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr

TEXT_PROPERTIES = (
    *("content_type", "content_encoding", "correlation_id", "reply_to", "expiration"),
    *("message_id", "type", "user_id", "app_id", "cluster_id"),
)
NUMBER_RANGES = {"delivery_mode": (1, 2), "priority": (0, 255), "timestamp": (0, 2**63 - 1)}
PROPERTIES = (*TEXT_PROPERTIES, *NUMBER_RANGES, "headers")

MAX_NAME_BYTES = 255
MAX_EXPIRATION = 315_360_000_000  # Ten years in milliseconds, RabbitMQ's own limit.
# All properties must fit one 128 KiB frame; this leaves room for those that we and RabbitMQ add.
MAX_HEADER_BYTES = 120 * 1024
MAX_HEADER_DEPTH = 30


def check_properties(properties: Mapping[str, Any]) -> None:
    """Raise `InvalidInput` unless a message can be published with these. None means unset."""
    for name, value in properties.items():
        if name not in PROPERTIES:
            hint = did_you_mean(str(name), PROPERTIES) or "; put it under 'headers'"
            raise InvalidInput(f"{short_repr(name)} is not an AMQP property{hint}")
        if value is None:
            continue
        if name == "headers":
            _check_headers(value)
        elif name in NUMBER_RANGES:
            low, high = NUMBER_RANGES[name]
            if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
                raise InvalidInput(
                    f"property {name} is {short_repr(value)}; "
                    f"use a whole number from {low} to {high}"
                )
        else:
            check_name(value, f"property {name}")
    if properties.get("user_id") is not None:
        raise InvalidInput(
            f"property user_id is {short_repr(properties['user_id'])}, "
            "but RabbitMQ refuses any value except the publisher's own login; use a header instead"
        )
    check_broker_rules(properties)


def check_broker_rules(properties: Mapping[str, Any]) -> None:
    """Refuse values that AMQP can encode, but that make RabbitMQ close a channel or link."""
    expiration = properties.get("expiration")
    if expiration is not None and not (
        isinstance(expiration, str)
        and re.fullmatch(r"[0-9]{1,12}", expiration)
        and int(expiration) <= MAX_EXPIRATION
    ):
        raise InvalidInput(
            f"property expiration is {short_repr(expiration)}; "
            "use whole milliseconds as text, such as '60000', up to ten years"
        )
    if (mode := properties.get("delivery_mode")) not in (2, None, 1):
        raise InvalidInput(
            f"property delivery_mode is {short_repr(mode)}; use 1, or 2 for persistent"
        )
    if properties.get("reply_to") == "amq.rabbitmq.reply-to":
        raise InvalidInput("property reply_to can't be 'amq.rabbitmq.reply-to'; name a queue")
    if headers := properties.get("headers"):
        for name in ("CC", "BCC"):
            if name in headers and not isinstance(headers[name], list):
                raise InvalidInput(
                    f"header {name} is {short_repr(headers[name])}; "
                    "RabbitMQ routes by it, so use a list of routing keys"
                )


def check_name(value: object, field: str) -> None:
    """Check an AMQP short string, such as an exchange, a routing key or a header's name."""
    if not isinstance(value, str):
        raise InvalidInput(f"{field} is {short_repr(value)}; use text")
    if _text_size(value, field) > MAX_NAME_BYTES:
        raise InvalidInput(
            f"{field} {short_repr(value)} is too long; use up to {MAX_NAME_BYTES} bytes"
        )


def _text_size(text: str, field: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(
            f"{field} {short_repr(text)} is not valid Unicode; re-encode it"
        ) from None


def _check_headers(headers: object) -> None:
    if not isinstance(headers, dict):
        raise InvalidInput(
            f"property headers is {short_repr(headers)}; use a table of names and values"
        )
    _room_after(headers, "headers", MAX_HEADER_BYTES, depth=0)


def _room_after(value: object, field: str, room: int, depth: int) -> int:
    """Check a header's value, and return how many of `room` bytes are left once it is encoded."""
    if depth > MAX_HEADER_DEPTH:
        raise InvalidInput(f"headers nest more than {MAX_HEADER_DEPTH} deep; flatten them")
    if isinstance(value, dict):
        room -= 5
        for name, item in value.items():
            check_name(name, "a header's name")
            room -= 1 + len(name.encode())
            room = _room_after(item, f"header {short_repr(name)}", room, depth + 1)
    elif isinstance(value, list):
        room -= 5
        for item in value:
            room = _room_after(item, field, room, depth + 1)
    elif isinstance(value, str):
        room -= 5 + _text_size(value, field)
    elif isinstance(value, bytes):
        room -= 5 + len(value)
    elif _is_scalar(value):
        room -= 9
    else:
        raise InvalidInput(
            f"{field} holds {short_repr(value)}, which AMQP can't carry; use text, bytes, "
            "a boolean, a finite 64-bit number, a datetime with a zone from 1970 on, "
            "a list or a table"
        )
    if room < 0:
        raise InvalidInput(
            f"headers take more than {MAX_HEADER_BYTES // 1024} KiB; move large values to the body"
        )
    return room


def _is_scalar(value: object) -> bool:
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, datetime):
        return value.utcoffset() is not None and value.timestamp() >= 0
    if isinstance(value, Decimal) and value.is_finite():
        places = max(0, -int(value.as_tuple().exponent))
        return places <= 255 and value.adjusted() < 10 and abs(value.scaleb(places)) < 2**31
    return value is None
