"""Reads a message from a feed's queue as the data, meta and trace of a run."""

import json
import re
from base64 import b64decode
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from dispatcher.broker.interface import Message
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import MAX_VALUE_BYTES, pack, pack_checked, readable, unpack
from dispatcher.protocol.messages import Packed, PackedRequest
from dispatcher.protocol.scanning import MAP_HEADS, UNREADABLE

# The limit of 1 MiB is on the stored form. JSON's escapes and indentation make its text longer.
MAX_BODY_BYTES = 8 * MAX_VALUE_BYTES

_PROPERTIES = ("message_id", "correlation_id", "type")
_ATTRIBUTES = ("id", "source", "type", "subject", "time")
# In CloudEvents' binary mode the body is the data, and the attributes are headers.
_ATTRIBUTE_PREFIXES = ("cloudEvents:", "cloudEvents_", "ce-", "ce_")
_LONGEST_TEXT = 500
_LONG_NUMBER = re.compile(rb"[0-9.]{19}")


def read_message(message: Message, feed: str, job: str) -> PackedRequest:
    headers = message.properties.get("headers") or {}
    if headers.get("dispatcher-job") == job:
        raise InvalidInput(
            f"job {job!r} published it, so it would circle for ever; "
            "have that job publish to another queue"
        )
    data, event = _decoded(message), _event_in(headers) if headers else {}
    if isinstance(data, dict) and "specversion" in data and "source" in data:
        data, event = _data_of_event(data), data
    if not isinstance(data, dict):
        raise InvalidInput(
            f"the data is {short_repr(data)}; send an object, whose fields are the job's arguments"
        )
    meta: dict[str, Any] = {"feed": feed}
    if message.exchange:
        meta |= {"exchange": message.exchange, "routing_key": message.routing_key}
    for name in _PROPERTIES:
        # These are short. One that is not UTF-8 comes as bytes.
        if name in message.properties:
            meta[name] = message.properties[name]
    if event:
        meta["event"] = _texts(event, _ATTRIBUTES)
    trace = _texts(event | headers, ("traceparent", "tracestate")) if event or headers else None
    return PackedRequest(
        job,
        Packed(pack_checked(data, "data")),
        meta=Packed(pack(meta)),
        trace=Packed(pack(trace)) if trace else None,
    )


def _decoded(message: Message) -> Any:
    """Go by the body, since many producers set no content type, or a wrong one."""
    body = message.body
    if len(body) > MAX_BODY_BYTES:
        raise InvalidInput(
            f"the body is {len(body):,} bytes, and data is limited to 1 MiB; "
            "store its content elsewhere and send its id"
        )
    if not body:
        return {}
    try:
        if body[0] in MAP_HEADS:
            return unpack(body)
        return json.loads(body, parse_float=_exactly if _LONG_NUMBER.search(body) else None)
    except (*UNREADABLE, RecursionError, ArithmeticError) as error:
        raise InvalidInput(
            f"the body is not readable JSON or msgpack ({readable(str(error), 200)}); "
            "send one object, uncompressed"
        ) from None


def _exactly(number: str) -> float | str:
    """Keep as text a number with more digits than any float has, such as Java's BigDecimal."""
    return number if len(Decimal(number).normalize().as_tuple().digits) > 17 else float(number)


def _event_in(headers: Mapping[str, Any]) -> dict[str, Any]:
    for prefix in _ATTRIBUTE_PREFIXES:
        if f"{prefix}specversion" in headers:
            return {name: headers.get(prefix + name) for name in _ATTRIBUTES}
    return {}


def _data_of_event(event: dict[str, Any]) -> Any:
    if "data_base64" not in event:
        return {} if event.get("data") is None else event["data"]
    try:
        body = b64decode(event["data_base64"])
    except (TypeError, ValueError):
        raise InvalidInput("the event's data_base64 is not Base64; encode it again") from None
    return _decoded(Message("", "", body, {}))


def _texts(values: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, str]:
    found = ((name, values.get(name)) for name in names)
    return {name: readable(text, _LONGEST_TEXT) for name, text in found if isinstance(text, str)}
