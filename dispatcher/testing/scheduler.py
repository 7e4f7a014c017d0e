"""A scheduler whose time is in the test's hands."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from consumers.broker import InProcessBroker
from consumers.errors import InvalidInput
from consumers.execution import execute
from consumers.protocol.times import Duration, aware_instant, from_micros, parse_duration
from dispatcher.engine.engine import Engine
from dispatcher.scheduler import Scheduler
from dispatcher.store import timers
from dispatcher.testing.clock import ManualClock
from dispatcher.testing.inline import Execute, InlineWorker

DEFAULT_START = datetime(2030, 1, 1, tzinfo=UTC)

# Work that makes more work at the same instant, without end, would otherwise hang the test.
_MOST_ROUNDS = 2_000


class ManualScheduler(Scheduler):
    """Nothing happens until `advance` or `run_due`; handlers then run in the calling thread."""

    def __init__(
        self,
        db: str | os.PathLike[str] = "memory",
        *,
        start: datetime = DEFAULT_START,
        retention: Duration = "36500d",
        execute: Execute = execute,
    ) -> None:
        self.clock = ManualClock(start)
        self.broker = InProcessBroker(clock=self.clock.monotonic)
        super().__init__(
            db, self.broker, namespace="dispatcher", retention=retention, clock=self.clock
        )
        runtime = self.runtime
        self._worker = InlineWorker(self.broker, runtime.namespace, self.clock, execute)
        self._engine = Engine(
            self.store,
            self.broker,
            runtime.namespace,
            retention=runtime.retention,
            vetoes=runtime.vetoes,
            on_queue=self._worker.add_queue,
        )
        self._engine.join()

    @property
    def now(self) -> datetime:
        return self.clock.now()

    def run_due(self) -> None:
        """Do all that is due now, and all that follows from it without time passing."""
        for _ in range(_MOST_ROUNDS):
            if not (self._engine.run_once() | self._worker.step()):
                self.runtime.drain_listeners(None)
                return
        raise AssertionError("runs keep making more runs, with no time between them")

    def advance(self, duration: Duration) -> None:
        """Let time pass, stopping at each instant at which something is due."""
        self.advance_to(self.now + parse_duration(duration))

    def advance_to(self, instant: datetime) -> None:
        if (end := aware_instant(instant, "instant")) < self.now:
            raise InvalidInput(f"{end.isoformat()} is before now; use clock.set() to go back")
        self.run_due()
        while self.now < end:
            with self.store.read() as tx:
                ahead = [from_micros(at) for at in timers.earliest(tx) if at and at > tx.now]
            self.clock.advance(min([end, *ahead]) - self.now)
            self.run_due()

    def outage(self, duration: Duration) -> None:
        """Let time pass with no scheduler running. It is back for the next `advance`."""
        self.clock.advance(duration)

    @contextmanager
    def workers_away(self) -> Iterator[None]:
        """Within the block, runs are published but no worker takes them."""
        self._worker.is_away = True
        self._worker.step()
        try:
            yield
        finally:
            self._worker.is_away = False
