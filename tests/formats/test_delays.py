from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pika.data import LongLong, encode_table

from dispatcher.broker.interface import Message
from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import to_micros
from dispatcher.formats.delayed_message import hold
from dispatcher.formats.delays import delay_job, due_at
from dispatcher.formats.publish import Publish
from dispatcher.formats.rendering import Envelope, check_data, render

NOW = to_micros(datetime(2027, 1, 1, tzinfo=UTC))
FORWARD = Publish.parse({"format": "forward", "exchange": "orders"})


def forwarded(properties):
    data = hold(Message("later", "a.{run_id}", b"\xff{run_id}", properties))
    return render(FORWARD, Envelope("id", "delays/later", None, NOW, 1, 5, data, "reports"))


def test_a_delay_is_a_job_that_forwards():
    assert delay_job("later", {"forward_to": "orders", "tags": ["shop"]}) == (
        "delays/later",
        {"publish": {"format": "forward", "exchange": "orders"}, "tags": ["shop"]},
    )


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("later", {}, "forward_to is missing"),
        ("later", {"forward_to": 5}, "forward_to is 5"),
        ("later", {"forward-to": "x"}, "did you mean 'forward_to'"),
        ("later", {"forward_to": " later"}, "the delay itself"),
        ("amq.later", {"forward_to": "x"}, "reserves"),
        ("a/b", {"forward_to": "x"}, "not a usable name"),
    ],
)
def test_a_bad_delay_is_refused(name, fields, message):
    with pytest.raises(InvalidInput, match=message):
        delay_job(name, fields)


@pytest.mark.parametrize(
    ("headers", "milliseconds"),
    [
        ({}, 0),
        ({"x-delay": None}, 0),
        ({"x-delay": 0}, 0),
        ({"x-delay": -5000}, 0),
        ({"x-delay": "-5000"}, 0),
        ({"x-delay": 5000}, 5000),
        ({"x-delay": " 5000 "}, 5000),
        ({"x-delay": b"5000"}, 5000),
        ({"x-delay": 1.5}, 1.5),
        ({"x-delay": Decimal(20)}, 20),
        ({"x-delay": LongLong(2**40)}, 2**40),
        ({"x-deliver-at": NOW // 1000 + 7, "x-delay": 5000}, 7),
        ({"x-deliver-at": str(NOW // 1000 + 7)}, 7),
        ({"x-deliver-at": "2027-01-01T01:00:02+01:00"}, 2000),
        ({"x-deliver-at": datetime(2027, 1, 1, 0, 0, 3, tzinfo=UTC)}, 3000),
        ({"x-deliver-at": "2001-01-01T00:00:00Z"}, 0),
    ],
)
def test_when_a_message_is_due(headers, milliseconds):
    assert (due_at(headers, NOW) or NOW) == NOW + milliseconds * 1000


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"x-delay": "5s"}, "x-delay is '5s'"),
        ({"x-delay": True}, "x-delay is True"),
        ({"x-delay": [1]}, "number of milliseconds"),
        ({"x-delay": float("nan")}, "x-delay is nan"),
        ({"x-delay": 2**63 - 1}, "after the year 9998"),
        ({"x-delay": 1e308}, "after the year 9998"),
        ({"x-deliver-at": "2027-01-01T09:00:00"}, "with its offset"),
        ({"x-deliver-at": "tomorrow"}, "with its offset"),
        ({"x-deliver-at": NOW // 10**6 + 60}, "milliseconds since 1970"),
    ],
)
def test_a_time_that_cannot_be_read_is_not_guessed(headers, reason):
    with pytest.raises(InvalidInput, match=reason):
        due_at(headers, NOW)


header_names = st.sampled_from(["$amqp", "value", "long", "é", b"\xff"])
header_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**31), 2**31 - 1)
    | st.integers(-(2**63), 2**63 - 1).map(LongLong)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.decimals(-1000, 1000, places=3)
    | st.sampled_from(["long", "table", "", "\0é", b"\xff", datetime(2027, 1, 1, tzinfo=UTC)]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(header_names, inner, max_size=3),
    max_leaves=8,
)


def on_the_wire(headers):
    pieces = []
    encode_table(pieces, headers)
    return b"".join(pieces)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(header_names, header_values, min_size=1, max_size=4))
def test_a_held_message_is_restored_to_the_byte(headers):
    properties = {"headers": headers, "expiration": "9", "message_id": "theirs"}
    message = forwarded(properties)
    assert message == Message("orders", "a.{run_id}", b"\xff{run_id}", properties)
    assert on_the_wire(message.properties["headers"]) == on_the_wire(headers)


def test_what_belongs_to_the_first_journey_is_not_forwarded():
    message = forwarded({"user_id": "shop", "headers": {"x-delay": 5, "x-delivery-count": 2}})
    assert message.properties == {"headers": {"x-delay": 5, "dispatcher-user-id": "shop"}}


def test_an_oversized_message_is_not_held():
    with pytest.raises(InvalidInput, match="over the limit of 1 MiB"):
        hold(Message("later", "k", bytes(2**20), {}))


@pytest.mark.parametrize(
    "data",
    [
        {"kind": "tick"},
        {"routing_key": "k", "body": b"", "properties": {}, "exchange": "elsewhere"},
        {"routing_key": 5, "body": b"", "properties": {}},
        {"routing_key": "k", "body": b"", "properties": {"headers": {"$amqp": "x"}}},
    ],
)
def test_a_delays_job_takes_no_other_data(data):
    with pytest.raises(InvalidInput, match="not a held message"):
        check_data(FORWARD, data)
