"""Messages as msgpack. Every decoder raises `MalformedMessage`, and nothing else, on bad bytes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, get_args

from dispatcher.common.errors import short_repr
from dispatcher.protocol.fields import MAX_ENTRIES, Id, entries, identifier
from dispatcher.protocol.layout import Layout, join_list
from dispatcher.protocol.messages import (
    NO_DATA,
    Command,
    CommandType,
    FollowUp,
    Heartbeat,
    JobMessage,
    Marker,
    PackedBatch,
    PackedRequest,
    Report,
    Reports,
    ReportType,
)
from dispatcher.protocol.scanning import Fields, read_map
from dispatcher.protocol.scanning import MalformedMessage as MalformedMessage

CONTENT_TYPE = "application/vnd.dispatcher+msgpack"
VERSION = 1
MAX_MESSAGE_BYTES = 16 * 1024 * 1024


@dataclass(slots=True)
class _ReportList:
    worker: Id
    reports: Annotated[Sequence[bytes], entries(MAX_ENTRIES)]


@dataclass(slots=True)
class _CommandList:
    commands: Annotated[Sequence[bytes], entries(MAX_ENTRIES)] = ()


_JOB = Layout(JobMessage, v=VERSION, type="job")
_REPORT_LIST = Layout(_ReportList, v=VERSION, type="reports")
_HEARTBEAT = Layout(Heartbeat, v=VERSION, type="heartbeat")
_MARKER = Layout(Marker, v=VERSION, type="marker")
_COMMAND_LIST = Layout(_CommandList, v=VERSION, type="commands")
_REPORT = Layout(Report)
_FOLLOW_UP = Layout(PackedRequest)
_BATCH = Layout(PackedBatch)
_COMMAND = Layout(Command)

_INBOUND = _REPORT_LIST.decoded | _HEARTBEAT.decoded | _MARKER.decoded
_REPORT_TYPES = get_args(ReportType)
_COMMAND_TYPES = get_args(CommandType)
# Other reports ignore these, so a worker that writes every field may leave them empty there.
_RESULT_ONLY = frozenset(
    ["outcome", "result", "traceback", "final", "unschedule", "retry_after", "state", "follow_ups"]
)


def encode_job(message: JobMessage) -> bytes:
    return _JOB.encode(message)


def decode_job(body: bytes) -> JobMessage:
    fields = _JOB.check(_read_message(body, _JOB.decoded, "job"))
    fields.setdefault("data", NO_DATA)
    return _JOB.build(fields)


def encode_report(report: Report) -> bytes:
    """Encode one entry for `join_reports`."""
    if not report.follow_ups:
        return _REPORT.encode(report, follow_ups=None)
    return _REPORT.encode(report, follow_ups=join_list([*map(encode_follow_up, report.follow_ups)]))


def encode_follow_up(request: FollowUp) -> bytes:
    if isinstance(request, PackedBatch):
        members = join_list([*map(encode_follow_up, request.members)])
        then = request.then and encode_follow_up(request.then)
        return _BATCH.encode(request, members=members, then=then)
    names_job = request.job_is_chosen or request.handler is None
    return _FOLLOW_UP.encode(request, job=request.job if names_job else None, job_is_chosen=None)


def join_reports(worker: str, encoded: Sequence[bytes]) -> bytes:
    return _REPORT_LIST.encode(_ReportList(worker, ()), reports=join_list(encoded))


def encode_reports(reports: Reports) -> bytes:
    return join_reports(reports.worker, [encode_report(each) for each in reports.reports])


def encode_heartbeat(heartbeat: Heartbeat) -> bytes:
    return _HEARTBEAT.encode(heartbeat)


def encode_marker(marker: Marker) -> bytes:
    return _MARKER.encode(marker)


def decode_inbound(body: bytes) -> Reports | Heartbeat | Marker:
    """Read a message from a reports queue. One of a type that we don't know holds no reports."""
    received = _read_message(body, _INBOUND)
    kind = identifier(received.get("type"), "type")
    if kind == "reports":
        return _decode_reports(_REPORT_LIST.decode(received))
    if kind == "heartbeat":
        return _HEARTBEAT.decode(received)
    if kind == "marker":
        return _MARKER.decode(received)
    if kind in ("job", "commands"):
        raise MalformedMessage(f"its type is {kind!r}, which is meant for workers")
    return Reports("", [])


