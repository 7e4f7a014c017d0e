"""A connection that listens for a store's notifications, and proves that they arrive."""

import os
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import psycopg
from psycopg.pq import ExecStatus

from dispatcher.common.errors import StoreUnavailable
from dispatcher.store.database.notifications import NO_TWO_PHASE, Channel
from dispatcher.store.database.postgres import PostgresDatabase

PROBE_AFTER_SECONDS = 5.0
ANSWER_SECONDS = 2.0

# With these, the server frees the locks of a listener that has vanished or no longer reads.
_KEEP_ALIVE = "SET tcp_keepalives_idle = 30; SET tcp_user_timeout = 60000"


class Listener:
    """One thread uses this. Any failure raises StoreUnavailable, and then it must be closed.

    It drives libpq itself, so that it never blocks for long and a `nudge` can end its wait.
    """

    def __init__(
        self, database: PostgresDatabase, channel: Channel, on_payload: Callable[[str], None]
    ) -> None:
        self._database = database
        self._channel = channel
        self._on_payload = on_payload
        self._connection = database.connect()
        self._heard_at = 0.0
        self._has_news = False
        self._nudges, self._nudger = socket.socketpair()
        self._nudger.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._nudges, selectors.EVENT_READ)
        self._selector.register(self._connection.fileno(), selectors.EVENT_READ)
        # Whether every commit is announced. See `NO_TWO_PHASE`.
        self.hears_every_commit = False

    @property
    def is_proven(self) -> bool:
        """Whether something has arrived lately. Any thread may ask."""
        return time.monotonic() - self._heard_at < PROBE_AFTER_SECONDS + ANSWER_SECONDS

    def listen(self) -> None:
        # A pooler makes up the process id that it tells a client. Our LISTEN and our locks would
        # stay on a server connection that it then lends to others, so we must not even try.
        if self.ask("SELECT pg_backend_pid()") != str(self._connection.info.backend_pid):
            raise StoreUnavailable("a pooler stands between us and the server")
        self.hears_every_commit = self.ask(f"SELECT {NO_TWO_PHASE}") == "t"
        self.ask(f"{_KEEP_ALIVE}; {self._channel.listen}")
        self._probe()

    def ask(self, sql: str) -> str:
        """Run `sql`, and return its first value as text."""
        pgconn, deadline = self._connection.pgconn, time.monotonic() + ANSWER_SECONDS
        answer = b""
        try:
            pgconn.send_query(sql.encode())
            while True:
                while pgconn.is_busy():
                    self._receive_before(deadline)
                if (result := pgconn.get_result()) is None:
                    self._pass_on_payloads()
                    return answer.decode()
                if result.status == ExecStatus.FATAL_ERROR:
                    raise StoreUnavailable(result.error_message.decode(errors="replace"))
                if result.ntuples:
                    answer = result.get_value(0, 0) or b""
        except psycopg.Error as error:
            raise StoreUnavailable(str(error)) from error

    def wait(self, seconds: float) -> None:
        """Wait for a notification or a nudge, unless one has come since the last call."""
        if time.monotonic() - self._heard_at >= PROBE_AFTER_SECONDS:
            self._probe()
        if not self._has_news:
            self._receive(seconds)
        self._has_news = False

    def nudge(self) -> None:
        """End the wait. Any thread may call this."""
        with suppress(OSError):
            self._nudger.send(b"!")

    def close(self) -> None:
        for each in (self._selector, self._nudges, self._nudger, self._connection):
            each.close()

    def disown(self) -> None:
        """In a forked child, drop our copy of the socket without ending the parent's session."""
        with suppress(OSError, psycopg.Error):
            os.close(self._connection.fileno())

    def _probe(self) -> None:
        # It goes the way that real notifications do. Every listener hears it, so they share probes.
        heard_at = self._heard_at
        with self._database.read() as tx:
            tx.cursor.execute(self._channel.probe, prepare=False)
        deadline = time.monotonic() + ANSWER_SECONDS
        while self._heard_at == heard_at:
            self._receive_before(deadline)

    def _receive_before(self, deadline: float) -> None:
        if (left := deadline - time.monotonic()) <= 0:
            raise StoreUnavailable(f"nothing arrived in {ANSWER_SECONDS:g} s")
        self._receive(left)

    def _receive(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            if key.fileobj is self._nudges:
                self._nudges.recv(4096)
                self._has_news = True
                continue
            try:
                self._connection.pgconn.consume_input()
            except psycopg.Error as error:
                raise StoreUnavailable(str(error)) from error
            self._pass_on_payloads()

    def _pass_on_payloads(self) -> None:
        while notification := self._connection.pgconn.notifies():
            self._heard_at, self._has_news = time.monotonic(), True
            self._on_payload(notification.extra.decode(errors="replace"))
