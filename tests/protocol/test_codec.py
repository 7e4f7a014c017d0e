import contextlib
import random
from dataclasses import dataclass, replace

import msgpack
import pytest

from dispatcher.common.values import pack, pack_checked
from dispatcher.protocol import codec
from dispatcher.protocol.codec import MalformedMessage
from dispatcher.protocol.layout import Layout
from dispatcher.protocol.messages import (
    Command,
    Heartbeat,
    Held,
    JobMessage,
    Marker,
    PackedBatch,
    PackedRequest,
    Report,
    Reports,
    RunProgress,
)

NOW = 1_800_000_000_000_000
JOB = JobMessage(
    "r1", 2, "ops/dump", "jobs.dump", NOW, pack({"to": "/backup"}), 30_000_000, "ops/nightly",
    5_000_000, True, True, pack({"run_id": "r0"}), pack({"traceparent": "00"}), True,
)  # fmt: skip
FULL_REPORT = Report(
    "result", "r1", 2, "d1", NOW, NOW + 1, True, "failed", pack([1]), "error", "trace", True, "job",
    0, True, pack({"n": 1}),
    [PackedRequest("next", pack({"a": 1}), None, 0, None, "k", 0, pack({}))], True,
)  # fmt: skip
REPORTS = Reports("w", [FULL_REPORT, Report("started", "r2", 1, "d2")])
HEARTBEAT = Heartbeat(
    "w", NOW, "host", 7, ["q"], ["h"], 4, 1, [Held("r", 1, "d")], True, True, True
)
COMMANDS = [Command("grant", "r", 1, "d", pack({})), Command("stop", "r", 1), Command("welcome")]
MESSAGES = [
    (JOB, codec.encode_job, codec.decode_job),
    (REPORTS, codec.encode_reports, codec.decode_inbound),
    (HEARTBEAT, codec.encode_heartbeat, codec.decode_inbound),
    (Marker(NOW), codec.encode_marker, codec.decode_inbound),
    (COMMANDS, codec.encode_commands, codec.decode_commands),
]
GOOD = {"type": "result", "run_id": "r", "attempt": 1, "delivery": "d", "outcome": "succeeded"}


def decode_reports(*entries):
    return codec.decode_inbound(codec.join_reports("w", [
        entry if isinstance(entry, bytes) else pack(entry) for entry in entries
    ]))  # fmt: skip


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(("message", "encode", "decode"), MESSAGES)
def test_messages_read_back_the_same_even_with_unknown_fields(message, encode, decode):
    assert decode(encode(message)) == message
    assert decode(pack({"new": {(1, 2): 3}, **msgpack.unpackb(encode(message))})) == message


@pytest.mark.parametrize(("message", "encode", "decode"), MESSAGES)
def test_damaged_bytes_raise_nothing_but_malformed_message(message, encode, decode):
    body, rng = encode(message), random.Random(1)
    for length in range(len(body)):
        with pytest.raises(MalformedMessage):
            decode(body[:length])
    for _ in range(3000):
        damaged = bytearray(body)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(body))] = rng.randrange(256)
        with contextlib.suppress(MalformedMessage):
            decode(bytes(damaged))


@pytest.mark.parametrize("decode", [codec.decode_job, codec.decode_inbound, codec.decode_commands])
def test_a_field_nested_past_what_python_can_print_is_only_malformed(decode):
    for depth in range(900, 1100):
        with pytest.raises(MalformedMessage):
            decode(b"\x81\xa1v" + b"\x91" * depth + b"\x01")


@pytest.mark.parametrize(
    ("message", "encode", "decode", "flag"),
    [
        (JOB, codec.encode_job, codec.decode_job, "alone"),
        (HEARTBEAT, codec.encode_heartbeat, codec.decode_inbound, "draining"),
        (
            FULL_REPORT,
            codec.encode_report,
            lambda body: decode_reports(body).reports[0],
            "recalled",
        ),
    ],
)
def test_a_flag_that_older_programs_never_send_reads_as_false(message, encode, decode, flag):
    fields = msgpack.unpackb(encode(message))
    assert fields.pop(flag) is True
    assert decode(pack(fields)) == replace(message, **{flag: False})


def test_values_stand_inline_and_are_not_encoded_again():
    assert msgpack.unpackb(codec.encode_job(JOB))["data"] == {"to": "/backup"}
    roundabout_one = b"\xcd\x00\x01"
    report = Report("result", "r", 1, "d", outcome="succeeded", result=roundabout_one)
    assert decode_reports(codec.encode_report(report)).reports[0].result == roundabout_one


