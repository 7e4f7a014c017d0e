"""Reads a consumer's reply as a report. It is our JSON form, or a Celery `rpc://` result."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from dispatcher.broker.interface import Message
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.masking import masked_text
from dispatcher.common.times import SECOND, parse_timeout, to_micros
from dispatcher.common.values import MAX_VALUE_BYTES, pack, pack_checked
from dispatcher.formats.celery_values import untagged
from dispatcher.formats.follow_ups import Refused, read_follow_ups
from dispatcher.formats.plain_json import check_json, to_json
from dispatcher.protocol.codec import MalformedMessage
from dispatcher.protocol.fields import MAX_PROGRESS_TEXT, read_amount
from dispatcher.protocol.messages import Packed, Report

# JSON's escapes can make a result of the largest size six times as long.
MAX_REPLY_BYTES = 8 * MAX_VALUE_BYTES
MAX_ERROR_LENGTH = 4_000
MAX_TRACEBACK_LENGTH = 32_000
# All of a message's headers share one frame of 128 KiB, and two of ours may be this long.
MAX_HEADER_VALUE = 48 * 1024

_CELERY_COUNTDOWN = 180
_CORRELATION = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?::([1-9][0-9]{0,8}))?")


@dataclass(slots=True)
class Reply(Report):
    """A consumer's answer. Its `outcome` is None unless it ends the attempt."""

    body: bytes = b""
    interim: Literal["started", "unreadable"] | None = None
    # The amount done, the total and the text.
    progress: bytes | None = None
    # This says what could not be used.
    problem: str | None = None
    refused: list[Refused] = field(default_factory=list)


def correlation_id(run_id: str, attempt: int) -> str:
    return f"{run_id}:{attempt}" if attempt else run_id


def state_as_text(state: dict[str, Any], name: str) -> str:
    """Return a job's state as it travels to the consumer, in a header."""
    check_json(state, name)
    if len(text := to_json(state)) > MAX_HEADER_VALUE:
        raise InvalidInput(
            f"{name} is {len(text):,} bytes, over the limit of 48 KiB for a publish job; "
            "store it elsewhere and keep its id"
        )
    return text.decode()


def read_reply(message: Message) -> Reply:
    """Raise `MalformedMessage` only if the reply names no run.

    Attempt 0 stands for the current one: after a retry of its own, Celery answers with only the
    task's id.
    """
    correlation = message.properties.get("correlation_id")
    match = _CORRELATION.fullmatch(correlation) if isinstance(correlation, str) else None
    if match is None:
        raise MalformedMessage(
            f"the reply's correlation_id {short_repr(correlation)} names no run; "
            "copy it from the job"
        )
    reply = Reply("result", match[1], int(match[2] or 0), delivery="", body=message.body)
    if len(message.body) > MAX_REPLY_BYTES:
        error = "the reply is over the limit of 8 MiB; store the result elsewhere and pass its id"
        _failed(reply, error, final=True)
        return reply
    try:
        _read_fields(reply, _decoded(message.body))
    except (MalformedMessage, InvalidInput) as error:
        reply.interim, reply.problem = "unreadable", masked_text(str(error), MAX_ERROR_LENGTH)
    return reply


def _read_fields(reply: Reply, fields: dict[str, Any]) -> None:
    status = fields["status"].strip().lower()
    if status in ("succeeded", "success"):
        _succeeded(reply, fields)
    elif status in ("failed", "failure"):
        error = _error_text(fields.get("error") or fields.get("result"))
        _failed(reply, error, fields.get("traceback"), final=fields.get("final") is True)
    elif status == "revoked":
        _failed(reply, "the task was revoked in Celery", final=True)
    elif "task_id" in fields and status == "retry":
        # Celery makes its own retries. Its countdown is known only from the exception's text.
        countdown = re.search(rb"Retry in ([0-9]{1,8})", reply.body)
        reply.retry_after = (int(countdown[1]) + 1 if countdown else _CELERY_COUNTDOWN) * SECOND
    elif "task_id" in fields:
        # A Celery task can report states of its own before it ends.
        reply.interim = "started"
    elif status == "retry":
        _retry(reply, fields)
    elif status in ("started", "progress"):
        reply.interim, reply.progress = "started", _progress(fields)
    else:
        raise MalformedMessage(
            f"the reply has the unknown status {short_repr(fields['status'])}; "
            'send "succeeded", "failed", "retry", "started" or "progress"'
        )


def _decoded(body: bytes) -> dict[str, Any]:
    try:
        reply = json.loads(body, object_hook=untagged if b'"task_id"' in body else None)
    except (ValueError, RecursionError):
        raise MalformedMessage(
            f"the reply {short_repr(body[:100])} is not readable JSON; "
            'send one such as {"status": "succeeded"}'
        ) from None
    if not isinstance(reply, dict) or not isinstance(reply.get("status"), str):
        raise MalformedMessage(
            f"the reply {short_repr(body[:100])} has no status; "
            'send an object with "status": "succeeded" or "failed"'
        )
    return reply


def _succeeded(reply: Reply, fields: dict[str, Any]) -> None:
    """The work is done, so nothing that is wrong with the rest of the reply may fail the run."""
    reply.outcome = "succeeded"
    try:
        reply.result = Packed(pack_checked(fields.get("result"), "the reply's result"))
    except InvalidInput as error:
        reply.error = str(error)
    if (state := fields.get("state")) is not None:
        try:
            if not isinstance(state, dict):
                raise InvalidInput(f"state is {short_repr(state)}; send an object")
            packed = Packed(pack_checked(state, "state"))
            state_as_text(state, "state")
            reply.state = packed
        except InvalidInput as error:
            reply.problem = f"the reply's {error}"
    if (follow_ups := fields.get("follow_ups")) is not None:
        reply.follow_ups, reply.refused = read_follow_ups(follow_ups)


def _retry(reply: Reply, fields: dict[str, Any]) -> None:
    if (after := fields.get("after", fields.get("retry_after"))) is not None:
        reply.retry_after = to_micros(parse_timeout(after, "the reply's after"))
    if error := fields.get("error"):
        reply.error = masked_text(_error_text(error), MAX_ERROR_LENGTH)
    reply.outcome, reply.hold = "retry", fields.get("hold") is True


def _progress(fields: dict[str, Any]) -> bytes | None:
    done, total, text = (fields.get(name) for name in ("done", "total", "text"))
    if (done, total, text) == (None, None, None):
        return None
    return pack(
        [
            read_amount(done or 0, "the reply's done"),
            None if total is None else read_amount(total, "the reply's total"),
            None if text is None else masked_text(_as_text(text), MAX_PROGRESS_TEXT),
        ]
    )


def _failed(report: Report, error: str, traceback: object = None, final: bool = False) -> None:
    report.outcome = "failed"
    report.error = masked_text(error, MAX_ERROR_LENGTH)
    report.final = final
    if isinstance(traceback, str):
        report.traceback = masked_text(traceback, MAX_TRACEBACK_LENGTH)


def _error_text(error: object) -> str:
    if isinstance(error, dict) and "exc_type" in error:
        message = error.get("exc_message", [])
        parts = message if isinstance(message, list) else [message]
        return f"{error['exc_type']}: {', '.join(map(_as_text, parts))}".removesuffix(": ")
    return _as_text(error) if error else "the consumer reported a failure, with no error text"


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
