"""The parent's end of one process of the pool. child.py describes the sockets. Nothing blocks."""

import math
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack

from consumers.pools.child import READ_SIZE, TICKET, WHOLE_WORKER
from consumers.pools.interface import Ending, Work
from consumers.pools.process_group import ProcessGroup
from dispatcher.handlers.context import StopReason

# Tickets are written without waiting, so they must always fit in the socket's buffer.
MAX_ASSIGNED = 128

_BOOT = "import sys; sys.path.append(sys.argv[1]); from consumers.pools.child import main; main()"


def _blocking_pair() -> tuple[socket.socket, socket.socket]:
    """Make sockets that block, even if a handler's module has set a default timeout."""
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)
    return pair


class ChildHandle:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.jobs, their_jobs = _blocking_pair()
        self._tickets, self._their_tickets = _blocking_pair()
        self._stops, their_stops = _blocking_pair()
        with their_jobs, their_stops:
            theirs = [each.fileno() for each in (their_jobs, self._their_tickets, their_stops)]
            root = str(Path(__file__).parents[2])
            self.group = ProcessGroup(
                [sys.executable, "-P", "-c", _BOOT, root, *map(str, theirs)],
                stdin=subprocess.DEVNULL,
                pass_fds=theirs,
                cwd=settings["folder"],
            )
        self.jobs.setblocking(False)
        self._stops.setblocking(False)
        self._pack = msgpack.Packer(unicode_errors="surrogateescape").pack
        self._unpacker = msgpack.Unpacker()
        self._last_ticket = 0
        self.unsent = bytearray(self._pack(settings))
        # Tickets and their work, in order. The first one is running.
        self.assigned: deque[tuple[int, Work]] = deque()
        self.spawned_at = time.monotonic()
        self.is_ready = False
        self.has_hung_up = False
        self.start_error: str | None = None
        # It stands in for one that left in good order, and so counts as a slot while it starts.
        self.is_successor = False
        # Why it takes no more jobs, once it has said so.
        self.limit_reached: str | None = None
        self.last_job_seconds = math.inf
        self.stopping: dict[str, tuple[StopReason, float]] = {}

    def running_for(self, now: float) -> float:
        return now - (self.assigned[0][1].began_at or now) if self.assigned else 0.0

    def assign(self, batch: Sequence[Work]) -> None:
        tickets = []
        for work in batch:
            self._last_ticket += 1
            self.assigned.append((self._last_ticket, work))
            self.unsent += self._pack((self._last_ticket, work.body, work.delivery, work.state))
            tickets.append(TICKET.pack(self._last_ticket))
        self.flush()
        self._tickets.sendall(b"".join(tickets))
        self._note_beginning()

    def _note_beginning(self) -> None:
        if self.assigned and self.assigned[0][1].began_at is None:
            self.assigned[0][1].began_at = time.monotonic()

    def flush(self) -> None:
        try:
            del self.unsent[: self.jobs.send(self.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()

    def take_back(self) -> list[Work]:
        """Take back the work whose tickets the child has not read, which is always the last."""
        try:
            unread = self._their_tickets.recv(MAX_ASSIGNED * TICKET.size, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        taken = [self.assigned.pop()[1] for _ in range(len(unread) // TICKET.size)]
        for work in taken:
            work.began_at = None
        return taken[::-1]

    def ask_to_stop(self, work: Work, reason: StopReason, kill_at: float) -> None:
        for ticket, assigned in self.assigned:
            if assigned is work:
                self.stopping[work.delivery] = (reason, kill_at)
                self._send_stop(ticket, reason)

    def note_stopping(self) -> None:
        self._send_stop(WHOLE_WORKER, None)

    def _send_stop(self, ticket: int, reason: StopReason | None) -> None:
        with suppress(BlockingIOError, ConnectionError):
            self._stops.send(self._pack((ticket, reason)))

    def receive(self) -> list[Ending]:
        """Read all that has arrived."""
        endings = []
        while not self.has_hung_up:
            try:
                received = self.jobs.recv(READ_SIZE)
            except BlockingIOError:
                break
            except ConnectionError:
                received = b""
            self.has_hung_up = not received
            self._unpacker.feed(received)
            for value in self._unpacker:
                if self.is_ready and isinstance(value, str):
                    self.limit_reached = value
                elif isinstance(value, dict):
                    if self.assigned:
                        self.assigned[0][1].note_progress(tuple(value["progress"]))
                elif self.is_ready:
                    self.assigned.popleft()
                    endings.append(Ending(*value))
                else:
                    self.is_ready, self.start_error = value is None, value
            if len(received) < READ_SIZE:
                break
        if endings:
            self.last_job_seconds = endings[-1].seconds
            self._note_beginning()
        return endings

    def dismiss(self) -> None:
        """Let the child exit by itself, running its exit handlers and the ends of its lifespans."""
        self._tickets.close()

    def close(self) -> None:
        self.group.kill()
        for each in (self.jobs, self._tickets, self._their_tickets, self._stops):
            each.close()
