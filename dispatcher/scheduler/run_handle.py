"""`Run`, which lets a caller look at a run or wait for its result."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from dispatcher.common.errors import RunFailed
from dispatcher.common.times import Duration, format_duration, parse_duration
from dispatcher.operations import cancel_move_retry, lookups
from dispatcher.operations.records import RunRecord
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import State
from dispatcher.store.store import Store

_LONGEST_POLL_SECONDS = 0.2
# This bounds the delay when a notification is lost.
_FALLBACK_POLL_SECONDS = 2.0


class Run:
    """A handle on one run, as `enqueue` returns it. `id` is the run's id."""

    __slots__ = ("_before_poll", "_store", "id")

    def __init__(self, run_id: str, store: Store, before_poll: Callable[[], object]) -> None:
        self.id = run_id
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

    def result(self, timeout: Duration | None = None) -> Any:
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
                if found[0].finished_at is not None:
                    return _outcome(self.record())
                waited = time.monotonic() - began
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


def _outcome(run: RunRecord) -> Any:
    if run.state in (State.SUCCEEDED, State.DELIVERED):
        return run.result
    if run.state == State.FAILED:
        raise RunFailed(run.id, run.state, run.error or "", run.attempts[-1].traceback)
    raise RunFailed(run.id, run.state, " ".join(filter(None, (run.reason, run.detail))))
