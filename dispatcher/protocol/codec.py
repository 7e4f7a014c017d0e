"""Messages as msgpack. Every decoder raises `MalformedMessage`, and nothing else, on bad bytes."""

import threading
from collections.abc import Sequence
from typing import Any, get_args

import msgpack

from dispatcher.common.errors import short_repr
from dispatcher.common.values import EMPTY_MAP, MAX_VALUE_BYTES
from dispatcher.protocol import fields as read
from dispatcher.protocol.fields import COUNTS, DURATIONS, INSTANTS, SIGNED, Fields
from dispatcher.protocol.fields import MalformedMessage as MalformedMessage
from dispatcher.protocol.messages import (
    Command,
    Heartbeat,
    Held,
    JobMessage,
    Marker,
    Outcome,
    Packed,
    PackedRequest,
    Report,
    Reports,
)

CONTENT_TYPE = "application/vnd.dispatcher+msgpack"
VERSION = 1

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
MAX_ENTRIES = 100_000
MAX_FOLLOW_UPS = 1_000
MAX_ERROR_LENGTH = 2_000
MAX_TRACEBACK_LENGTH = 20_000
MAX_TRACE_BYTES = 16 * 1024

_OUTCOMES = get_args(Outcome)
_REPORT_TYPES = ("started", "result", "released", "unhandled", "returned", "parked")
_COMMAND_TYPES = ("grant", "deny", "stop", "welcome")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The fields to decode. Users' values, lists of maps and unknown fields are left as bytes.
_JOB = _names(
    "v type run_id attempt job handler scheduled_for lease trigger timeout needs_permit recovering"
)
_INBOUND = _names("v type worker sent_at host pid queues handlers concurrency busy held")
_INBOUND |= {"hello", "leaving"}
_REPORT = _names(
    "type run_id attempt delivery started_at finished_at needs_permit outcome error traceback "
    "final unschedule retry_after"
)
_FOLLOW_UP = _names("job handler after at key priority")
_COMMAND = _names("v type run_id attempt delivery")


class _PerThread(threading.local):
    """Making a packer costs more than using one, and one cannot be shared between threads."""

    def __init__(self) -> None:
        self.packer = msgpack.Packer(unicode_errors="backslashreplace")


_local = _PerThread()


def _write_map(plain: Fields, **encoded: bytes | None) -> bytes:
    """Write a map without its absent fields, splicing in the values that are already encoded."""
    pack = _local.packer.pack
    present = {key: value for key, value in plain.items() if not (value is None or value is False)}
    count = len(present)
    parts = [b"", pack(present)[1 if count < 16 else 3 :]]
    for key, value in encoded.items():
        if value is not None:
            parts += (pack(key), value)
            count += 1
    parts[0] = _local.packer.pack_map_header(count)
    return b"".join(parts)


def _write_list(encoded: Sequence[bytes]) -> bytes:
    return b"".join([_local.packer.pack_array_header(len(encoded)), *encoded])


def _read_message(body: bytes, decoded: frozenset[str]) -> Fields:
    if len(body) > MAX_MESSAGE_BYTES:
        raise MalformedMessage(f"it is {len(body)} bytes, over the limit of 16 MiB")
    fields = read.read_map(body, decoded)
    if fields.get("v") != VERSION:
        raise MalformedMessage(
            f"its protocol version is {short_repr(fields.get('v'))}; this release reads {VERSION}"
        )
    return fields


def _expect_type(fields: Fields, expected: str) -> None:
    if fields.get("type") != expected:
        raise MalformedMessage(f"its type is {short_repr(fields.get('type'))}, not {expected!r}")


def encode_job(message: JobMessage) -> bytes:
    plain = {
        "v": VERSION,
        "type": "job",
        "run_id": message.run_id,
        "attempt": message.attempt,
        "job": message.job,
        "handler": message.handler,
        "scheduled_for": message.scheduled_for,
        "lease": message.lease,
        "trigger": message.trigger,
        "timeout": message.timeout,
        "needs_permit": message.needs_permit,
        "recovering": message.recovering,
    }
    return _write_map(plain, data=message.data, previous=message.previous, trace=message.trace)


def decode_job(body: bytes) -> JobMessage:
    fields = _read_message(body, _JOB)
    _expect_type(fields, "job")
    get = fields.get
    return JobMessage(
        read.identifier(get("run_id"), "run_id"),
        read.integer(get("attempt"), "attempt", COUNTS),
        read.identifier(get("job"), "job", read.MAX_NAME_LENGTH),
        read.identifier(get("handler"), "handler", read.MAX_NAME_LENGTH),
        read.integer(get("scheduled_for"), "scheduled_for", INSTANTS),
        # Data merges from the job, the trigger and the call, each with a limit of its own.
        read.packed_map(get("data"), "data", 3 * MAX_VALUE_BYTES) or Packed(EMPTY_MAP),
        read.integer(get("lease"), "lease", DURATIONS),
        read.name(get("trigger"), "trigger"),
        read.optional_integer(get("timeout"), "timeout", DURATIONS),
        read.flag(get("needs_permit"), "needs_permit"),
        read.flag(get("recovering"), "recovering"),
        read.packed_map(get("previous"), "previous", 2 * MAX_VALUE_BYTES),
        read.packed_map(get("trace"), "trace", MAX_TRACE_BYTES),
    )


