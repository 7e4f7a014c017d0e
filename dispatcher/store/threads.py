"""Threads that make blocking calls for coroutines, so that the store's logic is written once."""

import asyncio
import contextvars
import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 30.0


class Threads:
    """Starts threads as calls need them, up to `most`, and lets idle ones end.

    The loop's own executor will not do: an application's calls could fill it while they wait for
    ours. Nor will any ThreadPoolExecutor, which hangs in a forked child and holds up an exit.
    """

    def __init__(self, most: float = math.inf) -> None:
        self._most = most
        self._reset()

    def _reset(self) -> None:
        self._calls: SimpleQueue[tuple[asyncio.Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0
        self._pid = os.getpid()

    def call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """Call `function` with the caller's context variables.

        Cancelling the future drops a call that has not begun. One that has begun goes on.
        """
        if self._pid != os.getpid():
            self._reset()
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        context = contextvars.copy_context()
        with self._lock:
            if self._unfinished >= self._threads < self._most:
                threading.Thread(target=self._serve, name="dispatcher-calls", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
        self._calls.put((future, lambda: context.run(function)))
        return future

    def _serve(self) -> None:
        while True:
            try:
                self._make(*self._calls.get(timeout=IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._unfinished < self._threads:
                        self._threads -= 1
                        return

    def _make(self, future: asyncio.Future[T], function: Callable[[], T]) -> None:
        result = error = None
        try:
            if not future.cancelled():
                result = function()
        except StopIteration as raised:
            # A future refuses to hold this, and its caller would wait for ever.
            error = RuntimeError("the call raised StopIteration")
            error.__cause__ = raised
        except BaseException as raised:
            error = raised  # type: ignore[assignment]
        with self._lock:
            self._unfinished -= 1
        settle_soon(future, result, error)


def settle_soon(future: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
    """Give a future its outcome from any thread, unless it is done or its loop has closed."""

    def settle() -> None:
        if future.done():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    with suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(settle)
