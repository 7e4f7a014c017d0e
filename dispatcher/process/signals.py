"""SIGTERM and Ctrl-C for a long-running command: the first is graceful, the second is not."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

log = logging.getLogger(__name__)

_AT_ONCE_SECONDS = 3.0


@contextmanager
def stop_on_signals(
    graceful: Callable[[], object], at_once: Callable[[], object] | None = None
) -> Iterator[None]:
    """Within the block, call `graceful` on the first signal and end the process on the second.

    Before the end, `at_once` gets three seconds; the status is 128 plus the signal's number.
    Each callback runs on a thread of its own, so it may block. Enter this on the main thread.
    """
    # A signal handler interrupts code that may hold any lock. SimpleQueue.put is safe there.
    received: SimpleQueue[int | None] = SimpleQueue()

    def in_background(callback: Callable[[], object]) -> threading.Thread:
        thread = threading.Thread(target=callback, name="stopping", daemon=True)
        thread.start()
        return thread

    def receive() -> None:
        if received.get() is None:
            return
        log.info("stopping; signal again to stop at once")
        in_background(graceful)
        if (number := received.get()) is None:
            return
        log.warning("stopping at once")
        if at_once is not None:
            in_background(at_once).join(_AT_ONCE_SECONDS)
        os._exit(128 + number)

    receiver = threading.Thread(target=receive, name="signals", daemon=True)
    receiver.start()
    earlier = {
        number: signal.signal(number, lambda number, _: received.put(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        received.put(None)
        receiver.join()
        for number, handler in earlier.items():
            signal.signal(number, handler)
