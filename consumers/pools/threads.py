"""Handlers on this process's threads. A thread can be asked to stop, but never made to."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from consumers.execution import run_job, slot_runner
from consumers.pools.interface import Ending, Work
from dispatcher.handlers.context import StopReason, StopRequest
from dispatcher.handlers.hooks import call_start_hooks

StartThread = Callable[[str, Callable[[], None]], threading.Thread]


class ThreadPool:
    def __init__(self, size: int, start_thread: StartThread) -> None:
        self.slots = 0
        self._size = size
        self._start_thread = start_thread
        self._threads: list[threading.Thread] = []
        self._to_run: SimpleQueue[tuple[Work, StopRequest] | None] = SimpleQueue()
        self._ended: SimpleQueue[Ending | None] = SimpleQueue()
        self._stops: dict[str, StopRequest] = {}

    def start(self) -> None:
        call_start_hooks()
        self._threads = [self._start_thread(f"slot-{n}", self._serve) for n in range(self._size)]
        self.slots = self._size

    def _serve(self) -> None:
        with slot_runner() as runner:
            while item := self._to_run.get():
                work, stop = item
                began_at = work.began_at = time.monotonic()
                report = run_job(work.message, work.delivery, work.state, stop, runner.run)
                self._ended.put(Ending.of(report, time.monotonic() - began_at))

    def submit(self, batch: Sequence[Work]) -> None:
        for work in batch:
            stop = self._stops[work.delivery] = StopRequest()
            self._to_run.put((work, stop))

    def recall(self) -> list[Work]:
        recalled = []
        with suppress(Empty):
            while item := self._to_run.get_nowait():
                recalled.append(item[0])
                del self._stops[item[0].delivery]
        return recalled

    def stop(self, work: Work, reason: StopReason) -> None:
        self._stops[work.delivery].set(reason)

    def poll(self, timeout: float | None) -> list[Ending]:
        try:
            found = [self._ended.get(timeout=timeout)]
        except Empty:
            return []
        found += [self._ended.get() for _ in range(self._ended.qsize())]
        endings = [ending for ending in found if ending is not None]
        for ending in endings:
            del self._stops[ending.delivery]
        return endings

    def wake(self) -> None:
        self._ended.put(None)

    def abandon(self) -> list[Ending]:
        # The handlers may run on, so nothing is reported: their leases will expire.
        for stop in self._stops.values():
            stop.set("cancelled")
        return []

    def close(self) -> None:
        self.recall()
        self.abandon()
        for _ in self._threads:
            self._to_run.put(None)
        deadline = time.monotonic() + (0 if self._stops else 2)
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
