"""Handlers on this process's threads. A thread can be asked to stop, but never made to."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from consumers.event_loop import RunAsync, shared_loop
from consumers.execution import Executor
from consumers.lifespans import lifespans
from consumers.pools.interface import Ending, Work
from consumers.process_state import ProcessState
from dispatcher.handlers.context import StopReason, StopRequest
from dispatcher.handlers.hooks import call_start_hooks
from dispatcher.process.logs import repair_logging

StartThread = Callable[[str, Callable[[], None]], threading.Thread]

CLOSE_SECONDS = 2.0


class ThreadPool:
    """Unless it `owns_process`, the process's folder and the like are the application's."""

    def __init__(
        self,
        size: int,
        worker: str,
        start_thread: StartThread,
        owns_process: bool,
        run_async: RunAsync = shared_loop.run,
    ) -> None:
        self._size = size
        self._start_thread = start_thread
        self._owns_process = owns_process
        self._executor = Executor(worker, run_async)
        self._has_started = False
        self._state: ProcessState | None = None
        self._life = ExitStack()
        self._threads: list[threading.Thread] = []
        self._to_run: SimpleQueue[tuple[Work, StopRequest] | None] = SimpleQueue()
        self._ended: SimpleQueue[Ending | None] = SimpleQueue()
        self._stops: dict[str, StopRequest] = {}

    @property
    def slots(self) -> int:
        return self._size if self._has_started else 0

    def start(self) -> None:
        self._prepare()
        self._add_threads(self._size)

    def _prepare(self) -> None:
        call_start_hooks()
        running = lifespans.running(self._executor.run_async)
        self._executor.variables = self._life.enter_context(running)
        repair_logging()
        self._state = ProcessState() if self._owns_process else None
        self._has_started = True

    def _add_threads(self, total: int) -> None:
        for number in range(len(self._threads), total):
            self._threads.append(self._start_thread(f"slot-{number}", self._serve))

    def _serve(self) -> None:
        while item := self._to_run.get():
            work, stop = item
            began_at = work.began_at = time.monotonic()
            report = self._executor.run(
                work.message, work.delivery, work.state, stop, work.note_progress
            )
            if self._state and self._size == 1:
                self._state.restore()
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

    def note_stopping(self) -> None:
        self._executor.stopping.set()

    def poll(self, timeout: float | None) -> list[Ending]:
        shared_loop.check()
        try:
            found = [self._ended.get(timeout=timeout)]
        except Empty:
            return []
        found += [self._ended.get() for _ in range(self._ended.qsize())]
        endings = [ending for ending in found if ending is not None]
        for ending in endings:
            del self._stops[ending.delivery]
        if self._state and endings and not self._stops:
            self._state.restore()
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
        deadline = time.monotonic() + (0 if self._stops else CLOSE_SECONDS)
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        if not self._stops:
            self._life.close()
            return
        # A job that was abandoned may be blocking the loop, or holding what a hook waits for.
        ending = threading.Thread(target=self._life.close, name="worker-lifespans", daemon=True)
        ending.start()
        ending.join(CLOSE_SECONDS)