def encode_report(report: Report) -> bytes:
    """Encode one entry for `join_reports`."""
    plain = {
        "type": report.type,
        "run_id": report.run_id,
        "attempt": report.attempt,
        "delivery": report.delivery,
        "started_at": report.started_at,
        "finished_at": report.finished_at,
        "needs_permit": report.needs_permit,
        "outcome": report.outcome,
        "error": report.error,
        "traceback": report.traceback,
        "final": report.final,
        "unschedule": report.unschedule,
        "retry_after": report.retry_after,
    }
    follow_ups = None
    if report.follow_ups:
        follow_ups = _write_list([_encode_follow_up(each) for each in report.follow_ups])
    return _write_map(plain, result=report.result, state=report.state, follow_ups=follow_ups)


def _encode_follow_up(follow_up: PackedRequest) -> bytes:
    plain = {key: getattr(follow_up, key) for key in sorted(_FOLLOW_UP)}
    if follow_up.handler is not None:
        del plain["job"]
    return _write_map(plain, data=follow_up.data, trace=follow_up.trace)


def join_reports(worker: str, encoded: Sequence[bytes]) -> bytes:
    plain = {"v": VERSION, "type": "reports", "worker": worker}
    return _write_map(plain, reports=_write_list(encoded))


def encode_reports(reports: Reports) -> bytes:
    return join_reports(reports.worker, [encode_report(each) for each in reports.reports])


def encode_heartbeat(heartbeat: Heartbeat) -> bytes:
    plain = {key: getattr(heartbeat, key) for key in Heartbeat.__slots__}
    return _write_map({"v": VERSION, "type": "heartbeat", **plain})


def encode_marker(marker: Marker) -> bytes:
    return _write_map({"v": VERSION, "type": "marker", "sent_at": marker.sent_at})


def decode_inbound(body: bytes) -> Reports | Heartbeat | Marker:
    """Read a message from a reports queue. One of a type that we don't know holds no reports."""
    fields = _read_message(body, _INBOUND)
    kind = read.identifier(fields.get("type"), "type")
    if kind == "reports":
        return _decode_reports(fields)
    if kind == "heartbeat":
        return _decode_heartbeat(fields)
    if kind == "marker":
        return Marker(read.integer(fields.get("sent_at"), "sent_at", INSTANTS))
    if kind in ("job", "commands"):
        raise MalformedMessage(f"its type is {kind!r}, which is meant for workers")
    return Reports("", [])


def _decode_reports(fields: Fields) -> Reports:
    decoded = Reports(read.identifier(fields.get("worker"), "worker"), [])
    if "reports" not in fields:
        raise MalformedMessage("it has no list of reports")
    for index, entry in enumerate(read.entries(fields, "reports", MAX_ENTRIES)):
        try:
            if report := _decode_report(read.read_map(entry, _REPORT)):
                decoded.reports.append(report)
        except MalformedMessage as error:
            decoded.problems.append(f"report {index}: {error}")
    return decoded


def _decode_report(fields: Fields) -> Report | None:
    get = fields.get
    kind: Any = read.identifier(get("type"), "type")
    if kind not in _REPORT_TYPES:
        return None
    run_id = read.identifier(get("run_id"), "run_id")
    attempt = read.integer(get("attempt"), "attempt", COUNTS)
    delivery = read.identifier(get("delivery"), "delivery")
    report = Report(kind, run_id, attempt, delivery)
    try:
        report.started_at = read.optional_integer(get("started_at"), "started_at", INSTANTS)
        report.needs_permit = read.flag(get("needs_permit"), "needs_permit")
        report.finished_at = read.optional_integer(get("finished_at"), "finished_at", INSTANTS)
        report.error = read.prose(get("error"), "error", MAX_ERROR_LENGTH)
        if kind == "result":
            _decode_result(fields, report)
    except MalformedMessage as error:
        if kind != "result":
            raise
        # Dropping it would run the job again and again, and never say why.
        report = Report(kind, run_id, attempt, delivery, report.started_at, report.finished_at)
        report.outcome, report.final = "failed", True
        report.error = f"the worker's result was unusable: {error}"
    return report


