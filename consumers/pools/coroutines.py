"""Async handlers as tasks of the shared event loop, and plain ones on threads."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from consumers.event_loop import shared_loop
from consumers.pools.interface import Ending, Work
from consumers.pools.threads import StartThread, ThreadPool
from dispatcher.handlers.context import StopRequest
from dispatcher.handlers.registry import Handler, find_handler

# Each thread may hold a database connection, and PostgreSQL allows 100 by default.
MOST_THREADS = 64
# The loop begins this many at each turn, so that a burst does not hold up those that are running.
STARTS_PER_TURN = 200


@lru_cache(maxsize=10_000)
def _is_async(handler: Handler | None) -> bool:
    return handler is not None and handler.is_async


class AsyncPool(ThreadPool):
    def __init__(
        self, size: int, worker: str, start_thread: StartThread, owns_process: bool
    ) -> None:
        super().__init__(size, worker, start_thread, owns_process)
        # Work that has no slot yet.
        self._backlog: deque[Work] = deque()
        # Work for the loop to begin. Whichever thread pops an item owns it.
        self._to_begin: deque[tuple[Work, StopRequest]] = deque()
        self._is_loop_told = False
        self._on_threads: set[str] = set()
        # The loop itself keeps only weak references to its tasks.
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def slots(self) -> int:
        # While the loop is blocked, other workers should have what has not begun here.
        if shared_loop.is_blocked:
            return min(super().slots, max(1, len(self._tasks) + len(self._on_threads)))
        return super().slots

    def start(self) -> None:
        self._loop = shared_loop.start(prefer_uvloop=True)
        self._prepare()

    def submit(self, batch: Sequence[Work]) -> None:
        self._backlog += batch
        self._fill_slots()

    def _fill_slots(self) -> None:
        for _ in range(min(len(self._backlog), self._size - len(self._stops))):
            work = self._backlog.popleft()
            stop = self._stops[work.delivery] = StopRequest()
            if _is_async(find_handler(work.message.handler)):
                self._to_begin.append((work, stop))
            else:
                self._on_threads.add(work.delivery)
                self._to_run.put((work, stop))
        self._add_threads(min(len(self._on_threads), MOST_THREADS))
        if self._to_begin and not self._is_loop_told:
            self._is_loop_told = True
            self._loop.call_soon_threadsafe(self._begin_some)

    def _begin_some(self) -> None:
        self._is_loop_told = False
        variables = self._executor.variables
        with suppress(IndexError):
            for _ in range(STARTS_PER_TURN):
                work, stop = self._to_begin.popleft()
                task = self._loop.create_task(self._run(work, stop), context=variables.copy())
                self._tasks[work.delivery] = task
        if self._to_begin and not self._is_loop_told:
            self._is_loop_told = True
            self._loop.call_soon(self._begin_some)

    async def _run(self, work: Work, stop: StopRequest) -> None:
        began_at = work.began_at = time.monotonic()
        report = await self._executor.arun(
            work.message, work.delivery, work.state, stop, work.note_progress
        )
        del self._tasks[work.delivery]
        self._ended.put(Ending.of(report, time.monotonic() - began_at))

    def recall(self) -> list[Work]:
        recalled = super().recall()
        self._on_threads.difference_update(work.delivery for work in recalled)
        with suppress(IndexError):
            while True:
                recalled.append(work := self._to_begin.popleft()[0])
                del self._stops[work.delivery]
        recalled += self._backlog
        self._backlog.clear()
        return recalled

    def poll(self, timeout: float | None) -> list[Ending]:
        endings = super().poll(timeout)
        if self._on_threads:
            self._on_threads.difference_update(ending.delivery for ending in endings)
        self._fill_slots()
        return endings
