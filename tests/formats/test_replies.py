import json

import pytest

from dispatcher.broker.interface import Message
from dispatcher.common.values import unpack
from dispatcher.formats.replies import read_reply
from dispatcher.protocol.codec import MalformedMessage

RUN = "01900000-0000-7000-8000-00000000abcd"


def read(reply, correlation_id=f"{RUN}:2"):
    body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
    return read_reply(Message("", "reports", body, {"correlation_id": correlation_id}))


def test_a_success_names_its_run_and_attempt():
    report = read({"status": "succeeded", "result": {"n": [1]}, "extra": "ignored"})
    assert (report.type, report.run_id, report.attempt) == ("result", RUN, 2)
    assert (report.outcome, unpack(report.result)) == ("succeeded", {"n": [1]})


def test_a_bare_run_id_means_the_current_attempt():
    assert read({"status": "succeeded"}, RUN).attempt == 0


def test_a_byte_order_mark_and_capitals_do_not_count():
    assert read(b'\xef\xbb\xbf{"status": "Succeeded"}\r\n').outcome == "succeeded"


@pytest.mark.parametrize(
    ("reply", "error", "final"),
    [
        ({"status": "failed", "error": "locked"}, "locked", False),
        ({"status": "failed", "error": "gone", "final": True}, "gone", True),
        ({"status": "failed", "error": {"code": 7}}, '{"code": 7}', False),
        ({"status": "failed", "error": "amqp://u:secret@h"}, "amqp://u:***@h", False),
        ({"status": "failed", "error": "a\0b\ud800"}, "a\\x00b\\ud800", False),
        ({"status": "failed"}, "the consumer reported a failure, with no error text", False),
        (
            {"status": "FAILURE", "result": {"exc_type": "OSError", "exc_message": [2, "gone"]}},
            "OSError: 2, gone",
            False,
        ),
        ({"status": "REVOKED", "task_id": RUN}, "the task was revoked in Celery", True),
    ],
)
def test_a_failure_is_readable(reply, error, final):
    report = read(reply)
    assert (report.outcome, report.error, report.final) == ("failed", error, final)


def test_long_error_text_is_cut():
    report = read({"status": "failed", "error": "e" * 10**6, "traceback": "t" * 10**6})
    assert len(report.error) < 5_000
    assert len(report.traceback) < 33_000


@pytest.mark.parametrize(
    ("result", "error"),
    [
        (b'"%s"' % (b"x" * 2**20), "over the limit of 1 MiB"),
        (b"18446744073709551616", "beyond 64 bits"),
        (b'"\\ud800"', "not valid Unicode"),
        (b"[" * 200 + b"]" * 200, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_result_that_cannot_be_stored_leaves_a_success_that_says_why(result, error):
    report = read(b'{"status": "succeeded", "result": %s}' % result)
    assert (report.outcome, report.result) == ("succeeded", None)
    assert error in report.error


def test_a_reply_that_is_too_large_to_read_fails_its_run_for_good():
    report = read(b'{"status": "succeeded", "result": "%s"}' % (b"x" * 2**23))
    assert (report.outcome, report.final) == ("failed", True)
    assert "over the limit of 8 MiB" in report.error


@pytest.mark.parametrize("status", ["STARTED", "RETRY", "PROGRESS"])
def test_celerys_interim_states_are_not_outcomes(status):
    assert read({"status": status, "task_id": RUN}).outcome is None


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not readable JSON"),
        (b"\x80\x04pickle", "not readable JSON"),
        pytest.param(b"[" * 100_000, "not readable JSON", id="deep"),
        (b"[1]", "has no status"),
        (b'{"status": 1}', "has no status"),
        (b'{"status": "done"}', "unknown status 'done'"),
        (b'{"status": "retry", "after": "soon"}', "the reply's after"),
        (b'{"status": "progress", "done": "3"}', "the reply's done is '3'"),
    ],
)
def test_a_garbled_reply_says_why(body, reason):
    assert (read(body).outcome, read(body).interim) == (None, "unreadable")
    assert reason in read(body).problem


@pytest.mark.parametrize("correlation_id", ["", "7", f"{RUN}:x", f"{RUN}:{10**20}", b"\xff"])
def test_a_reply_must_name_a_run(correlation_id):
    with pytest.raises(MalformedMessage, match="names no run"):
        read({"status": "succeeded"}, correlation_id)
