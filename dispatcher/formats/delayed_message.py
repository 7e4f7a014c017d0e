"""Stores a delayed message as the data of a run, and rebuilds it when it is due.

Header values that msgpack would change are stored as `{"$amqp": kind, "value": ...}`. A 64-bit
integer must stay one even when it is small, or a Java consumer's cast to Long fails.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from dispatcher.broker.interface import Message
from dispatcher.broker.properties import check_name
from dispatcher.common.errors import InvalidInput
from dispatcher.common.models import without_none
from dispatcher.common.values import MAX_VALUE_BYTES, pack
from dispatcher.formats.publish import HEADER_PREFIX

_KIND = "$amqp"
# RabbitMQ adds these headers when a queue delivers a message again.
ADDED_ON_THE_WAY = ("x-delivery-count", "x-acquired-count")


def hold(message: Message) -> bytes:
    """Return the packed data of the run that will forward this message."""
    check_name(message.routing_key, "the routing key")
    properties = storable_properties(message)
    packed = pack(
        {"routing_key": message.routing_key, "body": message.body, "properties": properties}
    )
    if len(packed) > MAX_VALUE_BYTES:
        raise InvalidInput(
            f"the message comes to {len(packed):,} bytes, over the limit of 1 MiB; "
            "store its content elsewhere and send its id"
        )
    return packed


def storable_properties(message: Message) -> dict[str, Any]:
    """Return the properties to send the message with again. `restored` reads them back."""
    properties = without_none(message.properties)
    headers = dict(properties.pop("headers", {}))
    for name in ADDED_ON_THE_WAY:
        headers.pop(name, None)
    # The broker refuses a user_id that is not the login of whoever publishes.
    if "user_id" in properties:
        headers[f"{HEADER_PREFIX}user-id"] = properties.pop("user_id")
    if headers:
        properties["headers"] = _stored(headers)
    return properties


def restore(exchange: str, data: Mapping[str, Any]) -> Message:
    """Rebuild the message for `exchange`. Nothing in the data can send it anywhere else."""
    try:
        routing_key, body = data["routing_key"], data["body"]
        properties = restored(data["properties"])
        if len(data) == 3 and all(
            map(isinstance, (routing_key, body, properties), (str, bytes, dict))
        ):
            return Message(exchange, routing_key, body, properties)
    except (KeyError, TypeError, ValueError, ArithmeticError):
        pass
    raise InvalidInput(
        "the data is not a held message, and a delay forwards nothing else; "
        "publish to the delay's exchange instead"
    )


def _stored(value: Any) -> Any:
    if isinstance(value, int) and type(value) not in (int, bool):
        return {_KIND: "long", "value": int(value)}
    if isinstance(value, Decimal):
        return {_KIND: "decimal", "value": str(value)}
    if isinstance(value, list):
        return [_stored(item) for item in value]
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) and key != _KIND for key in value):
        return {key: _stored(item) for key, item in value.items()}
    return {_KIND: "table", "value": [[key, _stored(item)] for key, item in value.items()]}


def restored(value: Any) -> Any:
    if isinstance(value, list):
        return [restored(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _KIND not in value:
        return {key: restored(item) for key, item in value.items()}
    if value[_KIND] == "table":
        return {key: restored(item) for key, item in value["value"]}
    # This is imported late, so that a process which only enqueues never loads pika.
    from dispatcher.broker.rabbit import LongLong

    return {"long": LongLong, "decimal": Decimal}[value[_KIND]](value["value"])
