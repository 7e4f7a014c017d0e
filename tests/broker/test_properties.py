import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from dispatcher.broker.properties import check_properties
from dispatcher.common.errors import InvalidInput
from tests.broker.conftest import Inbox, send, to


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("properties", "hint"),
    [
        ({"contenttype": "a"}, "did you mean 'content_type'"),
        ({"colour": "red"}, "under 'headers'"),
        ({"message_id": "é" * 128}, "255 bytes"),
        ({"type": "\ud800"}, "Unicode"),
        ({"expiration": 5}, "use text"),
        ({"expiration": "-1"}, "milliseconds"),
        ({"expiration": "\u0661"}, "milliseconds"),
        ({"expiration": "315360000001"}, "ten years"),
        ({"timestamp": 1.5}, "whole number"),
        ({"priority": 256}, "0 to 255"),
        ({"priority": True}, "0 to 255"),
        ({"delivery_mode": 0}, "1 to 2"),
        ({"user_id": "someone"}, "own login"),
        ({"headers": []}, "table"),
        ({"headers": {1: 2}}, "use text"),
        ({"headers": {"BCC": "queue"}}, "list of routing keys"),
        ({"headers": {"a": "x" * 130_000}}, "120 KiB"),
        ({"headers": nested(31)}, "30 deep"),
    ],
)
def test_unusable_properties_are_named(properties, hint):
    with pytest.raises(InvalidInput, match=hint):
        check_properties(properties)


@pytest.mark.parametrize(
    "value",
    [
        *(uuid.UUID(int=1), 2**63, float("inf"), {1}, date(2027, 1, 1), datetime(2027, 1, 1)),
        *(datetime(1969, 1, 1, tzinfo=UTC), Decimal("NaN"), Decimal("1e999999"), Decimal(2**31)),
    ],
    ids=repr,
)
def test_header_values_that_amqp_cannot_carry(value):
    with pytest.raises(InvalidInput, match="header 'odd' holds"):
        check_properties({"headers": {"odd": [value]}})


def test_the_broker_takes_the_extremes_that_the_check_allows(link, queue):
    extremes = [
        {"expiration": "315360000000", "priority": 255, "timestamp": 2**63 - 1},
        {"message_id": "m" * 255, "headers": {"k" * 255: "x" * 122_000}},
        {"headers": nested(30)},
        {"headers": {"CC": [], "n": [-(2**63), 2**63 - 1, Decimal(2**31 - 1), Decimal("1e-255")]}},
    ]
    for properties in extremes:
        check_properties(properties)
    assert send(link, *(to(queue, **properties) for properties in extremes)) == ["sent"] * 4
    arrived = [delivery.message.properties for delivery in Inbox(link, queue).wait_for(4)]
    assert all(properties in arrived for properties in extremes)
