"""Reads a consumer's reply as a report. It is our JSON form, or a Celery `rpc://` result."""

import json
import re
from typing import Any

from dispatcher.broker.interface import Message
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.masking import masked_text
from dispatcher.common.values import MAX_VALUE_BYTES, pack_checked
from dispatcher.protocol.codec import MalformedMessage
from dispatcher.protocol.messages import Packed, Report

# JSON's escapes can make a result of the largest size six times as long.
MAX_REPLY_BYTES = 8 * MAX_VALUE_BYTES
MAX_ERROR_LENGTH = 4_000
MAX_TRACEBACK_LENGTH = 32_000

_CORRELATION = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?::([1-9][0-9]{0,8}))?")


def correlation_id(run_id: str, attempt: int) -> str:
    return f"{run_id}:{attempt}"


def read_reply(message: Message) -> Report | None:
    """Return the outcome, or None for an interim status, or raise `MalformedMessage`.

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
    report = Report("result", match[1], int(match[2] or 0), delivery="")
    if len(message.body) > MAX_REPLY_BYTES:
        error = "the reply is over the limit of 8 MiB; store the result elsewhere and pass its id"
        return _failed(report, error, final=True)
    reply = _decoded(message.body)
    status = reply["status"].strip().lower()
    if status in ("succeeded", "success"):
        return _succeeded(report, reply.get("result"))
    if status in ("failed", "failure"):
        error = _error_text(reply.get("error") or reply.get("result"))
        return _failed(report, error, reply.get("traceback"), final=reply.get("final") is True)
    if status == "revoked":
        return _failed(report, "the task was revoked in Celery", final=True)
    # A Celery task can report custom states before it ends.
    if status == "started" or "task_id" in reply:
        return None
    raise MalformedMessage(
        f"the reply has the unknown status {short_repr(reply['status'])}; "
        'send "succeeded" or "failed"'
    )


def _decoded(body: bytes) -> dict[str, Any]:
    try:
        reply = json.loads(body)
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


def _succeeded(report: Report, result: object) -> Report:
    try:
        report.result = Packed(pack_checked(result, "the reply's result"))
    except InvalidInput as error:
        # The work was done, so a retry would only do it again.
        return _failed(report, str(error), final=True)
    report.outcome = "succeeded"
    return report


def _failed(report: Report, error: str, traceback: object = None, final: bool = False) -> Report:
    report.outcome = "failed"
    report.error = masked_text(error, MAX_ERROR_LENGTH)
    report.final = final
    if isinstance(traceback, str):
        report.traceback = masked_text(traceback, MAX_TRACEBACK_LENGTH)
    return report


def _error_text(error: object) -> str:
    if isinstance(error, dict) and "exc_type" in error:
        message = error.get("exc_message", [])
        parts = message if isinstance(message, list) else [message]
        return f"{error['exc_type']}: {', '.join(map(_as_text, parts))}".removesuffix(": ")
    return _as_text(error) if error else "the consumer reported a failure, with no error text"


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
