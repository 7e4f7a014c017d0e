"""Starts and ends a process's `@lifespan` hooks. Workers that share a process share them too."""

import asyncio
import contextvars
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from inspect import isasyncgenfunction
from typing import Any

from consumers.event_loop import RunAsync
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.forks import register_at_fork
from dispatcher.common.masking import masked
from dispatcher.handlers.hooks import lifespan_hooks

log = logging.getLogger(__name__)


class Lifespans:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._variables = contextvars.Context()
        # For each hook that has started, this has what ends it.
        self._started: dict[Callable[[], Any], Callable[[], object]] = {}

    @contextmanager
    def running(self, run_async: RunAsync) -> Iterator[contextvars.Context]:
        """Keep the hooks started. Gives the caller's context variables, and those that they set."""
        with self._lock:
            self._users += 1
        try:
            with self._lock:
                if not self._started:
                    self._variables = contextvars.copy_context()
                for hook in lifespan_hooks.copy():
                    if hook not in self._started:
                        self._start(hook, run_async)
            yield self._variables
        finally:
            with self._lock:
                self._users -= 1
                while self._started and not self._users:
                    self._end(*self._started.popitem())

    def _start(self, hook: Callable[[], Any], run_async: RunAsync) -> None:
        # A hook ends in the context in which it started, so that it can reset what it set.
        context = self._variables.copy()
        try:
            if isasyncgenfunction(hook):
                held = _HeldOpen(asynccontextmanager(hook)())
                run_async(held.enter(context), contextvars.Context())
                self._started[hook] = lambda: run_async(held.exit(), contextvars.Context())
            else:
                manager = contextmanager(hook)()
                context.run(manager.__enter__)
                self._started[hook] = partial(context.run, manager.__exit__, None, None, None)
        except (Exception, SystemExit) as error:
            cause = masked(short_repr(error, 300))
            raise InvalidInput(f"the lifespan hook {_name(hook)} raised {cause}") from error
        self._variables = context.copy()

    def _end(self, hook: Callable[[], Any], end: Callable[[], object]) -> None:
        try:
            end()
        except (Exception, SystemExit, asyncio.CancelledError):
            log.exception("the lifespan hook %s failed as it ended", _name(hook))


def _name(hook: object) -> object:
    return getattr(hook, "__qualname__", hook)


class _HeldOpen:
    """Enters and exits a context manager in one task, as task groups and cancel scopes need."""

    def __init__(self, manager: AbstractAsyncContextManager[object]) -> None:
        self._manager = manager
        self._may_exit = asyncio.Event()

    async def enter(self, context: contextvars.Context) -> None:
        entered = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._hold(entered), context=context)
        await asyncio.wait([entered, self._task], return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            await self._task

    async def _hold(self, entered: "asyncio.Future[None]") -> None:
        async with self._manager:
            entered.set_result(None)
            # An application's or a test's loop cancels its tasks as it closes. The hook still ends.
            with suppress(asyncio.CancelledError):
                await self._may_exit.wait()

    async def exit(self) -> None:
        self._may_exit.set()
        await self._task


lifespans = Lifespans()
register_at_fork(after_in_child=lifespans.reset)