def encode_commands(commands: Sequence[Command]) -> bytes:
    encoded = [
        _COMMAND.encode(each) if each.run_id else _COMMAND.encode(each, run_id=None, attempt=None)
        for each in commands
    ]
    return _COMMAND_LIST.encode(_CommandList(), commands=join_list(encoded))


def decode_commands(body: bytes) -> list[Command]:
    """Read a message from a worker's inbox, leaving out commands of types that we don't know."""
    message = _COMMAND_LIST.decode(_read_message(body, _COMMAND_LIST.decoded, "commands"))
    commands = []
    for entry in message.commands:
        received = read_map(entry, _COMMAND.decoded)
        kind = received.get("type")
        if kind in ("welcome", "announce"):
            commands.append(Command(kind))
        elif kind in _COMMAND_TYPES:
            if received.get("run_id") is None or received.get("attempt") is None:
                raise MalformedMessage(f"a {kind} command needs run_id and attempt")
            commands.append(_COMMAND.decode(received))
    return commands


def _read_message(body: bytes, decoded: frozenset[str], kind: str | None = None) -> Fields:
    if len(body) > MAX_MESSAGE_BYTES:
        raise MalformedMessage(f"it is {len(body)} bytes, over the limit of 16 MiB")
    received = read_map(body, decoded)
    if received.get("v") != VERSION:
        raise MalformedMessage(
            f"its protocol version is {short_repr(received.get('v'))}; this release reads {VERSION}"
        )
    if kind and received.get("type") != kind:
        raise MalformedMessage(f"its type is {short_repr(received.get('type'))}, not {kind!r}")
    return received


def _decode_reports(message: _ReportList) -> Reports:
    decoded = Reports(message.worker, [])
    for index, entry in enumerate(message.reports):
        try:
            received = read_map(entry, _REPORT.decoded)
            kind = received.get("type")
            if kind == "result":
                decoded.reports.append(_decode_result(received))
            elif kind in _REPORT_TYPES:
                for name in _RESULT_ONLY.intersection(received):
                    del received[name]
                decoded.reports.append(_REPORT.decode(received))
            else:
                # A type that we don't know is ignored, but an entry must have a type.
                identifier(kind, "type")
        except MalformedMessage as error:
            decoded.problems.append(f"report {index}: {error}")
    return decoded


def _decode_result(received: Fields) -> Report:
    try:
        fields = _REPORT.check(received)
        if "outcome" not in fields:
            raise MalformedMessage("outcome is missing")
        if "follow_ups" in fields:
            fields["follow_ups"] = list(map(_decode_follow_up, fields["follow_ups"])) or None
    except MalformedMessage as error:
        # If the result were dropped, its job would run again and again with no reason given.
        fields = _REPORT.check(_only(received, "type", "run_id", "attempt", "delivery"))
        with suppress(MalformedMessage):
            for name in ("started_at", "finished_at"):
                fields |= _REPORT.check(_only(received, name))
        reason = f"the worker's result was unusable: {error}"
        fields.update(outcome="failed", final=True, error=reason)
    return _REPORT.build(fields)


def _decode_follow_up(entry: bytes, may_be_batch: bool = True) -> FollowUp:
    try:
        received = read_map(entry, _FOLLOW_UP.decoded)
        fields = _BATCH.check(received) or _FOLLOW_UP.check(received)
    except MalformedMessage as error:
        raise MalformedMessage(f"in a follow-up, {error}") from None
    if fields.keys() & {"members", "then"}:
        if not may_be_batch:
            raise MalformedMessage("a batch is inside another, and batches don't nest")
        if "members" in fields:
            fields["members"] = [_decode_follow_up(each, False) for each in fields["members"]]
        if "then" in fields:
            fields["then"] = _decode_follow_up(fields["then"], False)
        return _BATCH.build(fields)
    if "job" not in fields and "handler" not in fields:
        raise MalformedMessage("a follow-up must name a job or a handler")
    if "after" in fields and "at" in fields:
        raise MalformedMessage("a follow-up has both after and at")
    fields["job_is_chosen"] = "job" in fields and "handler" in fields
    return _FOLLOW_UP.build({"job": fields.get("handler"), **fields})


def _only(received: Fields, *names: str) -> Fields:
    return {name: received.get(name) for name in names}
