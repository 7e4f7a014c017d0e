"""The code that runs in each process of the pool. Three sockets lead to the parent:

- jobs: a stream of msgpack values. Settings and then numbered jobs come in; endings go out.
- tickets: the number of each job to run. The parent can read this end too. Whoever reads a ticket
  owns the job, so the parent can take jobs back, and knows exactly which one a crash interrupted.
- stops: the number of a job to stop, and the reason.
"""

import os
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgpack

from consumers.builtin import load_builtin_handlers
from consumers.execution import run_job, slot_runner
from consumers.pools.interface import Ending
from dispatcher.common.errors import InvalidInput
from dispatcher.handlers.context import StopRequest
from dispatcher.handlers.hooks import call_start_hooks
from dispatcher.process.logs import configure_logging
from dispatcher.process.module_loader import load_modules
from dispatcher.protocol.codec import decode_job

TICKET = struct.Struct("!Q")
READ_SIZE = 64 * 1024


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
    load_modules(settings["modules"])
    load_builtin_handlers(settings["programs"], settings["hosts"], settings["grace"])
    call_start_hooks()


def _serve(
    jobs: socket.socket, tickets: socket.socket, stops: socket.socket, incoming: Iterator[Any]
) -> None:
    # Either thread may be first to hear of a job; setdefault gives both the same request.
    requests: dict[int, StopRequest] = {}

    def receive_stops() -> None:
        for number, reason in _values(stops):
            requests.setdefault(number, StopRequest()).set(reason)

    threading.Thread(target=receive_stops, name="stops", daemon=True).start()
    pack = msgpack.Packer().pack
    with slot_runner() as runner:
        while ticket := tickets.recv(TICKET.size):
            [wanted] = TICKET.unpack(ticket)
            # Jobs before this one were taken back.
            job = next((job for job in incoming if job[0] == wanted), None)
            if job is None:
                return
            _, body, delivery, state = job
            began_at = time.monotonic()
            stop = requests.setdefault(wanted, StopRequest())
            report = run_job(decode_job(body), delivery, state, stop, runner.run)
            del requests[wanted]
            jobs.sendall(pack(Ending.of(report, time.monotonic() - began_at)))


def main() -> None:
    sockets = [socket.socket(fileno=int(number)) for number in sys.argv[-3:]]
    jobs, tickets, stops = sockets
    _detach(sockets)
    # What a handler printed must not be lost if the process is killed.
    with suppress(AttributeError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    incoming = _values(jobs)
    with suppress(ConnectionError):
        try:
            _prepare(next(incoming))
        except InvalidInput as error:
            jobs.sendall(msgpack.packb(str(error), unicode_errors="backslashreplace"))
            return
        jobs.sendall(msgpack.packb(None))
        _serve(jobs, tickets, stops, incoming)