def _decode_result(fields: Fields, report: Report) -> None:
    get = fields.get
    report.outcome, report.unschedule = get("outcome"), get("unschedule")
    if report.outcome not in _OUTCOMES:
        raise MalformedMessage(
            f"outcome is {short_repr(report.outcome)}; expected one of {', '.join(_OUTCOMES)}"
        )
    if report.unschedule not in (None, "trigger", "job"):
        raise MalformedMessage(
            f"unschedule is {short_repr(report.unschedule)}; expected trigger or job"
        )
    report.result = read.storable(get("result"), "result")
    report.traceback = read.prose(get("traceback"), "traceback", MAX_TRACEBACK_LENGTH)
    report.final = read.flag(get("final"), "final")
    report.retry_after = read.optional_integer(get("retry_after"), "retry_after", DURATIONS)
    if "state" in fields:
        report.state = read.storable(read.packed_map(fields["state"], "state"), "state")
    if "follow_ups" in fields:
        entries = read.entries(fields, "follow_ups", MAX_FOLLOW_UPS)
        report.follow_ups = [_decode_follow_up(entry) for entry in entries] or None


def _decode_follow_up(entry: bytes) -> PackedRequest:
    get = read.read_map(entry, _FOLLOW_UP).get
    data = read.storable(read.packed_map(get("data"), "a follow-up's data"), "a follow-up's data")
    job = read.name(get("job"), "a follow-up's job")
    handler = read.name(get("handler"), "a follow-up's handler")
    if (job is None) == (handler is None):
        raise MalformedMessage("a follow-up must name either a job or a handler")
    follow_up = PackedRequest(
        job or handler or "",
        data or Packed(EMPTY_MAP),
        handler,
        read.optional_integer(get("after"), "a follow-up's after", DURATIONS),
        read.optional_integer(get("at"), "a follow-up's at", INSTANTS),
        read.name(get("key"), "a follow-up's key"),
        read.optional_integer(get("priority"), "a follow-up's priority", SIGNED),
        read.packed_map(get("trace"), "a follow-up's trace", MAX_TRACE_BYTES),
    )
    if follow_up.after is not None and follow_up.at is not None:
        raise MalformedMessage("a follow-up has both after and at")
    return follow_up


def _decode_heartbeat(fields: Fields) -> Heartbeat:
    get = fields.get

    def names(key: str) -> list[str]:
        found = read.listed(get(key), key, 10_000)
        return [read.identifier(each, key, read.MAX_NAME_LENGTH) for each in found]

    return Heartbeat(
        worker=read.identifier(get("worker"), "worker"),
        sent_at=read.integer(get("sent_at"), "sent_at", INSTANTS),
        host=read.prose(get("host"), "host", 255) or "",
        pid=read.optional_integer(get("pid"), "pid", COUNTS) or 0,
        queues=names("queues"),
        handlers=names("handlers"),
        concurrency=read.optional_integer(get("concurrency"), "concurrency", COUNTS) or 0,
        busy=read.optional_integer(get("busy"), "busy", COUNTS) or 0,
        held=[_decode_held(each) for each in read.listed(get("held"), "held", MAX_ENTRIES)],
        hello=read.flag(get("hello"), "hello"),
        leaving=read.flag(get("leaving"), "leaving"),
    )


def _decode_held(entry: object) -> Held:
    if type(entry) is not list or len(entry) < 3:
        raise MalformedMessage(
            f"held has {short_repr(entry)}; expected [run_id, attempt, delivery]"
        )
    return Held(
        read.identifier(entry[0], "run_id"),
        read.integer(entry[1], "attempt", COUNTS),
        read.identifier(entry[2], "delivery"),
    )


def encode_commands(commands: Sequence[Command]) -> bytes:
    encoded = [
        _write_map(
            {
                "type": command.type,
                "run_id": command.run_id or None,
                "attempt": command.attempt if command.run_id else None,
                "delivery": command.delivery,
            },
            state=command.state,
        )
        for command in commands
    ]
    return _write_map({"v": VERSION, "type": "commands"}, commands=_write_list(encoded))


def decode_commands(body: bytes) -> list[Command]:
    """Read a message from a worker's inbox, leaving out commands of types that we don't know."""
    fields = _read_message(body, _COMMAND)
    _expect_type(fields, "commands")
    commands = []
    for entry in read.entries(fields, "commands", MAX_ENTRIES):
        get = read.read_map(entry, _COMMAND).get
        kind: Any = get("type")
        if kind == "welcome":
            commands.append(Command(kind))
        elif kind in _COMMAND_TYPES:
            delivery = get("delivery")
            commands.append(
                Command(
                    kind,
                    read.identifier(get("run_id"), "run_id"),
                    read.integer(get("attempt"), "attempt", COUNTS),
                    None if delivery is None else read.identifier(delivery, "delivery"),
                    read.packed_map(get("state"), "state"),
                )
            )
    return commands
