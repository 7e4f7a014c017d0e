"""The code that runs in each process of the pool. Three sockets lead to the parent:

- jobs: a stream of msgpack values. Settings and then numbered jobs come in. Endings go out,
  and then a text that says why, if the process has reached a limit and takes no more jobs. While
  a job runs, its progress goes out too, as a map.
- tickets: the number of each job to run. The parent can read this end too. Whoever reads a ticket
  owns the job, so the parent can take jobs back, and knows exactly which one a crash interrupted.
- stops: the number of a job to stop, and the reason. The number 0 says that the worker is stopping.
"""

import asyncio
import contextvars
import os
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue
from types import FrameType
from typing import Any

import msgpack

from consumers.builtin import load_builtin_handlers
from consumers.execution import Executor, is_inside_handler
from consumers.failures import Interrupted
from consumers.lifespans import lifespans
from consumers.pools.interface import Ending
from consumers.process_state import ProcessState
from dispatcher.common.errors import InvalidInput
from dispatcher.handlers.context import ProgressValue, StopRequest
from dispatcher.handlers.hooks import call_start_hooks
from dispatcher.process.logs import configure_logging, repair_logging
from dispatcher.process.module_loader import load_modules, set_up_django
from dispatcher.process.resources import resident_bytes
from dispatcher.protocol.codec import decode_job

TICKET = struct.Struct("!Q")
READ_SIZE = 64 * 1024
WHOLE_WORKER = 0
PROGRESS_SECONDS = 0.2


def _values(source: socket.socket) -> Iterator[Any]:
    unpacker = msgpack.Unpacker(unicode_errors="surrogateescape")
    with suppress(ConnectionError):
        while received := source.recv(READ_SIZE):
            unpacker.feed(received)
            yield from unpacker


