"""Builds the message that a publish job sends for one attempt of a run."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from dispatcher.broker.interface import Message
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import SECOND, from_micros
from dispatcher.common.values import pack, unpack
from dispatcher.formats.celery_values import task_body
from dispatcher.formats.delayed_message import restore
from dispatcher.formats.placeholders import Filler, may_have_placeholder
from dispatcher.formats.plain_json import check_json, fit_for_json, rfc3339, to_json
from dispatcher.formats.publish import HEADER_PREFIX, Publish
from dispatcher.formats.replies import MAX_HEADER_VALUE, correlation_id, state_as_text

_PERSISTENT = 2
_JSON = {"content_type": "application/json", "content_encoding": "utf-8"}
_CONTENT = {
    "json": _JSON,
    "celery": _JSON,
    "dramatiq": _JSON,
    "cloudevents": {"content_type": "application/cloudevents+json", "content_encoding": "utf-8"},
    "text": {"content_type": "text/plain", "content_encoding": "utf-8"},
    "msgpack": {"content_type": "application/x-msgpack"},
    "bytes": {"content_type": "application/octet-stream"},
}


@dataclass(slots=True)
class Envelope:
    """What a message says about its run. The fields that are bytes are packed maps."""

    run_id: str
    job: str
    trigger: str | None
    scheduled_for: int
    attempt: int
    priority: int
    data: bytes
    reply_to: str
    trace: bytes | None = None
    previous: bytes | None = None
    filling: bytes | None = None
    state: bytes | None = None


def check_data(publish: Publish, data: dict[str, Any]) -> None:
    """Refuse data that this format cannot carry."""
    if publish.format == "forward":
        # A delay's job has no data of its own; each of its runs brings a whole message.
        if data:
            restore(publish.exchange, data)
    elif publish.format in ("text", "bytes"):
        _raw_body(publish, data)
    elif publish.format != "msgpack":
        check_json(data, "data")


def render(publish: Publish, envelope: Envelope) -> Message:
    """Build the message, always the same for one attempt. It raises as `check_data` does."""
    data = unpack(envelope.data)
    if publish.format == "forward":
        return restore(publish.exchange, data)
    filling = (envelope.run_id, envelope.scheduled_for, envelope.previous, envelope.filling)
    fill = Filler(*filling, publish.timezone)
    body = _body(publish, envelope, data, fill)
    return Message(
        publish.exchange, fill.text(publish.routing_key), body, _properties(publish, envelope)
    )


def _body(publish: Publish, envelope: Envelope, data: dict[str, Any], fill: Filler) -> bytes:
    if publish.format in ("text", "bytes"):
        raw = _raw_body(publish, data)
        if isinstance(raw, bytes):
            return raw
        return (raw if "body" in fill.as_given else fill.text(raw)).encode()
    if may_have_placeholder(envelope.data):
        data = fill.data(data)
    if publish.format == "msgpack":
        return pack(data)
    check_json(data, "data")
    args = fill.value(publish.args or [])
    if publish.format == "celery":
        return task_body(args, data)
    if publish.format == "dramatiq":
        return to_json(
            {
                "queue_name": publish.routing_key,
                "actor_name": publish.task,
                "args": args,
                "kwargs": data,
                # An actor can't see AMQP headers, and Dramatiq refuses extra keys in the body.
                "options": _our_headers(envelope),
                "message_id": envelope.run_id,
                "message_timestamp": envelope.scheduled_for // 1000,
            }
        )
    if publish.format == "cloudevents":
        return to_json(
            {
                "specversion": "1.0",
                "id": envelope.run_id,
                "source": publish.source or f"/dispatcher/jobs/{quote(envelope.job)}",
                "type": publish.type or "dispatcher.job.due",
                "time": from_micros(envelope.scheduled_for),
                **({"subject": fill.text(publish.subject)} if publish.subject else {}),
                **_trace(envelope),
                "datacontenttype": "application/json",
                "data": data,
            }
        )
    return to_json(data)


def _raw_body(publish: Publish, data: dict[str, Any]) -> str | bytes:
    """The job's body, unless the run's data replaces it."""
    for name in data:
        if name != "body":
            raise InvalidInput(
                f"data has {short_repr(name)}, which format {publish.format!r} cannot carry; "
                'give only "body", or use format = "json"'
            )
    body = data.get("body", publish.body or "")
    if isinstance(body, str) or (isinstance(body, bytes) and publish.format == "bytes"):
        return body
    raise InvalidInput(f"data['body'] is {short_repr(body)}; give it as text")


def _properties(publish: Publish, envelope: Envelope) -> dict[str, Any]:
    headers = {**(publish.headers or {}), **_our_headers(envelope)}
    properties: dict[str, Any] = {
        **_CONTENT[publish.format],
        "timestamp": max(0, envelope.scheduled_for // SECOND),
        # RabbitMQ 4.3 counts a message with no priority as 4, and so puts it ahead of 1 to 3.
        "priority": 0,
        **(publish.properties or {}),
        "message_id": envelope.run_id,
        "delivery_mode": _PERSISTENT,
        "headers": headers,
    }
    if envelope.priority > 0:
        properties["priority"] = envelope.priority
    if publish.replies:
        properties["reply_to"] = envelope.reply_to
        properties["correlation_id"] = correlation_id(envelope.run_id, envelope.attempt)
    if publish.format == "celery":
        properties.setdefault("correlation_id", envelope.run_id)
        headers.update(lang="py", task=publish.task, id=envelope.run_id, root_id=envelope.run_id)
        if publish.replies:
            # Without this header, a task that is declared with ignore_result sends no reply.
            headers["ignore_result"] = False
    return properties


def _our_headers(envelope: Envelope) -> dict[str, Any]:
    facts = {
        "job": envelope.job,
        "trigger": envelope.trigger,
        "scheduled-for": _time_text(envelope.scheduled_for),
        "attempt": envelope.attempt,
        "previous": envelope.previous and _previous_as_text(unpack(envelope.previous)),
        "state": envelope.state and state_as_text(fit_for_json(unpack(envelope.state)), "state"),
    }
    ours = {HEADER_PREFIX + name: value for name, value in facts.items() if value is not None}
    return ours | _trace(envelope)


@lru_cache(maxsize=16)
def _time_text(instant: int) -> str:
    """The fires of a burst share their instant."""
    return rfc3339(from_micros(instant))


def _previous_as_text(previous: dict[str, Any]) -> str:
    """Leave out the largest parts until it fits in a header, and name those under `omitted`."""
    previous = fit_for_json(previous)
    while len(text := to_json(previous)) > MAX_HEADER_VALUE:
        holder = previous.get("batch", previous)
        largest = max(holder, key=lambda name: len(to_json(holder[name])))
        del holder[largest]
        previous.setdefault("omitted", []).append(largest)
    return text.decode()


def _trace(envelope: Envelope) -> dict[str, str]:
    context = unpack(envelope.trace) if envelope.trace else {}
    return {name: context[name] for name in ("traceparent", "tracestate") if name in context}
