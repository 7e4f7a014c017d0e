"""Runs one handler. Whatever the handler does, the result is a report that can be sent."""

import asyncio
import contextvars
import decimal
import threading
import time
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from types import FrameType, TracebackType
from typing import Any

from consumers import failures, handler_call
from consumers.event_loop import RunAsync, shared_loop
from consumers.handler_call import Misfit, Unusable
from dispatcher.common.errors import short_repr
from dispatcher.common.masking import masked_text
from dispatcher.common.times import from_micros
from dispatcher.common.values import unpack
from dispatcher.handlers.context import (
    Context,
    EndedBatch,
    OnProgress,
    Previous,
    StopRequest,
    current_run,
)
from dispatcher.handlers.hooks import async_run_hooks, run_hooks
from dispatcher.handlers.registry import Handler, find_handler
from dispatcher.handlers.tracing import is_tracing, run_span
from dispatcher.protocol.fields import MAX_ERROR_LENGTH
from dispatcher.protocol.messages import JobMessage, Packed, Report
from dispatcher.protocol.scanning import UNREADABLE


def now_micros() -> int:
    return time.time_ns() // 1000


def unhandled(message: JobMessage, delivery: str) -> Report:
    error = f"the worker has no handler named {short_repr(message.handler, 200)}"
    return Report("unhandled", message.run_id, message.attempt, delivery, error=error)


class Executor:
    """Runs the jobs of one worker, or of one process of its pool. Any thread may call it."""

    def __init__(self, worker: str, run_async: RunAsync) -> None:
        self.worker = worker
        self.run_async = run_async
        self.stopping = threading.Event()
        # The context variables as start-up left them. Each run gets a copy.
        self.variables = contextvars.Context()

    def run(
        self,
        message: JobMessage,
        delivery: str,
        state: Packed | None,
        stop: StopRequest,
        on_progress: OnProgress | None = None,
    ) -> Report:
        """Run a job in the caller's thread, which waits meanwhile if the handler is async."""
        if (handler := find_handler(message.handler)) is None:
            return unhandled(message, delivery)
        attempt = _Attempt(self, handler, message, delivery, state, stop, on_progress)
        self.variables.copy().run(attempt.run, self.run_async)
        return attempt.report

    async def arun(
        self,
        message: JobMessage,
        delivery: str,
        state: Packed | None,
        stop: StopRequest,
        on_progress: OnProgress | None = None,
    ) -> Report:
        """Run an async handler in the caller's task, whose context is a copy of `variables`."""
        if (handler := find_handler(message.handler)) is None:
            return unhandled(message, delivery)
        with (attempt := _Attempt(self, handler, message, delivery, state, stop, on_progress)):
            attempt.unpack_inputs()
            if run_hooks or is_tracing():
                with attempt.within_hooks():
                    value = await attempt.wait_for(attempt.call())
            else:
                value = await attempt.wait_for(attempt.call())
            attempt.record_return(value)
        return attempt.report


def is_inside_handler(frame: FrameType | None) -> bool:
    """Whether an exception raised in this frame would first pass through a handler."""
    while frame is not None and frame.f_globals is not globals():
        frame = frame.f_back
    return frame is not None and frame.f_code in (
        _Attempt.call.__code__,
        _Attempt._await_until_stopped.__code__,
    )


