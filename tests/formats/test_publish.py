from datetime import UTC, datetime

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.common.values import pack, unpack
from dispatcher.formats.publish import Publish
from dispatcher.formats.rendering import check_data

QUEUE = {"routing_key": "q"}
CELERY = {"format": "celery", "task": "t"}
DRAMATIQ = {"format": "dramatiq", "task": "t"}


@pytest.mark.parametrize(
    "fields",
    [
        QUEUE,
        {"exchange": "events"},
        {**QUEUE, "headers": {"n": None, "l": (1, 2), "t": datetime(2027, 1, 1, tzinfo=UTC)}},
        {**QUEUE, "properties": {"expiration": 5000, "type": "tick", "app_id": None}},
        {**QUEUE, "format": "bytes", "body": b"\xff\x00"},
        {**QUEUE, "format": "bytes", "body_base64": "/wA=\n"},
        {**QUEUE, "format": "text", "body": " spaces stay \n"},
        {**QUEUE, "format": "CloudEvents", "type": "a.b", "source": "urn:x:y", "subject": "é"},
        {**CELERY, "args": (1, None, {"a": (2,)}), "replies": True},
        DRAMATIQ,
        {"format": "forward", "exchange": ""},
    ],
)
def test_a_stored_definition_reads_back_equal(fields):
    publish = Publish.parse(fields)
    assert Publish.parse(unpack(pack(publish.to_fields()))) == publish


def test_stray_spaces_and_letter_case_do_not_count():
    typed = Publish.parse({"format": " Celery", "task": "a.b ", "exchange": " x "})
    assert typed == Publish.parse(
        {"format": "celery", "task": "a.b", "exchange": "x", "routing_key": "celery"}
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "no destination"),
        ({"routingkey": "q"}, "did you mean 'routing_key'"),
        ({**QUEUE, "format": "xml"}, "format is 'xml'"),
        ({"routing_key": 7}, "routing_key is 7"),
        ({"routing_key": "é" * 128}, "256 bytes"),
        ({"routing_key": "x" * 220 + "{run_id}"}, "256 bytes"),
        ({"exchange": "x" * 256}, "256 bytes"),
        ({"exchange": "a\nb"}, "unprintable"),
        ({"exchange": "a\ud800"}, "exchange"),
        ({**QUEUE, "headers": "a=b"}, "table"),
        ({**QUEUE, "headers": {1: 2}}, "keys must be text"),
        ({**QUEUE, "headers": {"a": {1}}}, "is a set"),
        ({**QUEUE, "headers": {"a": 2**63}}, "AMQP can't carry"),
        ({**QUEUE, "headers": {"a": float("nan")}}, "AMQP can't carry"),
        ({**QUEUE, "headers": {"a" * 256: 1}}, "too long"),
        ({**QUEUE, "headers": {"a": "x" * 2**17}}, "KiB"),
        ({**QUEUE, "headers": {"CC": "other"}}, "list of routing keys"),
        ({**QUEUE, "properties": {"expiration": -1}}, "whole milliseconds"),
        ({**QUEUE, "properties": {"priority": 256}}, "0 to 255"),
        ({**QUEUE, "properties": {"user_id": "someone"}}, "own login"),
        ({**QUEUE, "headers": {"Dispatcher-Job": "x"}}, "set by Dispatcher"),
        ({**QUEUE, "headers": {"traceparent": "x"}}, "set by Dispatcher"),
        ({**QUEUE, "properties": {"message_id": "x"}}, "the run's id"),
        ({**QUEUE, "properties": {"delivery_mode": 1}}, "always persistent"),
        ({**QUEUE, "properties": {"contentType": "x"}}, "did you mean 'content_type'"),
        ({**QUEUE, "properties": {"reply_to": "x"}, "replies": True}, "set by replies"),
        ({**QUEUE, "task": "t"}, "task is for format 'celery' or 'dramatiq'"),
        ({**QUEUE, "body": "x"}, "body is for format 'text' or 'bytes'"),
        ({**QUEUE, "format": "text", "body": b"x"}, "body is bytes"),
        ({**QUEUE, "format": "text", "body": 5}, "give it as text"),
        ({**QUEUE, "format": "text", "body": "x" * 2**20}, "1 MiB"),
        ({**QUEUE, "format": "bytes", "body_base64": "a*"}, "not Base64"),
        ({**QUEUE, "format": "cloudevents", "source": "my app"}, "not a URI reference"),
        ({**QUEUE, "format": "cloudevents", "type": " "}, "type is empty"),
        ({"format": "celery"}, "needs task"),
        ({**CELERY, "args": "abc"}, "args is 'abc'"),
        ({**CELERY, "args": [b"x"]}, r"args\[0\].*JSON cannot carry"),
        ({**CELERY, "headers": {"id": "x"}}, "Celery's protocol"),
        ({**CELERY, "headers": {"timelimit": 5}}, "Celery's protocol"),
        ({**CELERY, "properties": {"content_type": "text/plain"}}, "set by format"),
        ({**DRAMATIQ, "replies": True}, "never replies"),
        ({**DRAMATIQ, "exchange": "x"}, "cannot be used with Dramatiq"),
        ({**DRAMATIQ, "routing_key": "q.{run_id}"}, "not a Dramatiq queue"),
        ({"format": "forward", "exchange": "x", "replies": True}, "belongs to delays"),
    ],
)
def test_a_bad_definition_is_refused_in_one_line(fields, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        Publish.parse(fields)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "fields", [QUEUE, CELERY, DRAMATIQ, {**QUEUE, "format": "cloudevents"}], ids=str
)
@pytest.mark.parametrize("value", [b"x", float("nan"), float("-inf")])
def test_json_formats_refuse_what_json_cannot_carry(fields, value):
    data = {"a": [1, {"b": value}]}
    with pytest.raises(InvalidInput, match=r"data\['a'\]\[1\]\['b'\] is .* JSON cannot carry"):
        check_data(Publish.parse(fields), data)
    check_data(Publish.parse({**QUEUE, "format": "msgpack"}), data)


@pytest.mark.parametrize("data", [{"kind": "tick"}, {"body": 5}, {"body": b"x"}])
def test_text_refuses_data_that_it_would_drop(data):
    with pytest.raises(InvalidInput, match="data"):
        check_data(Publish.parse({**QUEUE, "format": "text"}), data)
