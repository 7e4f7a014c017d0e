"""Encodes messages as AMQP frames, and reads the properties of those that arrive.

pika encodes the properties. The framing is done here, because a batch then costs one write and no
objects for its frames, and a message's size is known before it can break the connection.
"""

import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pika import spec

from dispatcher.broker.interface import Message
from dispatcher.broker.properties import check_broker_rules, check_name, check_properties
from dispatcher.common.errors import InvalidInput, short_repr

FRAME_OVERHEAD = 8
CONTENT_HEADER_SIZE = 12

_frame_start = struct.Struct(">BHI").pack
_end_then_header_start = struct.Struct(">BBHIHxxQ").pack
_end_then_body_start = struct.Struct(">BBHI").pack
_FRAME_END = bytes([spec.FRAME_END])

Encoded = tuple[bytes, bytes, bytes]
"""The publish method, the properties and the body."""


@lru_cache(maxsize=1024)
def _publish_method(exchange: str, routing_key: str) -> bytes:
    check_name(exchange, "exchange")
    check_name(routing_key, "routing key")
    method = spec.Basic.Publish(exchange=exchange, routing_key=routing_key, mandatory=True)
    return b"".join([struct.pack(">I", method.INDEX), *method.encode()])


def encode(message: Message, frame_max: int) -> Encoded:
    """Raise `InvalidInput` for a message that can't be sent, whatever the reason."""
    try:
        method = _publish_method(message.exchange, message.routing_key)
        check_broker_rules(message.properties)
        properties = b"".join(spec.BasicProperties(**message.properties).encode())
    except InvalidInput:
        raise
    except Exception as error:
        # This check is too slow to run on every message, but its error names the bad value.
        check_properties(message.properties)
        raise InvalidInput(f"the message can't be encoded: {short_repr(error)}") from None
    if len(properties) + CONTENT_HEADER_SIZE + FRAME_OVERHEAD > frame_max:
        raise InvalidInput(f"headers exceed a frame of {frame_max} bytes; move values to the body")
    if not isinstance(message.body, bytes):
        raise InvalidInput(f"the body is {type(message.body).__name__}; use bytes")
    return method, properties, message.body


def framed(messages: Iterable[Encoded], channel: int, frame_max: int) -> bytes:
    end, step = spec.FRAME_END, frame_max - FRAME_OVERHEAD
    pieces: list[bytes] = []
    for method, properties, body in messages:
        size = CONTENT_HEADER_SIZE + len(properties)
        pieces += (
            _frame_start(spec.FRAME_METHOD, channel, len(method)),
            method,
            _end_then_header_start(
                end, spec.FRAME_HEADER, channel, size, spec.Basic.INDEX, len(body)
            ),
            properties,
        )
        for start in range(0, len(body), step):
            part = body[start : start + step]
            pieces += (_end_then_body_start(end, spec.FRAME_BODY, channel, len(part)), part)
        pieces.append(_FRAME_END)
    return b"".join(pieces)


def set_properties(properties: spec.BasicProperties) -> dict[str, Any]:
    return {name: value for name, value in vars(properties).items() if value is not None}


def has_properties(encoded: bytes, returned: spec.BasicProperties) -> bool:
    """Say whether `returned` matches. The broker removes BCC, and may add a timestamp."""
    original = spec.BasicProperties()
    original.decode(encoded)
    ours, theirs = set_properties(original), set_properties(returned)
    our_headers, their_headers = ours.pop("headers", {}), theirs.get("headers", {})
    our_headers.pop("BCC", None)
    return ours.items() <= theirs.items() and our_headers.items() <= their_headers.items()
