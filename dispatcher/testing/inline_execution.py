"""Runs a handler for a test, in the thread and on the event loop of that test."""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any

from consumers.event_loop import run_on, running_loop, shared_loop
from consumers.execution import Executor
from dispatcher.handlers import framework
from dispatcher.handlers.context import (
    OnProgress,
    StopRequest,
)
from dispatcher.protocol.messages import JobMessage, Packed, Report

# The test kit sets this round a handler, to hear what it gives to `context.progress`.
progress_in_test = contextvars.ContextVar[OnProgress | None]("progress_in_test", default=None)
# The test kit sets this while a test awaits it.
loop_of_test: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "loop_of_test", default=None
)


def execute(message: JobMessage, delivery: str, state: Packed | None = None) -> Report:
    """Run a job for a test: in the caller's thread, with its context variables and no timeout."""
    executor = Executor("inline", _run_for_test)
    executor.variables = contextvars.copy_context()
    return executor.run(message, delivery, state, StopRequest(), progress_in_test.get())


def _run_for_test(coroutine: Coroutine[Any, Any, Any], context: contextvars.Context) -> Any:
    loop = context.get(loop_of_test) or shared_loop.start()
    if framework.current is None or running_loop():
        return run_on(loop, coroutine, context)
    return context.run(framework.current.run_in_test, coroutine, loop)
