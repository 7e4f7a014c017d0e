"""The event loop that all of a process's async handlers share, on a thread of its own.

It lasts as long as the process, because a client or a lock that a module keeps belongs to the loop
that first used it.
"""

import asyncio
import contextvars
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from dispatcher.common.forks import register_at_fork
from dispatcher.process.logs import run_fields, run_logger
from dispatcher.protocol.messages import JobMessage

log = run_logger(__name__)

# Runs a coroutine to its end in a context, and returns or raises what it does.
RunAsync = Callable[[Coroutine[Any, Any, Any], contextvars.Context], Any]

PROBE_EVERY_SECONDS = 0.1
BLOCKED_SECONDS = 1.0
# For `asyncio.to_thread` and name lookups. Python's default is six on two cores, for all jobs.
HELPER_THREADS = 500

# The run that a task belongs to.
_owner: contextvars.ContextVar[JobMessage] = contextvars.ContextVar("owner")


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def run_on(
    loop: asyncio.AbstractEventLoop,
    coroutine: Coroutine[Any, Any, Any],
    context: contextvars.Context,
) -> Any:
    """Run a coroutine on another thread's loop, and wait for its end."""
    ended: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    async def run_and_tell() -> None:
        try:
            ended.put((await coroutine, None))
        except BaseException as error:
            ended.put((None, error))

    loop.call_soon_threadsafe(lambda: loop.create_task(run_and_tell(), context=context))
    value, error = ended.get()
    if error is not None:
        raise error
    return value


class SharedLoop:
    """It starts when it is first used. One thread at a time may `check` it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.is_blocked = False
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread_id = 0
        self._probed_at = self._last_lag = 0.0
        self._is_probe_pending = False
        self._suspect: object = None
        self._suspected_at = 0.0

    def start(self, prefer_uvloop: bool = False) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = _new_loop(prefer_uvloop)
                loop.set_default_executor(ThreadPoolExecutor(HELPER_THREADS, "asyncio"))
                loop.set_task_factory(_make_task)
                thread = threading.Thread(None, _run_for_ever, "worker-loop", [loop], daemon=True)
                thread.start()
                self._loop, self._thread_id = loop, thread.ident or 0
            return self._loop

    @property
    def is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread_id

    def run(self, coroutine: Coroutine[Any, Any, Any], context: contextvars.Context) -> Any:
        return run_on(self.start(), coroutine, context)

    def note_run(self, message: JobMessage) -> None:
        """Say which run the current context belongs to, in case one of its tasks blocks."""
        _owner.set(message)

    @property
    def lag(self) -> float:
        """How many seconds a callback now waits for its turn."""
        waited = time.monotonic() - self._probed_at if self._is_probe_pending else 0.0
        is_recent = time.monotonic() - self._probed_at < 2 * BLOCKED_SECONDS + self._last_lag
        return max(waited, self._last_lag if is_recent else 0.0)

    def check(self) -> None:
        """Measure the lag, and name what is blocking the loop. Call it often while jobs run."""
        loop, now = self._loop, time.monotonic()
        if loop is None or now - self._probed_at < PROBE_EVERY_SECONDS:
            return
        if not self._is_probe_pending:
            self._probed_at, self._is_probe_pending, self._suspected_at = now, True, 0.0
            self.is_blocked, self._suspect = False, None
            loop.call_soon_threadsafe(self._answer_probe)
            return
        # A loop that is only busy goes from task to task.
        task = asyncio.current_task(loop)
        if task is not self._suspect or not self._suspected_at:
            self._suspect, self._suspected_at = task, now
        elif task and now - self._suspected_at >= BLOCKED_SECONDS and not self.is_blocked:
            self.is_blocked = True
            self._warn_of(task)

    def _answer_probe(self) -> None:
        self._last_lag, self._is_probe_pending = time.monotonic() - self._probed_at, False
        self.is_blocked = False

    def _warn_of(self, task: "asyncio.Task[Any]") -> None:
        message = task.variables.get(_owner) if isinstance(task, _Task) else None
        stack = traceback.format_stack(sys._current_frames().get(self._thread_id), limit=4)
        log.warning(
            "%s has blocked the event loop for %.1f s, which holds up every async handler; "
            "move the call to asyncio.to_thread, or make the handler a plain function\n%s",
            message.handler if message else "a task outside any handler",
            self.lag,
            "".join(stack).rstrip(),
            extra=run_fields(message) if message else None,
        )


class _Task(asyncio.Task[Any]):
    """A task that shows its context, as every task does from Python 3.12."""

    __slots__ = ("variables",)
    variables: contextvars.Context


def _make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> _Task:
    if options.get("context") is None:
        options["context"] = contextvars.copy_context()
    task = _Task(coroutine, loop=loop, **options)
    task.variables = options["context"]
    return task


def _new_loop(prefer_uvloop: bool) -> asyncio.AbstractEventLoop:
    if prefer_uvloop:
        with suppress(ImportError):
            import uvloop

            return uvloop.new_event_loop()
    return asyncio.new_event_loop()


def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A handler can stop the loop, and a task of its own can end it by raising these.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


shared_loop = SharedLoop()
# The loop's thread stays with the parent.
register_at_fork(after_in_child=shared_loop.reset)