@pytest.mark.parametrize(
    "change",
    [
        {"v": 2},
        {"type": "reports"},
        {"run_id": "a\0b"},
        {"run_id": "x" * 129},
        {"attempt": 2**31},
        {"attempt": True},
        {"scheduled_for": 2**62},
        {"lease": float("nan")},
        {"data": [1]},
        {"handler": None},
        {"needs_permit": "yes"},
    ],
)
def test_a_bad_job_field_is_named(change):
    with pytest.raises(MalformedMessage, match=next(iter(change))):
        codec.decode_job(pack({**msgpack.unpackb(codec.encode_job(JOB)), **change}))


def test_a_bad_report_does_not_lose_its_neighbours():
    decoded = decode_reports(GOOD, 5, {**GOOD, "run_id": 7}, {"type": "progress"}, GOOD)
    assert [report.outcome for report in decoded.reports] == ["succeeded", "succeeded"]
    assert [problem[:8] for problem in decoded.problems] == ["report 1", "report 2"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"result": b"x" * 2**20}, "1 MiB"),
        ({"result": {(1,): 2}}, "cannot be decoded"),
        ({"result": msgpack.Timestamp(2**60)}, "cannot be decoded"),
        ({"result": nested(101)}, "nested"),
        ({"outcome": "done"}, "'done'"),
        ({"state": 3}, "state"),
        ({"follow_ups": [{"data": {}}]}, "job or a handler"),
    ],
)
def test_an_unusable_result_fails_its_run_and_says_why(change, cause):
    [report] = decode_reports({**GOOD, **change}).reports
    assert (report.outcome, report.final, report.result) == ("failed", True, None)
    assert cause in report.error


def test_a_result_too_deep_for_msgpack_does_not_lose_its_neighbours():
    deep = pack({**GOOD, "result": "@"}).replace(b"\xa1@", b"\x91" * 5000 + b"\x01")
    outcomes = [report.outcome for report in decode_reports(GOOD, deep, GOOD).reports]
    assert outcomes == ["succeeded", "failed", "succeeded"]


def test_the_deepest_value_that_a_worker_may_send_is_accepted():
    result = pack_checked(nested(100), "result")
    assert decode_reports({**GOOD, "result": nested(100)}).reports[0].result == result


def test_text_is_made_safe_to_store():
    entry = pack({**GOOD, "error": "a\0b@" + "x" * 10**5}).replace(b"@", b"\xff")
    error = decode_reports(entry).reports[0].error
    assert error.startswith("a\\x00b\\xff")
    assert len(error) < 2100


def test_whole_numbers_may_come_as_floats():
    assert decode_reports({**GOOD, "started_at": float(NOW)}).reports[0].started_at == NOW


def test_unknown_types_are_ignored():
    assert codec.decode_inbound(pack({"v": 1, "type": "gossip"})).reports == []
    commands = [{"type": "resize"}, {"type": "welcome"}]
    body = pack({"v": 1, "type": "commands", "commands": commands})
    assert codec.decode_commands(body) == [Command("welcome")]


def test_nil_stands_for_an_absent_field():
    optional = ("started_at", "needs_permit", "error", "final", "state", "follow_ups")
    assert decode_reports({**GOOD, **dict.fromkeys(optional)}) == decode_reports(GOOD)


def test_only_a_result_is_judged_by_the_fields_of_a_result():
    decoded = decode_reports({**GOOD, "type": "released", "outcome": "", "unschedule": ""})
    assert decoded.reports == [Report("released", "r", 1, "d")]


def test_a_field_that_nothing_would_check_cannot_be_added_to_a_message():
    @dataclass
    class Unchecked:
        colour: str

    with pytest.raises(TypeError, match="has no rule"):
        Layout(Unchecked)


def test_a_batch_travels_among_the_follow_ups_but_not_inside_another():
    member = PackedRequest("next", pack({"a": 1}))
    batches = [PackedBatch([member, member], member), PackedBatch([], member), PackedBatch([])]
    report = Report("result", "r", 1, "d", outcome="succeeded", follow_ups=[member, *batches])
    assert decode_reports(codec.encode_report(report)).reports == [report]
    for bad, problem in (
        ({"members": [{"members": []}]}, "batches don't nest"),
        ({"then": {"job": "j"}}, "members is missing"),
        ({"members": [{"job": "j"}] * 10_001}, "members"),
    ):
        [failed] = decode_reports({**GOOD, "follow_ups": [bad]}).reports
        assert (failed.outcome, problem in failed.error) == ("failed", True)


def test_progress_that_cannot_be_read_does_not_cost_a_heartbeat():
    def read(progress):
        fields = {**msgpack.unpackb(codec.encode_heartbeat(HEARTBEAT)), "progress": progress}
        return codec.decode_inbound(msgpack.packb(fields)).progress

    bad = [7, [], ["r", 1, float("nan")], ["r", 1, -1], ["r", 1, 1, "2"], ["r", 1, 1, 2, 3]]
    assert read([*bad, ["r", 1, 0.5]]) == [RunProgress("r", 1, 0.5, None, None)]
    assert read("text") == []
    assert len(read([["r", 1, 1]] * 5_000)) == 2_000
