"""Runs handlers' coroutines on an event loop of the application or of a test.

A connection pool or a client belongs to one loop, so only there can handlers share the caller's.
"""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from consumers.event_loop import run_on, running_loop
from dispatcher.handlers.context import current_run


def run_on_lent(
    loop: asyncio.AbstractEventLoop,
    coroutine: Coroutine[Any, Any, Any],
    context: contextvars.Context,
) -> Any:
    """Like `run_on`. Lifespans may be ended after the loop's owner has finished with it."""
    if loop.is_closed():
        # Closing it cancelled the tasks of the lifespans, which ended them.
        return coroutine.close()
    if loop is running_loop():
        # Waiting here would stop the loop for ever.
        return loop.create_task(coroutine, context=context)
    if not loop.is_running() and running_loop() is None:
        return loop.run_until_complete(loop.create_task(coroutine, context=context))
    return run_on(loop, coroutine, context)


class ApplicationLoop:
    """The running loop, for an embedded worker. `on_close` stops that worker if the loop ends."""

    def __init__(self, on_close: Callable[[], object]) -> None:
        self.loop = asyncio.get_running_loop()
        self._released = asyncio.Event()
        self._watch = self.loop.create_task(self._wait_for_close(on_close))

    async def _wait_for_close(self, on_close: Callable[[], object]) -> None:
        try:
            await self._released.wait()
        except asyncio.CancelledError:
            # `asyncio.run` cancels every task, and then waits for them before it closes the loop.
            await asyncio.to_thread(on_close)
            raise

    @property
    def is_current(self) -> bool:
        return self.loop is running_loop()

    def release(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(self._released.set)

    def run(self, coroutine: Coroutine[Any, Any, Any], context: contextvars.Context) -> Any:
        try:
            return run_on(self.loop, coroutine, context)
        except (asyncio.CancelledError, RuntimeError):
            is_closing = self._watch.cancelling() or self.loop.is_closed()
            if is_closing and (run := context.get(current_run)):
                # The job is not at fault, so it must not use up a retry.
                run._stop.set("handed_back")
            raise
