"""Calling a handler, with no worker."""

import asyncio
import functools
from datetime import UTC, datetime, timedelta

import pytest

from consumers import Abort, Context, Previous, Retry, around_run, handler
from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import SECOND, to_micros
from dispatcher.common.values import pack, unpack
from dispatcher.protocol import codec
from dispatcher.protocol.messages import JobMessage, PackedRequest, Report, Reports
from dispatcher.testing.inline_execution import execute

DUE = datetime(2027, 1, 1, 9, tzinfo=UTC)


def run(function, data=None, state=None, **fields):
    """Return the report as a scheduler would read it."""
    handler(function, name="under_test")
    message = JobMessage(
        "run-1", 2, "ops/job", "under_test", to_micros(DUE), pack(data or {}), SECOND, **fields
    )
    report = execute(message, "delivery-1", state)
    return codec.decode_inbound(codec.encode_reports(Reports("w", [report]))).reports[0]


def raising(error):
    def function():
        raise error

    return function


def test_the_context_describes_the_run():
    seen = []

    def check(order_id: int, given: Context, note="none"):
        seen.append(given)
        return [order_id, note]

    previous = pack({"run_id": "run-0", "job": "first", "result": 5, "error": None})
    report = run(check, {"order_id": 7}, trigger="nightly", recovering=True, previous=previous)
    assert (report.outcome, unpack(report.result), report.state) == ("succeeded", [7, "none"], None)
    assert report.started_at <= report.finished_at
    [context] = seen
    assert (context.run_id, context.job, context.trigger) == ("run-1", "ops/job", "nightly")
    assert (context.scheduled_for, context.attempt, context.recovering) == (DUE, 2, True)
    assert (context.data, context.state, context.cancelled) == ({"order_id": 7}, {}, False)
    assert context.previous == Previous("run-0", "first", 5, None)


def test_each_way_to_ask_for_the_context_and_the_data():
    def quoted(ctx: "Context | None" = None):
        return ctx.job

    def optional(ctx: Context | None = None):
        return ctx.job

    def not_ours(context: str):
        return context

    assert unpack(run(quoted).result) == unpack(run(optional).result) == "ops/job"
    assert unpack(run(not_ours, {"context": "text"}).result) == "text"
    assert unpack(run(lambda context: context.data, {"a": 1}).result) == {"a": 1}
    assert unpack(run(lambda context, **rest: rest, {"a": 1}).result) == {"a": 1}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({}, "lacks 'order_id'"),
        ({"orderid": 1}, "did you mean 'order_id'"),
        ({"order_id": 1, "zzz": 2}, "has 'zzz'"),
        ({"order_id": 1, "context": 2}, "context parameter"),
        ({"order_id": 1, 5: 2}, "has 5"),
    ],
)
def test_data_that_does_not_fit_is_handed_back(data, words):
    async def coroutine(context, order_id): ...

    for function in (lambda context, order_id: None, coroutine):
        report = run(function, data)
        assert report.type == "unhandled" and report.signature
        assert words in report.error


def test_a_decorator_may_supply_arguments_and_a_type_error_inside_can_be_retried():
    def query(session, amount):
        return session + amount

    @functools.wraps(query)
    def with_session(**data):
        return query(session=1, **data)

    assert unpack(run(with_session, {"amount": 2}).result) == 3
    report = run(with_session, {"amount": "two"})
    assert (report.error[:9], report.final) == ("TypeError", False)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class OwnAbort(Abort):
    def __init__(self): ...


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("a\0b\ud800"), "ValueError: a\\x00b\\ud800"),
        (OSError("postgresql://app:hunter2@db/shop"), "OSError: postgresql://app:***@db/shop"),
        (SystemExit(2), "SystemExit: 2"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (asyncio.CancelledError(), "CancelledError"),
        (Unprintable(), "Unprintable: (its message cannot be shown)"),
        (OwnAbort(), "OwnAbort"),
    ],
)
def test_any_exception_fails_only_its_run_readably(error, text):
    async def coroutine():
        raise error

    for function in (raising(error), coroutine):
        report = run(function)
        assert (report.outcome, report.error) == ("failed", text)


@pytest.mark.parametrize("status", [None, 0])
def test_an_exit_with_no_error_is_a_success(status):
    async def coroutine():
        raise SystemExit(status)

    for function in (raising(SystemExit(status)), coroutine):
        assert run(function).outcome == "succeeded"


def test_a_secret_in_an_error_or_its_cause_reaches_no_report_or_log(caplog):
    secret = "hunter" + "2"

    def connect():
        raise RuntimeError(f"token={secret}") from OSError(f"amqp://app:{secret}@broker")

    reports = [run(connect, retries_left=left) for left in (1, 0)]
    assert [record.levelname for record in caplog.records] == ["WARNING", "ERROR"]
    error = caplog.records[1].exc_info[1]
    assert caplog.text.count("OSError: amqp://app:***@broker") == 2
    assert secret not in f"{reports} {caplog.text} {error} {error.__cause__}"


def test_an_exception_whose_text_cannot_be_masked_is_logged_by_a_stand_in(caplog):
    run(raising(OSError(111, "Refused", "redis://app:hunter2@cache")), retries_left=0)
    error = caplog.records[0].exc_info[1]
    assert type(error).__name__ == "ConnectionRefusedError"
    assert str(error) == "[Errno 111] Refused: 'redis://app:***@cache'"
    assert "raise error" in caplog.text


