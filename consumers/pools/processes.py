"""Handlers in child processes, one job at a time in each. A child can be killed and replaced."""

import logging
import math
import selectors
import socket
import subprocess
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from consumers import failures
from consumers.execution import now_micros
from consumers.pools.child_handle import MAX_ASSIGNED, ChildHandle
from consumers.pools.interface import Ending, Work
from consumers.pools.process_group import describe_exit
from dispatcher.common.errors import DispatcherError
from dispatcher.handlers.context import StopReason
from dispatcher.protocol.messages import Report

log = logging.getLogger(__name__)

# After a job this short, a round trip for each would dominate, so the child gets several.
TINY_JOB_SECONDS = 0.002
# When a child has spent this long on one job, we take back the jobs queued behind that one.
STALL_SECONDS = 0.02
MAX_FAILED_STARTS = 5
# A child that is dismissed has this long to exit, or the grace period if that is more.
EXIT_SECONDS = 3.0
# A replacement has this long to start, or this many times the slowest start so far if that is more.
START_SECONDS = 60.0
START_FACTOR = 5


class PoolBroken(DispatcherError):
    """The pool's processes cannot start."""


class _Leaver(NamedTuple):
    """A child that was dismissed. Its endings wait until nothing that it started is running."""

    child: ChildHandle
    kill_at: float
    endings: list[Ending]


