"""One AMQP connection and the thread that does all of its I/O."""

import copy
import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pika
from pika.adapters.select_connection import IOLoop
from pika.channel import Channel

from dispatcher.broker.rabbit.failures import PublishersBlocked, connect_failure, describe

log = logging.getLogger("dispatcher.broker")

REQUEST_TIMEOUT = 10.0
CLOSE_TIMEOUT = 2.0
CHECKS_PER_HEARTBEAT = 4
SILENT_HEARTBEATS = 2


class Amqp(pika.SelectConnection):
    """A pika connection that can also send frames that are already encoded."""

    def write(self, frames: bytes) -> None:
        # This file uses two private names of pika's, which is why pika's minor version is pinned.
        # In batches of 500, a 200-byte message costs 7 microseconds of CPU this way. With
        # `basic_publish` it costs 12, or 15 with our check that it can be sent.
        self._adapter_emit_data(frames)


def close_without_cancelling(channel: Channel) -> None:
    """pika would cancel first, and a quorum queue then requeues what is in flight out of order."""
    channel._consumers.clear()
    channel.close()


class Loop(IOLoop):
    """pika's I/O loop. It notes the one socket that it serves, which pika does not expose."""

    _fd: int | None = None

    def add_handler(self, fd: int, handler: Callable[[int, int], None], events: int) -> None:
        super().add_handler(fd, handler, events)
        self._fd = fd

    def remove_handler(self, fd: int) -> None:
        self._fd = None
        super().remove_handler(fd)

    def shut_down_socket(self) -> None:
        """pika then reads the end of the stream, and cleans up as if the broker had gone."""
        if self._fd is not None:
            with suppress(OSError), socket.socket(fileno=socket.dup(self._fd)) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)


class Answer:
    """A value or an error that the I/O thread hands to a waiting thread. The first one counts."""

    def __init__(self) -> None:
        self.arrived = threading.Event()
        self.value: Any = None
        self.error: BaseException | None = None

    def give(self, value: object = None) -> None:
        if not self.arrived.is_set():
            self.value = value
            self.arrived.set()

    def fail(self, error: BaseException) -> None:
        if not self.arrived.is_set():
            self.error = error
            self.arrived.set()


