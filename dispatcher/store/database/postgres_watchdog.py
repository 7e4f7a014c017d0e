"""Gives up on a PostgreSQL server that has gone silent in the middle of a statement.

psycopg has no timeout for a statement, the server's own is no help when the link is what failed,
and TCP notices nothing if a frozen proxy's kernel still acknowledges packets. So one thread in
each process shuts the socket of any statement that has waited too long, which makes it fail.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from typing import Any, Self

import psycopg

from dispatcher.common.forks import register_at_fork

ANSWER_TIMEOUT_SECONDS = 60
CHECK_SECONDS = 1

# Each connection that is waiting for an answer, and the time at which to give up on it.
_deadlines: dict[psycopg.Connection[Any], float] = {}
# The first caller takes this and keeps it, so that only one thread starts.
_started = threading.Lock()


class TimedCursor(psycopg.Cursor[Any]):
    """A cursor whose statements raise OperationalError if the server does not answer in time."""

    def execute(self, *arguments: Any, **options: Any) -> Self:
        connection = self.connection
        _deadlines[connection] = monotonic() + ANSWER_TIMEOUT_SECONDS
        try:
            return super().execute(*arguments, **options)
        except psycopg.OperationalError:
            if connection in _deadlines:
                raise
            raise psycopg.OperationalError(f"no answer in {ANSWER_TIMEOUT_SECONDS} s") from None
        finally:
            _deadlines.pop(connection, None)


@contextmanager
def watching(connection: psycopg.Connection[Any]) -> Iterator[None]:
    """Put the same limit on a call that goes through no cursor."""
    _deadlines[connection] = monotonic() + ANSWER_TIMEOUT_SECONDS
    try:
        yield
    finally:
        _deadlines.pop(connection, None)


def start_watchdog() -> None:
    """Start this process's thread, unless it is running already."""
    if _started.acquire(blocking=False):
        try:
            threading.Thread(target=_run, name="dispatcher-store-watchdog", daemon=True).start()
        except RuntimeError:
            # Python starts no thread while it exits, and an exit handler may still enqueue.
            _started.release()


def _run() -> None:
    while True:
        sleep(CHECK_SECONDS)
        for connection, deadline in _deadlines.copy().items():
            if deadline < monotonic() and _deadlines.get(connection) == deadline:
                _deadlines.pop(connection, None)
                _shut_socket(connection)


def _shut_socket(connection: psycopg.Connection[Any]) -> None:
    with (
        suppress(OSError, psycopg.Error),
        socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as copy,
    ):
        # If the connection has just closed, its descriptor may already belong to someone else.
        if not connection.closed:
            copy.shutdown(socket.SHUT_RDWR)


def _reset_in_child() -> None:
    # A forked child has no thread, and the connections that were waiting are its parent's.
    global _started
    _started = threading.Lock()
    _deadlines.clear()


register_at_fork(after_in_child=_reset_in_child)
