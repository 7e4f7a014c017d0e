"""`Run`, which lets a caller look at a run or wait for its result."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, cast

from typing_extensions import TypeVar

from dispatcher.common.errors import InvalidInput, NoResult, RunFailed, StoreUnavailable
from dispatcher.common.times import Timeout, format_duration, parse_timeout
from dispatcher.common.values import unpack
from dispatcher.handlers.registry import find_handler
from dispatcher.operations import lookups
from dispatcher.operations.awaited_runs import Seen, has_scheduler, look_at
from dispatcher.operations.records import RunRecord
from dispatcher.operations.run_targets import no_such_run
from dispatcher.scheduler.result_watcher import LAST_LOOK_SECONDS, poll_pause, wait_for_end
from dispatcher.store.run_row import Reason, State
from dispatcher.store.store import Store

R_co = TypeVar("R_co", covariant=True, default=Any)


class Run(Generic[R_co]):
    """A handle on one run, as `enqueue` returns it.

    `id` is the run's id. `created` is false if the call made no run, because its key had one.
    """

    __slots__ = ("_before_poll", "_store", "created", "handler", "id")

    def __init__(self, run_id: str, store: Store, before_poll: Callable[[], object]) -> None:
        self.id = run_id
        self.created = False
        # The name of the handler that it was enqueued by, whose annotation the result is read by.
        self.handler: str | None = None
        self._store = store
        self._before_poll = before_poll

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    if not TYPE_CHECKING:

        def __await__(self):
            raise InvalidInput(
                f"run {self.id} is enqueued, but a Run cannot be awaited; write "
                "`await HANDLER.aenqueue(...)` to enqueue, and `await run.aresult()` for the result"
            )

    def record(self) -> RunRecord:
        """Return the run as it is now, with its data and its failed attempts."""
        with self._store.read() as tx:
            return lookups.run(tx, self.id)

    async def arecord(self) -> RunRecord:
        """Like `record`, without blocking the event loop."""
        return await self._store.in_thread(self.record, writes=False)

    def result(self, timeout: Timeout | None = None) -> R_co:
        """Wait for the run to end, and return what the handler returned.

        Raises `RunFailed` if the run failed, was cancelled or was skipped. Raises `TimeoutError` if
        it has not ended in time, which does not stop it.
        """
        deadline = _deadline(timeout)
        seen = self._wait_for_end(self.id, deadline)
        while other := _merged_into(seen):
            seen = self._wait_for_end(other, deadline)
        if seen and not seen.ended:
            raise self._timed_out(seen, timeout, has_scheduler(self._store))
        return self._outcome(seen)

    async def aresult(self, timeout: Timeout | None = None) -> R_co:
        """Like `result`. It blocks no event loop, and takes no thread or connection of its own."""
        deadline = _deadline(timeout)
        seen = await wait_for_end(self._store, self.id, deadline, self._before_poll)
        while other := _merged_into(seen):
            seen = await wait_for_end(self._store, other, deadline, self._before_poll)
        if seen and not seen.ended:
            is_served = True
            with suppress(TimeoutError):
                asking = self._store.in_thread(lambda: has_scheduler(self._store), writes=False)
                is_served = await asyncio.wait_for(asking, LAST_LOOK_SECONDS)
            raise self._timed_out(seen, timeout, is_served)
        return self._outcome(seen)

    def _wait_for_end(self, run_id: str, deadline: float) -> Seen | None:
        began, woken, wakeups = time.monotonic(), threading.Event(), self._store.wakeups
        seen = None
        with wakeups.watching(run_id, woken.set):
            while True:
                woken.clear()
                self._before_poll()
                is_covered = wakeups.covers_results
                try:
                    seen = look_at(self._store, [run_id]).get(run_id)
                except StoreUnavailable:
                    # A wait that has begun goes on through an outage, as its run does.
                    if seen is None or time.monotonic() >= deadline:
                        raise
                if seen is None or seen.ended or (now := time.monotonic()) >= deadline:
                    return seen
                woken.wait(min(poll_pause(self._store, is_covered, now - began), deadline - now))

    def _timed_out(self, seen: Seen, timeout: Timeout | None, is_served: bool) -> TimeoutError:
        advice = f"`dispatcher why {self.id}` says what it waits for"
        if not is_served:
            advice = (
                "no scheduler is running on this store, so start one with `dispatcher run` or, in "
                "embedded mode, with scheduler.start() or `await scheduler.astart()`"
            )
        waited = format_duration(parse_timeout(timeout))
        return TimeoutError(f"run {self.id} is still {seen.state} after {waited}; {advice}")

    def _outcome(self, seen: Seen | None) -> R_co:
        if seen is None or (run := seen.ended) is None:
            raise no_such_run(self.id)
        if run.reason == Reason.NO_RESULT:
            raise NoResult(f"run {run.id} succeeded, but has no result: {run.detail}")
        if run.state in (State.SUCCEEDED, State.DELIVERED):
            result = None if run.result is None else unpack(run.result)
            handler = find_handler(self.handler or "")
            return cast(R_co, handler.read_result(result) if handler else result)
        if run.state == State.FAILED:
            raise RunFailed(run.id, run.state, run.error or "", seen.traceback)
        raise RunFailed(run.id, run.state, " ".join(filter(None, (run.reason, run.detail))))


def _deadline(timeout: Timeout | None) -> float:
    """Return the time, by the monotonic clock, at which a wait runs out."""
    if timeout is None:
        return math.inf
    return time.monotonic() + parse_timeout(timeout).total_seconds()


def _merged_into(seen: Seen | None) -> str | None:
    run = seen.ended if seen else None
    return run.detail if run and run.reason == Reason.MERGED else None