class ProcessPool:
    def __init__(self, size: int, grace: float, settings: dict[str, Any]) -> None:
        self.slots = 0
        self._size = size
        self._grace = grace
        self._settings = settings
        self._children: list[ChildHandle] = []
        self._backlog: deque[Work] = deque()
        self._leavers: list[_Leaver] = []
        self._successors_wanted = 0
        self._has_started = self._is_stopping = False
        self._failed_starts = 0
        self._slowest_start = 0.0
        self._spawn_at = 0.0
        self._checked_at = 0.0
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._woken, selectors.EVENT_READ)

    def start(self) -> None:
        self._replenish()

    def submit(self, batch: Sequence[Work]) -> None:
        self._backlog += batch
        self._distribute(time.monotonic())

    def recall(self) -> list[Work]:
        recalled = [work for child in self._children for work in child.take_back()]
        recalled += self._backlog
        self._backlog.clear()
        return recalled

    def stop(self, work: Work, reason: StopReason) -> None:
        # The child interrupts the handler after one grace period, and has another to tidy up in.
        for child in self._children:
            child.ask_to_stop(work, reason, time.monotonic() + 2 * self._grace)

    def note_stopping(self) -> None:
        self._is_stopping = True
        for child in self._children:
            child.note_stopping()

    def wake(self) -> None:
        with suppress(OSError):  # Its buffer is full of wake-ups already, or the pool has closed.
            self._waker.send(b"!")

    def poll(self, timeout: float | None) -> list[Ending]:
        is_changing = self._leavers or (len(self._children) < self._size and not self._is_stopping)
        if is_changing or any(len(child.assigned) > 1 for child in self._children):
            timeout = STALL_SECONDS if timeout is None else min(timeout, STALL_SECONDS)
        elif not all(child.is_ready for child in self._children):
            timeout = 1.0 if timeout is None else timeout
        endings: list[Ending] = []
        for key, events in self._selector.select(timeout):
            if key.data is None:
                self._woken.recv(4096)
            else:
                endings += self._serve_socket(key.data, events)
        now = time.monotonic()
        if now - self._checked_at >= STALL_SECONDS:
            self._checked_at = now
            endings += self._check(now)
        self._replenish()
        self._distribute(now)
        return endings

    def _serve_socket(self, child: ChildHandle, events: int) -> list[Ending]:
        if events & selectors.EVENT_WRITE:
            child.flush()
            self._select_events(child)
        was_ready = child.is_ready
        endings = child.receive()
        if child.is_ready and not was_ready:
            self._failed_starts = 0
            self._slowest_start = max(self._slowest_start, time.monotonic() - child.spawned_at)
        # Even a handler that stopped when asked may have left subprocesses behind.
        if child.stopping and not child.assigned:
            self._dismiss(child, endings)
            return []
        if child.limit_reached:
            log.info("replacing process %d, as %s", child.group.process.pid, child.limit_reached)
            self._dismiss(child, [])
        elif child.has_hung_up:
            # Python closes its sockets a moment before it exits, and we want its own status.
            with suppress(subprocess.TimeoutExpired):
                child.group.process.wait(0.2)
            endings += self._remove(child)
        return endings

    def _dismiss(self, child: ChildHandle, endings: list[Ending]) -> None:
        self._withdraw(child)
        child.dismiss()
        self._successors_wanted += 1
        kill_at = time.monotonic() + max(EXIT_SECONDS, self._grace)
        self._leavers.append(_Leaver(child, kill_at, endings))

    def _close_leavers(self, now: float) -> list[Ending]:
        """Kill what is left of those that have exited, or whose time is up by `now`."""
        endings = []
        for leaver in self._leavers.copy():
            if now >= leaver.kill_at or leaver.child.group.process.poll() is not None:
                self._leavers.remove(leaver)
                leaver.child.close()
                endings += leaver.endings
        return endings

    def _check(self, now: float) -> list[Ending]:
        endings = self._close_leavers(now)
        for child in [child for child in self._children if child.assigned]:
            _, kill_at = child.stopping.get(child.assigned[0][1].delivery, (None, math.inf))
            # A subprocess that inherited the socket would hide the child's death.
            if now >= kill_at or child.group.process.poll() is not None:
                endings += self._remove(child)
            elif len(child.assigned) > 1 and child.running_for(now) >= STALL_SECONDS:
                self._backlog.extendleft(reversed(child.take_back()))
        if self._has_started:
            self._remove_slow_starters(now)
        return endings

    def _remove_slow_starters(self, now: float) -> None:
        limit = max(START_SECONDS, START_FACTOR * self._slowest_start)
        cause = f"its modules and hooks had not finished after {limit:.0f} s"
        starting = [child for child in self._children if not child.is_ready]
        if hung := [child for child in starting if now - child.spawned_at > limit]:
            for child in hung:
                self._remove(child, cause)
            self._note_failed_start(cause)

    def _distribute(self, now: float) -> None:
        backlog = self._backlog
        if not backlog:
            return
        usable = [child for child in self._children if child.is_ready and not child.stopping]
        shares = {child: [backlog.popleft()] for child in usable if backlog and not child.assigned}
        quick = [
            child
            for child in usable
            if child.last_job_seconds < TINY_JOB_SECONDS and child.running_for(now) < STALL_SECONDS
        ]
        for index, child in enumerate(quick):
            share = shares.setdefault(child, [])
            room = MAX_ASSIGNED - len(child.assigned) - len(share)
            fair = math.ceil(len(backlog) / (len(quick) - index))
            share += [backlog.popleft() for _ in range(min(room, fair))]
        for child, share in shares.items():
            if share:
                child.assign(share)
                if child.unsent:
                    self._select_events(child)

    def _select_events(self, child: ChildHandle) -> None:
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if child.unsent else 0)
        self._selector.modify(child.jobs, events, child)

    def _replenish(self) -> None:
        wanted = 0 if self._is_stopping else self._size
        while len(self._children) < wanted and time.monotonic() >= self._spawn_at:
            is_successor = self._successors_wanted > 0
            self._successors_wanted -= is_successor
            try:
                child = ChildHandle(self._settings)
            except OSError as error:
                self._note_failed_start(str(error))
            else:
                child.is_successor = is_successor
                self._children.append(child)
                self._selector.register(child.jobs, selectors.EVENT_READ, child)
                self._select_events(child)
        ready = sum(child.is_ready or child.is_successor for child in self._children)
        self._has_started = self._has_started or ready == self._size
        self.slots = ready if self._has_started else 0

    def _note_failed_start(self, cause: str) -> None:
        self._failed_starts += 1
        has_none_left = not any(child.is_ready for child in self._children)
        if not self._has_started or (has_none_left and self._failed_starts >= MAX_FAILED_STARTS):
            raise PoolBroken(f"a worker process could not start: {cause}")
        log.error("a worker process could not start: %s; trying again", cause)
        self._spawn_at = time.monotonic() + min(0.25 * self._failed_starts, 10)

    def _withdraw(self, child: ChildHandle) -> None:
        self._children.remove(child)
        self._selector.unregister(child.jobs)
        self._backlog.extendleft(reversed(child.take_back()))

    def _remove(self, child: ChildHandle, cause: str | None = None) -> list[Ending]:
        """Kill what is left of a child. Only the job that it had begun is lost."""
        self._withdraw(child)
        status = child.group.kill()
        endings = child.receive()
        child.close()
        if not child.is_ready and cause is None:
            self._note_failed_start(child.start_error or f"it {describe_exit(status)}")
        cause = cause or f"the handler's process {describe_exit(status)}"
        return endings + [self._lost(child, work, cause) for _, work in child.assigned]

    def _lost(self, child: ChildHandle, work: Work, cause: str) -> Ending:
        message = work.message
        now, finished_at = time.monotonic(), now_micros()
        seconds = now - (work.began_at or now)
        report = Report("result", message.run_id, message.attempt, work.delivery)
        report.started_at, report.finished_at = finished_at - int(seconds * 1e6), finished_at
        report.outcome, report.error = "crashed", cause
        if work.delivery in child.stopping:
            report.error = "cancelled"
            failures.record_stop(report, message, child.stopping[work.delivery][0])
            report.error = f"{report.error}; {cause}"
        failures.log_failure(message, report, None, self._is_stopping)
        return Ending.of(report, seconds)

    def abandon(self) -> list[Ending]:
        self._size = 0
        cause = "the worker was told to stop at once"
        endings = [each for child in self._children.copy() for each in self._remove(child, cause)]
        return endings + self._close_leavers(math.inf)

    def close(self) -> None:
        for child in self._children.copy():
            if child.is_ready and not child.assigned:
                self._dismiss(child, [])
            else:
                child.close()
        for child, kill_at, _ in self._leavers:
            try:
                child.group.process.wait(max(0, kill_at - time.monotonic()))
            except subprocess.TimeoutExpired:
                log.warning("killing a process that is slow to exit; --grace gives it longer")
        self._close_leavers(math.inf)
        self._selector.close()
        self._woken.close()
        self._waker.close()