class Connection:
    """pika is not thread-safe: touch `amqp`, `loop` and `closers` only on the I/O thread."""

    amqp: Amqp

    def __init__(self, parameters: pika.URLParameters, address: str, name: str) -> None:
        self.address = address
        self.blocked_by: str | None = None
        self.loop = Loop()
        # These channels close themselves before the connection does, so that they lose no acks.
        self.closers: dict[Channel, Callable[[], None]] = {}
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._awaited: set[Answer] = set()
        self._ended_by: BaseException | None = None

        parameters = copy.copy(parameters)
        parameters.client_properties = {"connection_name": name}
        opened = Answer()
        self._awaited.add(opened)
        self._thread = threading.Thread(
            target=self._run, args=(parameters, opened), name=f"amqp {name}", daemon=True
        )
        self._thread.start()
        try:
            # We set a deadline too, because pika's own does not cover looking up the host's name.
            self.wait(opened, (parameters.stack_timeout or 0) + (parameters.socket_timeout or 0))
        except BaseException:
            self._abort_soon()
            raise
        if opened.error:
            self._abort_soon()
            raise connect_failure(opened.error, address)
        self.server_version: str = opened.value

    @property
    def ended_by(self) -> BaseException | None:
        if os.getpid() != self._pid:
            return ConnectionError("the link belongs to the process that this one was forked from")
        return self._ended_by

    @property
    def is_own_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, action: Callable[[], object], answer: Answer | None = None) -> None:
        """Run `action` on the I/O thread. If the connection ends first, `answer` fails."""

        def run_if_open() -> None:
            if self.amqp.is_open:
                action()

        # This is checked before taking the lock, because a fork may have copied the lock held.
        if self.ended_by is None:
            with self._lock:
                if self._ended_by is None:
                    if answer:
                        self._awaited.add(answer)
                    self.loop.add_callback_threadsafe(run_if_open)
                    return
        if answer:
            answer.fail(self.ended_by or ConnectionError())

    def ask(self, action: Callable[[Answer], object], timeout: float = REQUEST_TIMEOUT) -> Answer:
        """Run `action` on the I/O thread, and wait for the answer that it arranges."""
        if self.is_own_thread:
            raise RuntimeError("a delivery callback must not wait on its own link")
        answer = Answer()
        self.submit(lambda: action(answer), answer)
        self.wait(answer, timeout)
        return answer

    def wait(self, answer: Answer, timeout: float) -> None:
        if not answer.arrived.wait(timeout):
            answer.fail(
                PublishersBlocked(f"it is blocking publishers: {self.blocked_by}")
                if self.blocked_by
                else TimeoutError()
            )
        self.forget(answer)

    def forget(self, answer: Answer) -> None:
        self._awaited.discard(answer)

    def close(self) -> None:
        def close_politely() -> None:
            self.loop.call_later(CLOSE_TIMEOUT, lambda: self._abort(TimeoutError()))
            for channel, close in self.closers.copy().items():
                channel.add_on_close_callback(close_if_last)
                close()
            close_if_last()

        def close_if_last(*_: object) -> None:
            if self.amqp.is_open and all(channel.is_closed for channel in self.closers):
                self.amqp.close()

        self.submit(close_politely)
        self._end(ConnectionError("the link was closed"))
        if not self.is_own_thread:
            self._thread.join(CLOSE_TIMEOUT + 1)

    def abandon(self, reason: Exception) -> None:
        """Drop the connection at once. `close` would wait for a node that is not answering."""
        self._abort_soon()
        self._end(reason)

    def _abort_soon(self) -> None:
        with self._lock:
            if self._ended_by is None:
                self.loop.add_callback_threadsafe(lambda: self._abort(TimeoutError()))

    def _abort(self, reason: Exception) -> None:
        """End the connection without waiting for an answer, which a silent broker never gives."""
        self._end(reason)
        if self.amqp.is_open or self.amqp.is_closing:
            self.loop.shut_down_socket()
        elif not self.amqp.is_closed:
            # While it is still connecting, pika's own `close` does not wait.
            self.amqp.close()

    def _run(self, parameters: pika.URLParameters, opened: Answer) -> None:
        try:
            self.amqp = Amqp(
                parameters,
                on_open_callback=lambda _: self._on_open(opened),
                on_open_error_callback=self._on_closed,
                on_close_callback=self._on_closed,
                custom_ioloop=self.loop,
            )
            self.loop.start()
        except Exception as error:
            log.exception("the link to the broker at %s failed", self.address)
            self._end(error)
            if hasattr(self, "amqp") and not self.amqp.is_closed:
                # Release the socket, so that the broker requeues what this link held.
                self._abort(error)
                self.loop.start()
        finally:
            self._end(ConnectionError("the link was closed"))
            self.loop.close()

    def _on_open(self, opened: Answer) -> None:
        self.amqp.add_on_connection_blocked_callback(self._on_blocked)
        self.amqp.add_on_connection_unblocked_callback(self._on_unblocked)
        heartbeat = self.amqp.params.heartbeat
        if isinstance(heartbeat, int) and heartbeat:
            self._check_for_silence(heartbeat / CHECKS_PER_HEARTBEAT, received=0, silent_checks=0)
        opened.give(str((self.amqp.server_properties or {}).get("version", "unknown")))

    def _check_for_silence(self, interval: float, received: int, silent_checks: int) -> None:
        # pika's own heartbeat check takes up to twice as long to notice. We count checks instead
        # of seconds, so that a pause of this process is not blamed on the broker.
        total = self.amqp.bytes_received
        silent_checks = silent_checks + 1 if total == received else 0
        if silent_checks >= SILENT_HEARTBEATS * CHECKS_PER_HEARTBEAT:
            self._abort(ConnectionError("its heartbeats stopped"))
        else:
            self.loop.call_later(
                interval, lambda: self._check_for_silence(interval, total, silent_checks)
            )

    def _on_blocked(self, _amqp: object, frame: Any) -> None:
        self.blocked_by = str(frame.method.reason)
        log.warning("the broker at %s is blocking publishers: %s", self.address, self.blocked_by)

    def _on_unblocked(self, _amqp: object, _frame: object) -> None:
        self.blocked_by = None
        log.info("the broker at %s accepts messages again", self.address)

    def _on_closed(self, _amqp: object, error: BaseException) -> None:
        reason = describe(self._ended_by or error)
        log.debug("the link to the broker at %s ended: %s", self.address, reason)
        self._end(error)
        self.loop.stop()

    def _end(self, error: BaseException) -> None:
        if self.ended_by is None:
            with self._lock:
                self._ended_by = self._ended_by or error
            for answer in self._awaited.copy():
                answer.fail(self._ended_by)
