"""Runs one handler. Whatever the handler does, the result is a report that can be sent."""

import asyncio
import contextvars
import logging
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from inspect import isawaitable
from typing import Any

from consumers import handler_call
from consumers.handler_call import Misfit, Unusable
from dispatcher.common.errors import short_repr
from dispatcher.common.times import format_duration, from_micros, to_micros
from dispatcher.common.values import readable, unpack
from dispatcher.handlers.context import Context, Previous, StopRequest, current_run
from dispatcher.handlers.hooks import run_hooks
from dispatcher.handlers.outcomes import Abort, Retry
from dispatcher.handlers.registry import Handler, find_handler
from dispatcher.handlers.tracing import run_span
from dispatcher.protocol.fields import MAX_ERROR_LENGTH, MAX_TRACEBACK_LENGTH
from dispatcher.protocol.messages import JobMessage, Packed, Report
from dispatcher.protocol.scanning import UNREADABLE

log = logging.getLogger(__name__)

RunAsync = Callable[..., Any]


def now_micros() -> int:
    return time.time_ns() // 1000


def execute(message: JobMessage, delivery: str, state: Packed | None = None) -> Report:
    """Run a job in the caller's thread, with no timeout."""
    return run_job(message, delivery, state, StopRequest(), _run_in_new_loop)


def _run_in_new_loop(coroutine: Any, context: contextvars.Context) -> Any:
    # The caller may be inside an event loop already, and loops don't nest.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(context.run, asyncio.run, coroutine).result()


def slot_runner() -> AbstractContextManager[asyncio.Runner]:
    """One event loop for a slot's life, so that async clients can be kept between runs."""
    # The factory keeps this from being the thread's current loop, which a handler might close.
    return closing(asyncio.Runner(loop_factory=asyncio.new_event_loop))


def unhandled(message: JobMessage, delivery: str) -> Report:
    error = f"the worker has no handler named {short_repr(message.handler, 200)}"
    return Report("unhandled", message.run_id, message.attempt, delivery, error=error)


def timeout_error(message: JobMessage) -> str:
    limit = from_micros(message.timeout or 0) - from_micros(0)
    return f"timed out after {format_duration(limit)}"


def run_job(
    message: JobMessage, delivery: str, state: Packed | None, stop: StopRequest, run_async: RunAsync
) -> Report:
    """Run a job that another thread may `stop`. `run_async` is an `asyncio.Runner`'s `run`."""
    handler = find_handler(message.handler)
    if handler is None:
        return unhandled(message, delivery)
    report = Report("result", message.run_id, message.attempt, delivery, now_micros())
    context = Context(
        message.run_id,
        message.job,
        message.trigger,
        from_micros(message.scheduled_for),
        message.attempt,
        recovering=message.recovering,
        _stop=stop,
    )
    token = current_run.set(context)
    try:
        _unpack_inputs(context, message, state)
        value = _call_within_hooks(handler, context, message, run_async)
        # A handler that never saw the cancel request has done all its work, so it succeeded.
        if stop.reason != "timed_out" and not stop.was_noticed:
            handler_call.record_success(
                report, handler, context, value, had_state=state is not None
            )
    except Misfit as error:
        current_run.reset(token)
        report = unhandled(message, delivery)
        report.error, report.signature = readable(str(error), MAX_ERROR_LENGTH), handler.signature
        return report
    except BaseException as error:
        _record_failure(report, error)
    if report.outcome != "succeeded":
        if stop.reason and not report.final:
            report.outcome, report.retry_after = stop.reason, None
            if stop.reason == "timed_out":
                report.error = timeout_error(message)
        if report.outcome == "failed":
            log.warning("failed: %s", report.traceback or report.error)
    current_run.reset(token)
    report.finished_at = now_micros()
    return report


def _unpack_inputs(context: Context, message: JobMessage, state: Packed | None) -> None:
    try:
        context.data = unpack(message.data)
        if message.meta is not None:
            context.meta = unpack(message.meta)
        if state is not None:
            context.state = unpack(state)
        if message.previous is not None:
            get = unpack(message.previous).get
            context.previous = Previous(get("run_id"), get("job"), get("result"), get("error"))
    except UNREADABLE as error:
        raise Unusable(f"the run's data cannot be decoded: {short_repr(error)}") from None


def _call_within_hooks(
    handler: Handler, context: Context, message: JobMessage, run_async: RunAsync
) -> object:
    span = run_span(message)
    if span is None and not run_hooks:
        return _call(handler, context, run_async)
    with ExitStack() as stack:
        if span is not None:
            stack.enter_context(span)
        for hook in run_hooks:
            stack.enter_context(hook(context))
        try:
            return _call(handler, context, run_async)
        except BaseException as error:
            swallowed = error
            raise
    raise swallowed


def _call(handler: Handler, context: Context, run_async: RunAsync) -> object:
    try:
        value = handler_call.call(handler, context)
        if value is not None and isawaitable(value):
            coroutine = _await_until_stopped(value, context._stop)
            value = run_async(coroutine, context=contextvars.copy_context())
    except Exception as error:
        if (explained := handler_call.explain(handler, context, error)) is error:
            raise
        raise explained from None
    return value


async def _await_until_stopped(awaitable: Awaitable[object], stop: StopRequest) -> object:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()

    def cancel() -> None:
        if task is not None and not task.done() and not task.cancelling():
            stop.was_noticed = True
            task.cancel()

    def cancel_from_any_thread() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(cancel)

    stop.subscribe(cancel_from_any_thread)
    return await awaitable


def _record_failure(report: Report, error: BaseException) -> None:
    try:
        text = str(error)
    except BaseException:
        text = "(its message cannot be shown)"
    report.outcome = "failed"
    if isinstance(error, Retry):
        report.outcome, report.retry_after = "retry", to_micros(error.after)
    elif isinstance(error, Unusable):
        report.final = True
    else:
        report.traceback = readable(_traceback_of(error), MAX_TRACEBACK_LENGTH)
        if isinstance(error, Abort):
            report.final, report.unschedule = True, error.unschedule
        if not (text and isinstance(error, Abort)):
            text = f"{type(error).__name__}: {text}".removesuffix(": ")
    report.error = readable(text, MAX_ERROR_LENGTH) or None


def _traceback_of(error: BaseException) -> str:
    """Format a traceback, starting at the first frame of the user's code."""
    start = frames = error.__traceback__
    while frames is not None:
        if frames.tb_frame.f_globals.get("__name__") in (__name__, handler_call.__name__):
            start = frames.tb_next
        frames = frames.tb_next
    try:
        return "".join(traceback.format_exception(type(error), error, start)).rstrip()
    except BaseException:
        return "".join(traceback.format_tb(start)).rstrip()