def test_a_secret_from_another_kind_of_worker_is_masked_as_it_is_read():
    sent = Report("result", "r", 1, "d", outcome="failed", error="amqp://app:hunter2@broker")
    [read] = codec.decode_inbound(codec.encode_reports(Reports("w", [sent]))).reports
    assert read.error == "amqp://app:***@broker"


def test_async_handlers_share_a_loop_from_run_to_run():
    loops = []

    async def look():
        loops.append(asyncio.get_running_loop())

    assert run(look).outcome == run(look).outcome == "succeeded"
    assert loops[0] is loops[1]


def test_a_traceback_starts_at_the_handler_and_is_bounded():
    report = run(raising(ValueError("x" * 10**7)))
    assert __file__ in report.traceback.splitlines()[1]
    assert len(report.error) < 2100
    assert len(report.traceback) < 21_000


@pytest.mark.parametrize(
    ("value", "words"),
    [({1, 2}, "is a set"), (b"x" * 2**20, "1 MiB"), ("\ud800", "not valid Unicode")],
    ids=["set", "large", "surrogate"],
)
def test_state_that_cannot_travel_fails_for_good_and_a_result_is_left_out(value, words):
    for field, function, ending in (
        ("result", lambda: value, ("succeeded", False)),
        ("state", lambda context: context.state.update(value=value), ("failed", True)),
    ):
        report = run(function)
        assert (report.outcome, report.final, report.state, report.result) == (*ending, None, None)
        assert report.error.startswith(field)
        assert words in report.error


def test_state_can_be_emptied():
    assert unpack(run(lambda context: context.state.clear(), state=pack({"a": 1})).state) == {}


def test_retry_and_abort():
    retry = run(raising(Retry(after="90s")))
    assert (retry.outcome, retry.retry_after, retry.traceback) == ("retry", 90 * SECOND, None)
    abort = run(raising(Abort("account closed", unschedule="trigger")))
    assert (abort.outcome, abort.final) == ("failed", True)
    assert (abort.error, abort.unschedule) == ("account closed", "trigger")


def test_follow_ups_travel_only_with_a_success():
    target = handler(lambda n: None, name="target")

    def fan_out(context, fail):
        context.enqueue(target, {"n": 1}, after=timedelta(seconds=2), key="k", priority=3)
        context.enqueue("ops/other", at=DUE)
        assert not fail

    assert run(fan_out, {"fail": False}).follow_ups == [
        PackedRequest(
            "target",
            pack({"n": 1}),
            handler="target",
            after=2 * SECOND,
            key="k",
            priority=3,
            checked=True,
        ),
        PackedRequest("ops/other", pack({}), at=to_micros(DUE)),
    ]
    assert run(fan_out, {"fail": True}).follow_ups is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"job": print}, "not a handler"),
        ({"job": ""}, "job is ''"),
        ({"data": [1]}, "give a mapping"),
        ({"after": 5}, "not a duration"),
        ({"at": datetime(2027, 1, 1)}, "no time zone"),
        ({"after": "1s", "at": DUE}, "not both"),
        ({"priority": 256}, "-100 to 255"),
        ({"key": "a\0"}, "control character"),
        ({"at": datetime(1960, 1, 1, tzinfo=UTC)}, "1970 to 2199"),
        ({"at": datetime(2500, 1, 1, tzinfo=UTC)}, "1970 to 2199"),
    ],
)
def test_a_bad_follow_up_is_refused_where_it_is_made(arguments, words):
    with pytest.raises(InvalidInput, match=words):
        Context().enqueue(**{"job": "next", **arguments})


@pytest.mark.parametrize(("count", "size"), [(1000, 0), (2, 1_000_000)])
def test_follow_ups_are_bounded(count, size):
    context = Context()
    for _ in range(count):
        context.enqueue("next", {"padding": b"x" * size})
    with pytest.raises(InvalidInput, match="up to 1000 follow-ups"):
        context.enqueue("next", {"padding": b"x" * size})


def test_hooks_wrap_each_run_and_cannot_hide_its_failure():
    seen = []

    @around_run
    def track(context):
        seen.append(context.run_id)
        try:
            yield
        except ValueError as error:
            seen.append(str(error))

    assert run(lambda: seen.append("handler")).outcome == "succeeded"
    assert run(raising(ValueError("bad"))).error == "ValueError: bad"
    assert seen == ["run-1", "handler", "run-1", "bad"]


def test_an_async_handler_can_be_executed_from_inside_an_event_loop():
    async def answer():
        return 42

    async def users_test():
        return run(answer)

    assert unpack(asyncio.run(users_test()).result) == 42


def test_a_missing_handler_is_unhandled():
    assert execute(JobMessage("r", 1, "j", "os.system", 0, pack({}), 1), "d").type == "unhandled"


def test_what_a_handler_forgot_to_await_is_awaited():
    async def forgets():
        return asyncio.sleep(0, "done")

    assert unpack(run(forgets).result) == "done"


def test_a_follow_up_may_be_awaited_or_returned():
    async def awaits(context):
        await context.enqueue("next")

    def returns(context):
        return context.enqueue("next")

    for report in map(run, (awaits, returns)):
        assert (report.outcome, len(report.follow_ups), report.result) == ("succeeded", 1, None)
