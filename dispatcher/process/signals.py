"""SIGTERM and Ctrl-C for a long-running command: the first is graceful, the second is not."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

log = logging.getLogger(__name__)

_AT_ONCE_SECONDS = 3.0
_LOOK_EVERY_SECONDS = 0.25


def serve_until_signalled(
    serve: Callable[[], object],
    graceful: Callable[[], object],
    at_once: Callable[[], object] | None = None,
) -> None:
    """Run `serve` to its end. The first signal calls `graceful`, and the second ends the process.

    Before the end, `at_once` gets three seconds; the status is 128 plus the signal's number.
    Each callback runs on a thread of its own, so it may block. Call this on the main thread.
    """
    # A signal handler interrupts code that may hold any lock. SimpleQueue.put is safe there.
    received: SimpleQueue[int | BaseException | None] = SimpleQueue()

    def serve_and_say() -> None:
        try:
            serve()
            received.put(None)
        except BaseException as error:
            received.put(error)

    earlier = {
        number: signal.signal(number, lambda number, _: received.put(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        _in_background(serve_and_say)
        if isinstance(news := _next(received), int):
            log.info("stopping; signal again to stop at once")
            _in_background(graceful)
            news = _next(received)
        if isinstance(news, int):
            log.warning("stopping at once")
            if at_once is not None:
                _in_background(at_once).join(_AT_ONCE_SECONDS)
            os._exit(128 + news)
        if news is not None:
            raise news
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _next(received: SimpleQueue[int | BaseException | None]) -> int | BaseException | None:
    # Python runs signal handlers on this thread. If another thread gets the signal, nothing wakes
    # this one, so it never waits for long.
    while True:
        with suppress(Empty):
            return received.get(timeout=_LOOK_EVERY_SECONDS)


def _in_background(callback: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=callback, name="serving", daemon=True)
    thread.start()
    return thread