class _Attempt:
    """As a context manager, it turns any exception into its report."""

    __slots__ = ("_handler", "_message", "_scope", "_state", "context", "report")

    def __init__(
        self,
        executor: Executor,
        handler: Handler,
        message: JobMessage,
        delivery: str,
        state: Packed | None,
        stop: StopRequest,
        on_progress: OnProgress | None,
    ) -> None:
        self._handler, self._message, self._state = handler, message, state
        self.report = Report("result", message.run_id, message.attempt, delivery, now_micros())
        self.context = Context(
            message.run_id,
            message.job,
            message.trigger,
            from_micros(message.scheduled_for),
            message.attempt,
            recovering=message.recovering,
            worker=executor.worker,
            is_last_attempt=message.retries_left == 0,
            _stop=stop,
            _stopping=executor.stopping,
            _member_of=message.batch,
            _on_progress=on_progress,
        )

    def __enter__(self) -> None:
        if contextvars.copy_context():
            # People change this variable's value in place, which a copy of the variables shares.
            decimal.setcontext(decimal.getcontext().copy())
        current_run.set(self.context)
        self._scope = failures.enter_error_scope(self._message)

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        report, reason = self.report, self.context._stop.reason
        # A thread that the handler left behind must not speak for the next job.
        self.context._on_progress = None
        if isinstance(error, Misfit):
            self.report = unhandled(self._message, report.delivery)
            self.report.error = masked_text(str(error), MAX_ERROR_LENGTH)
            self.report.signature = self._handler.signature
        else:
            report.finished_at = now_micros()
            if error is not None:
                failures.record_exception(report, error)
            if report.outcome != "succeeded":
                asked_to_retry = reason == "handed_back" and report.outcome == "retry"
                if reason and not (report.final or asked_to_retry):
                    failures.record_stop(report, self._message, reason)
                failures.log_failure(self._message, report, error)
        if self._scope is not None:
            self._scope.close()
        return True

    def run(self, run_async: RunAsync) -> None:
        with self:
            self.unpack_inputs()
            if run_hooks or is_tracing():
                with self.within_hooks():
                    value = self._call_and_wait(run_async)
            else:
                value = self._call_and_wait(run_async)
            self.record_return(value)

    def unpack_inputs(self) -> None:
        context, message = self.context, self._message
        try:
            context.data = unpack(message.data)
            if message.meta is not None:
                context.meta = unpack(message.meta)
            if self._state is not None:
                context.state = unpack(self._state)
            if message.previous is not None:
                _read_previous(context, unpack(message.previous))
        except UNREADABLE as error:
            raise Unusable(f"the run's data cannot be decoded: {short_repr(error)}") from None

    @contextmanager
    def within_hooks(self) -> Iterator[None]:
        with ExitStack() as stack:
            if is_tracing():
                stack.enter_context(run_span(self._message))
            for hook in run_hooks:
                stack.enter_context(hook(self.context))
            try:
                yield
                return
            except BaseException as error:
                swallowed = error
                raise
        raise swallowed

    def _call_and_wait(self, run_async: RunAsync) -> object:
        value = self.call()
        if value is None or not handler_call.needs_await(value):
            return value
        return run_async(self.wait_for(value), contextvars.copy_context())

    def call(self) -> object:
        try:
            return handler_call.call(self._handler, self.context, self._message.foreign)
        except (Exception, SystemExit) as error:
            self._raise_if_failure(error)
        return None

    def wait_for(self, value: object) -> Coroutine[Any, Any, object]:
        shared_loop.note_run(self._message)
        wait = self._await_within_hooks if async_run_hooks else self._await_until_stopped
        return wait(value)

    async def _await_within_hooks(self, value: object) -> object:
        async with AsyncExitStack() as stack:
            if isinstance(value, Coroutine):
                # If a hook fails first, Python would warn that the handler was never awaited.
                stack.callback(value.close)
            for hook in async_run_hooks:
                await stack.enter_async_context(hook(self.context))
            try:
                return await self._await_until_stopped(value)
            except BaseException as error:
                swallowed = error
                raise
        raise swallowed

    async def _await_until_stopped(self, value: object) -> object:
        # A plain decorator round an async handler may return at once, as a cache does.
        if not handler_call.needs_await(value):
            return value
        stop = self.context._stop
        stop.subscribe(canceller := _Canceller(stop))
        try:
            return await handler_call.awaited(value)
        except (Exception, SystemExit) as error:
            self._raise_if_failure(error)
            return None
        finally:
            canceller.task = None
            stop.unsubscribe(canceller)

    def _raise_if_failure(self, error: BaseException) -> None:
        if isinstance(error, SystemExit) and error.code in (None, 0):
            return
        if (explained := handler_call.explain(self._handler, self.context, error)) is error:
            raise error
        raise explained from None

    def record_return(self, value: object) -> None:
        stop = self.context._stop
        # A handler that never saw the cancel request has done all its work, so it succeeded.
        if stop.reason != "timed_out" and not stop.was_noticed:
            had_state = self._state is not None
            handler_call.record_success(self.report, self._handler, self.context, value, had_state)


def _read_previous(context: Context, previous: dict[str, Any]) -> None:
    get = previous.get
    if batch := get("batch"):
        # A newer scheduler may send more fields.
        known = batch.keys() & EndedBatch.__dataclass_fields__
        context.batch = EndedBatch(**{name: batch[name] for name in known})
    else:
        about = get("run_id", ""), get("job", ""), get("result"), get("error")
        context.previous = Previous(*about, get("data") or {})


class _Canceller:
    """Cancels the task that made it, once, when any thread calls it."""

    __slots__ = ("_stop", "task")

    def __init__(self, stop: StopRequest) -> None:
        self._stop = stop
        self.task = asyncio.current_task()

    def __call__(self) -> None:
        if task := self.task:
            with suppress(RuntimeError):  # The loop has closed.
                task.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        task, self.task = self.task, None
        if task is not None:
            self._stop.was_noticed = True
            task.cancel()