def _detach(sockets: list[socket.socket]) -> None:
    """Leave stopping to the parent, and keep a handler's own subprocesses ordinary."""
    earlier = {
        # A service manager signals every process, so we ignore these. A handler that does nothing
        # is used for that, because the job's subprocesses would inherit SIG_IGN.
        number: signal.signal(number, lambda *_: None)
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    # Outside the terminal's foreground group, a write could otherwise suspend us.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)

    def after_fork() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        for each in sockets:
            each.close()

    os.register_at_fork(after_in_child=after_fork)
    for each in sockets:
        each.set_inheritable(False)


def _prepare(settings: dict[str, Any]) -> None:
    sys.path[:] = settings["path"]
    if settings["logging"]:
        configure_logging(*settings["logging"])
    set_up_django()
    load_modules(settings["modules"])
    load_builtin_handlers(settings["programs"], settings["hosts"], settings["grace"])
    call_start_hooks()


class _MainLoop:
    """An event loop on the main thread, where start-up code has made what handlers use."""

    def __init__(self) -> None:
        # The factory keeps this from being the thread's current loop, which a handler might close.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._is_in_use = False

    def run(self, coroutine: Coroutine[Any, Any, Any], context: contextvars.Context) -> Any:
        self._is_in_use = True
        return self._runner.run(coroutine, context=context)

    def receive(self, source: socket.socket, size: int) -> bytes:
        """Wait for bytes. Meanwhile tasks go on, such as those that keep a client connected."""
        while self._is_in_use:
            with suppress(BlockingIOError):
                return source.recv(size, socket.MSG_DONTWAIT)
            loop = self._runner.get_loop()
            loop.add_reader(source, loop.stop)
            loop.run_forever()
            loop.remove_reader(source)
        return source.recv(size)

    def close(self) -> None:
        self._runner.close()


class _Stops:
    """Receives requests to stop, and interrupts a handler that ignores one for `grace` seconds."""

    def __init__(self, source: socket.socket, executor: Executor, grace: float) -> None:
        # Either thread may be first to hear of a job; setdefault gives both the same request.
        self.requests: dict[int, StopRequest] = {}
        self._is_overdue = False
        signal.signal(signal.SIGINT, self._on_signal)
        threading.Thread(
            None, self._receive, "stops", [source, executor, grace], daemon=True
        ).start()

    def _receive(self, source: socket.socket, executor: Executor, grace: float) -> None:
        for number, reason in _values(source):
            if number == WHOLE_WORKER:
                executor.stopping.set()
                continue
            self.requests.setdefault(number, StopRequest()).set(reason)
            timer = threading.Timer(grace, self._interrupt, [number])
            timer.daemon = True
            timer.start()

    def _interrupt(self, number: int) -> None:
        if number in self.requests:
            self._is_overdue = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        is_overdue, self._is_overdue = self._is_overdue, False
        if is_overdue and is_inside_handler(frame):
            raise Interrupted


class _Outbox:
    """Sends endings at once. A thread sends the running job's progress, a few times a second."""

    def __init__(self, jobs: socket.socket) -> None:
        self._jobs = jobs
        self._pack = msgpack.Packer(unicode_errors="backslashreplace").pack
        self._sending = threading.Lock()
        self._progress: ProgressValue | None = None
        self._is_due = False
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        threading.Thread(None, self._send_progress, "progress", daemon=True).start()

    def send(self, value: object) -> None:
        with self._sending:
            # The parent would take progress that came after an ending for the next job's.
            self._progress = None
            self._jobs.sendall(self._pack(value))

    def note_progress(self, value: ProgressValue) -> None:
        self._progress = value
        if not self._is_due:
            self._is_due = True
            self._wakeups.put(None)

    def _send_progress(self) -> None:
        with suppress(OSError):
            while True:
                self._wakeups.get()
                self._is_due = False
                with self._sending:
                    if self._progress is not None:
                        self._jobs.sendall(self._pack({"progress": self._progress}))
                time.sleep(PROGRESS_SECONDS)


def _limit_reached(settings: dict[str, Any], runs: int) -> str | None:
    if runs == settings["max_runs"]:
        return "it has reached --max-runs"
    if settings["max_memory"] and (held := resident_bytes()) > settings["max_memory"]:
        return f"it holds {held / 1e6:.0f} MB, which is over --max-memory"
    return None


def _serve(sockets: list[socket.socket], life: ExitStack) -> None:
    jobs, tickets, stop_socket = sockets
    incoming = _values(jobs)
    settings = next(incoming)
    _prepare(settings)
    loop = life.enter_context(closing(_MainLoop()))
    executor = Executor(settings["worker"], loop.run)
    executor.variables = life.enter_context(lifespans.running(loop.run))
    repair_logging()
    stops = _Stops(stop_socket, executor, settings["grace"])
    at_start = ProcessState()
    outbox = _Outbox(jobs)
    outbox.send(None)
    runs = 0
    while ticket := loop.receive(tickets, TICKET.size):
        [wanted] = TICKET.unpack(ticket)
        # Jobs before this one were taken back.
        job = next((job for job in incoming if job[0] == wanted), None)
        if job is None:
            return
        _, body, delivery, state = job
        began_at = time.monotonic()
        stop = stops.requests.setdefault(wanted, StopRequest())
        report = executor.run(decode_job(body), delivery, state, stop, outbox.note_progress)
        del stops.requests[wanted]
        at_start.restore()
        outbox.send(Ending.of(report, time.monotonic() - began_at))
        runs += 1
        if why := _limit_reached(settings, runs):
            outbox.send(why)
            return


def main() -> None:
    sockets = [socket.socket(fileno=int(number)) for number in sys.argv[-3:]]
    _detach(sockets)
    # What a handler printed must not be lost if the process is killed.
    with suppress(AttributeError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with ExitStack() as life, suppress(ConnectionError):
        try:
            _serve(sockets, life)
        except InvalidInput as error:
            # The parent kills us once it has heard, so the hooks that did start must end first.
            life.close()
            sockets[0].sendall(msgpack.packb(str(error), unicode_errors="backslashreplace"))
