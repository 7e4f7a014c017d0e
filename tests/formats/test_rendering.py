import json
from datetime import UTC, datetime

import pytest

from dispatcher.common.times import to_micros
from dispatcher.common.values import pack, unpack
from dispatcher.formats.publish import Publish
from dispatcher.formats.rendering import Envelope, render

RUN = "01900000-0000-7000-8000-00000000abcd"
DUE = datetime(2027, 1, 4, 22, 30, tzinfo=UTC)


def rendered(data=None, *, attempt=1, priority=0, trigger="nightly", trace=None, **fields):
    envelope = Envelope(
        RUN, "ops/tick", trigger, to_micros(DUE), attempt, priority, pack(data or {}), "r", trace
    )
    return render(Publish.parse({"routing_key": "q", **fields}), envelope)


def test_json_has_no_envelope_of_ours():
    message = rendered({"name": "Zoë", "at": DUE}, headers={"__TypeId__": "Tick"})
    assert message.body.decode() == '{"name":"Zoë","at":"2027-01-04T22:30:00Z"}'
    assert message.properties == {
        "content_type": "application/json",
        "content_encoding": "utf-8",
        "delivery_mode": 2,
        "message_id": RUN,
        "timestamp": 1799101800,
        "priority": 0,
        "headers": {
            "__TypeId__": "Tick",
            "dispatcher-job": "ops/tick",
            "dispatcher-trigger": "nightly",
            "dispatcher-scheduled-for": "2027-01-04T22:30:00Z",
            "dispatcher-attempt": 1,
        },
    }


def test_a_retry_keeps_its_message_id_and_changes_its_correlation_id():
    first, second = (rendered(replies=True, attempt=n).properties for n in (1, 2))
    assert first["message_id"] == second["message_id"] == RUN
    assert (first["correlation_id"], second["correlation_id"]) == (f"{RUN}:1", f"{RUN}:2")
    assert first["reply_to"] == "r"


def test_placeholders_are_filled_in_keys_bodies_and_data():
    message = rendered({"{run_id}": [{"at": "on {scheduled_for}"}]}, routing_key="t.{run_id}")
    assert message.routing_key == f"t.{RUN}"
    assert json.loads(message.body) == {"{run_id}": [{"at": "on 2027-01-04T22:30:00Z"}]}
    assert rendered(format="text", body='{"id": "{run_id}"}').body == b'{"id": "%s"}' % RUN.encode()


@pytest.mark.parametrize(
    "text", ["{}", "{0}", "{name}", "{run_id.__class__}", "{run_id!r}", "{{x}}", "%s $x \\1 {"]
)
def test_other_text_stays_as_typed(text):
    assert rendered(format="text", body=text).body == text.encode()


def test_bytes_are_never_altered():
    assert rendered(format="bytes", body=b"\xff{run_id}").body == b"\xff{run_id}"
    data = {"raw": b"{run_id}", "at": DUE}
    assert unpack(rendered(data, format="msgpack").body) == data


def test_a_runs_data_replaces_the_body():
    assert rendered({"body": "mine"}, format="text", body="the job's").body == b"mine"


def test_users_properties_replace_defaults_and_a_runs_priority_wins():
    properties = {"content_type": "application/xml", "priority": 3, "expiration": 5000}
    sent = rendered(format="text", properties=properties).properties
    assert [sent[name] for name in properties] == ["application/xml", 3, "5000"]
    assert rendered(properties=properties, priority=9).properties["priority"] == 9


def test_an_enqueued_run_names_no_trigger_and_carries_its_trace():
    headers = rendered(trigger=None, trace=pack({"traceparent": "00-a-b-01"})).properties["headers"]
    assert "dispatcher-trigger" not in headers
    assert headers["traceparent"] == "00-a-b-01"
