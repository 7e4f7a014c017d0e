"""`Run`, which lets a caller look at a run or wait for its result."""

import math
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from dispatcher.common.errors import NoResult, RunFailed
from dispatcher.common.times import Duration, format_duration, parse_duration
from dispatcher.handlers.registry import find_handler
from dispatcher.operations import cancel_move_retry, lookups
from dispatcher.operations.records import RunRecord
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import Reason
from dispatcher.store.store import Store

_LONGEST_POLL_SECONDS = 0.2
# This bounds the delay when a notification is lost.
_FALLBACK_POLL_SECONDS = 2.0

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

    def record(self) -> RunRecord:
        """Return the run as it is now, with its data and its failed attempts."""
        with self._store.read() as tx:
            return lookups.run(tx, self.id)

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the run to end, and return what the handler returned.

        Raises `RunFailed` if the run failed, was cancelled or was skipped. Raises `TimeoutError` if
        it has not ended in time, which does not stop it.
        """
        patience = None if timeout is None else parse_duration(timeout, "timeout")
        longest = math.inf if patience is None else patience.total_seconds()
        began, woken, wakeups = time.monotonic(), threading.Event(), self._store.wakeups
        with wakeups.watching(self.id, woken.set):
            while True:
                woken.clear()
                self._before_poll()
                is_covered = wakeups.covers_results
                with self._store.read() as tx:
                    found = runs_by_id(tx, [self.id])
                if not found:
                    raise cancel_move_retry.no_such_run(self.id)
                waited = time.monotonic() - began
                if merged_into := found[0].merged_into:
                    other: Run[R_co] = Run(merged_into, self._store, self._before_poll)
                    other.handler = self.handler
                    left = None if patience is None else timedelta(0, max(0, longest - waited))
                    return other.result(left)
                if found[0].finished_at is not None:
                    return cast(R_co, _outcome(self.record(), self.handler))
                if patience is not None and waited >= longest:
                    raise TimeoutError(
                        f"run {self.id} is still {found[0].state} after "
                        f"{format_duration(patience)}; `dispatcher why {self.id}` says what it "
                        "waits for"
                    )
                if is_covered:
                    pause = _FALLBACK_POLL_SECONDS
                else:
                    wakeups.ask_to_cover_results(self._store.id)
                    pause = min(0.002 + waited / 10, _LONGEST_POLL_SECONDS)
                woken.wait(min(pause, longest - waited))


def _outcome(run: RunRecord, handler_name: str | None) -> Any:
    if run.reason == Reason.NO_RESULT:
        raise NoResult(f"run {run.id} succeeded, but has no result: {run.detail}")
    if run.state in ("succeeded", "delivered"):
        handler = find_handler(handler_name or "")
        return handler.read_result(run.result) if handler else run.result
    if run.state == "failed":
        raise RunFailed(run.id, run.state, run.error or "", run.attempts[-1].traceback)
    raise RunFailed(run.id, run.state, " ".join(filter(None, (run.reason, run.detail))))
