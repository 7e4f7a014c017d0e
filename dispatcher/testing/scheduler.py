"""A scheduler for tests, whose clock moves only when the test moves it."""

import asyncio
import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from dispatcher.broker.interface import Message
from dispatcher.common.errors import InvalidInput, NoResult, RunFailed, StoreUnavailable
from dispatcher.common.instants import When, parse_argument
from dispatcher.common.times import (
    Duration,
    Timeout,
    from_micros,
    parse_duration,
    parse_timeout,
    to_micros,
)
from dispatcher.handlers import framework
from dispatcher.handlers.context import current_run
from dispatcher.lifecycle.unhandled_runs import UNHANDLED_FOR_AT_MOST
from dispatcher.operations.records import Progress
from dispatcher.operations.run_targets import checked_run_id
from dispatcher.protocol.messages import JobMessage, Packed, PackedBatch, PackedRequest, Report
from dispatcher.protocol.topology import Namespace
from dispatcher.scheduler.awaiting import to_the_end, turn_at
from dispatcher.scheduler.client import RunOrId
from dispatcher.scheduler.run_handle import Run
from dispatcher.store import timers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.store import Store
from dispatcher.testing.assertions import AssertingScheduler
from dispatcher.testing.capture import capturing
from dispatcher.testing.clock import ManualClock
from dispatcher.testing.declared import DeclaredHandlers, Source
from dispatcher.testing.engine import ManualEngine
from dispatcher.testing.inline_execution import execute, loop_of_test
from dispatcher.testing.inline_worker import Execute, InlineWorker, ProgressLog
from dispatcher.testing.real_times import DEFAULT_START, RealTimes
from dispatcher.testing.recording_broker import Published, RecordingBroker

if TYPE_CHECKING:
    from dispatcher.store.database.temporary_schema import TemporaryDatabase

T = TypeVar("T")

_NAMESPACE = Namespace("dispatcher")
# Work that makes more work at the same instant, without end, would otherwise hang the test.
_MOST_ROUNDS = 2_000
_MOST_PROGRESS = 10_000


class ManualScheduler(AssertingScheduler):
    """Nothing happens until `advance` or `run_due`; handlers then run in the calling thread.

    It is started from the first. A publish job's message is accepted wherever it is sent, unless
    `strict_routing` asks for its queue or exchange to exist on `broker`.

    Within a `with` block, handlers' `enqueue` comes here. With `capture`, so do the calls of every
    other `Scheduler`. That is the default unless `db` is given, which they may share on purpose.
    With `capture`, a PostgreSQL store gets a schema of its own for the length of the block.
    """

    is_test_kit = True

    def __init__(
        self,
        db: str | os.PathLike[str] | None = None,
        *,
        start: When = DEFAULT_START,
        retention: Duration = "36500d",
        failed_retention: Duration | None = None,
        execute: Execute = execute,
        strict_routing: bool = False,
        capture: bool | None = None,
        lifespans: bool = True,
    ) -> None:
        self._captures_others = db in (None, "memory") if capture is None else capture
        self._captures: list[AbstractContextManager[None]] = []
        self._temporary = _temporary_database(db) if self._captures_others else None
        self.clock = ManualClock(start)
        self.broker = RecordingBroker(self.clock, _NAMESPACE, strict_routing)
        super().__init__(
            Store(self._temporary) if self._temporary else _store_for(db),
            self.broker,
            namespace=_NAMESPACE.name,
            retention=retention,
            # With None, DISPATCHER_FAILED_RETENTION could delete failures before a test sees them.
            failed_retention=retention if failed_retention is None else failed_retention,
            clock=self.clock,
        )
        self._declared = DeclaredHandlers()
        self._progress: ProgressLog = defaultdict(lambda: deque(maxlen=_MOST_PROGRESS))
        self._run_job = execute
        self._real_times = RealTimes(self.clock)
        self.runtime.place_time = self._real_times.place
        self._new_worker = partial(
            InlineWorker,
            self.broker,
            _NAMESPACE,
            self.clock,
            self._execute,
            self._declared.names,
            self._progress,
            has_lifespans=lifespans,
        )
        self._worker = self._new_worker()
        self._is_working = False
        self.runtime.before_poll = self.run_due
        self._assemble()

    def __enter__(self) -> Self:
        self._captures.append(capturing(self, self._captures_others))
        self._captures[-1].__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            # A test may end with a failed query, which leaves a store in its transaction unusable.
            with suppress(StoreUnavailable):
                self.shutdown()
        finally:
            self._captures.pop().__exit__(None, None, None)
            if self._temporary and not self._captures:
                self._temporary.drop()
                self._temporary = None

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        # The lifespans end on this loop, so it must be free meanwhile.
        await self._awaited(self.__exit__)

    def _execute(self, message: JobMessage, delivery: str, state: Packed | None) -> Report:
        report = self._run_job(message, delivery, state)
        for follow_up in report.follow_ups or ():
            for each in (
                [*follow_up.members, follow_up.then]
                if isinstance(follow_up, PackedBatch)
                else [follow_up]
            ):
                if isinstance(each, PackedRequest) and each.at:
                    each.at = self._real_times.place(each.at)
        return report

    def _on_own_clock(self, instant: datetime) -> datetime:
        return from_micros(self._real_times.recall(to_micros(instant)))

    def _assemble(self) -> None:
        self._engine = self.runtime.engine = ManualEngine(
            self.store,
            self.broker,
            _NAMESPACE,
            retention=self.runtime.retention,
            failed_retention=self.runtime.failed_retention,
            vetoes=self.runtime.vetoes,
            on_queue=lambda queue: self._worker.add_queue(queue),
        )
        self._engine.join()

    def start(self) -> None:
        """Undo `standby` or `shutdown`. It starts no thread."""
        if self.runtime.engine is None:
            self._assemble()
        super().start()

    def shutdown(self, wait: bool = True) -> None:
        """Stop firing, and end any `@lifespan` hooks."""
        self._worker.end_lifespans()
        super().shutdown(wait)

    @property
    def now(self) -> datetime:
        """The time on the manual clock."""
        return self.clock.now()

    @property
    def published(self) -> list[Published]:
        """What publish jobs have sent, oldest first."""
        return self.broker.published

    def progress_of(self, run: RunOrId) -> list[Progress]:
        """What a run gave to `context.progress`, oldest first. The last 10,000 calls are kept."""
        return [Progress(*value) for value in self._progress.get(checked_run_id(run), ())]

    def declare(self, *sources: Source) -> None:
        """Start the triggers of these handlers, or of these modules' handlers, as a worker would.

        A handler that is defined inside the test needs no such call.
        """
        for source in sources:
            self._declared.add(source)
        self.run_due()

    def reply(
        self, message: Published, result: Any = None, *, error: str | None = None, **fields: Any
    ) -> None:
        """Answer a message as its consumer would: with a result, an error or other fields."""
        if "reply_to" not in message.properties:
            raise InvalidInput("the message asks for no reply; add replies = true to its publish")
        status = "succeeded" if error is None else "failed"
        body = json.dumps({"status": status, "result": result, "error": error, **fields}).encode()
        properties = {"correlation_id": message.properties["correlation_id"]}
        link = self.broker.connect("consumer")
        link.publish([Message("", message.properties["reply_to"], body, properties)])()
        link.close()
        self.run_due()

    def run_due(self) -> None:
        """Do all that is due now, and all that follows from it without time passing."""
        if self._is_working:
            raise InvalidInput(
                "a handler cannot wait for a run or move the clock here, as handlers run one at "
                "a time; use context.enqueue, or on_success"
            )
        self._is_working = True
        try:
            for _ in range(_MOST_ROUNDS):
                is_up = self.runtime.engine is not None
                if not ((is_up and self._engine.run_once()) | self._worker.step()):
                    self.runtime.drain_listeners(None)
                    return
        finally:
            self._is_working = False
        raise AssertionError("runs keep making more runs, with no time between them")

    def advance(self, duration: Duration) -> None:
        """Let time pass, stopping at each instant at which something is due."""
        self.advance_to(self.now + parse_duration(duration))

    def advance_to(self, instant: When, *, until: Callable[[], object] = bool) -> None:
        """Let time pass up to `instant`, or to the first stop at which `until()` is true."""
        if (end := self._on_own_clock(parse_argument(instant, "instant"))) < self.now:
            raise InvalidInput(f"{end.isoformat()} is before now; use clock.set() to go back")
        self.run_due()
        while self.now < end and not until():
            with self.store.read() as tx:
                stop = timers.next_change(tx, UNHANDLED_FOR_AT_MOST)
            self.clock.advance((end if stop is None else min(end, from_micros(stop))) - self.now)
            self.run_due()

    async def arun_due(self) -> None:
        """Like `run_due`. Async handlers and lifespans run on the caller's event loop."""
        await self._awaited(self.run_due)

    async def aadvance(self, duration: Duration) -> None:
        """Like `advance`. Async handlers and lifespans run on the caller's event loop."""
        await self._awaited(partial(self.advance, duration))

    async def aadvance_to(self, instant: When, *, until: Callable[[], object] = bool) -> None:
        """Like `advance_to`. Async handlers and lifespans run on the caller's event loop."""
        await self._awaited(partial(self.advance_to, instant, until=until))

    async def _awaited(self, function: Callable[[], T]) -> T:
        """Make a blocking call on a thread, which hands coroutines back to this loop."""
        if current_run.get():
            # This says that a handler cannot wait here. It would otherwise wait for its own turn.
            return function()
        token = loop_of_test.set(asyncio.get_running_loop())
        try:
            async with turn_at(self):
                if framework.current:
                    return cast(T, await framework.current.call_in_test(function))
                # A thread that outlived a cancel could be left waiting for a loop that has closed.
                return await to_the_end(function)
        finally:
            loop_of_test.reset(token)

    def outage(self, duration: Duration) -> None:
        """Let time pass with no scheduler running. It is back for the next `advance`."""
        length = parse_duration(duration)
        self._engine.leave()
        self.clock.advance(length)

    @contextmanager
    def workers_away(self) -> Iterator[None]:
        """Within the block, runs are published but no worker takes them."""
        self._worker.stop()
        try:
            yield
        finally:
            if not self._worker.is_live:
                self._worker = self._new_worker(self._worker.queues)

    def _handles(self, ids: Iterable[str]) -> list[Run]:
        return [_ManualRun(run_id, self) for run_id in ids]


def _temporary_database(db: object) -> "TemporaryDatabase | None":
    """Return None unless `db` is a PostgreSQL URL that leaves the schema to us."""
    if not (isinstance(db, str) and re.match(r"\s*postgres(ql)?(\+\w+)?://", db, re.IGNORECASE)):
        return None
    # This checks the URL and the driver, and connects to nothing.
    Store(db).close()
    from dispatcher.store.database.postgres_url import read_url
    from dispatcher.store.database.temporary_schema import TemporaryDatabase

    url = read_url(db.strip(), None)
    return None if url.schema else TemporaryDatabase(url)


def _store_for(db: str | os.PathLike[str] | None) -> str | os.PathLike[str] | Store:
    if db is None and framework.current and (store := framework.current.store_for_test()):
        return cast(Store, store)
    return _ThrowawayStore("memory") if db is None or db == "memory" else db


class _ThrowawayStore(Store):
    """No connection of the code under test reaches this store, so each call commits at once."""

    def write(self, connection: object = None) -> AbstractContextManager[Transaction]:  # type: ignore[override]
        return super().write()


class _ManualRun(Run):
    __slots__ = ("_scheduler",)

    def __init__(self, run_id: str, scheduler: ManualScheduler) -> None:
        super().__init__(run_id, scheduler.store, scheduler.runtime.before_poll)
        self._scheduler = scheduler

    def result(self, timeout: Timeout | None = None) -> Any:
        """Do what is due and, given a `timeout`, advance the clock by up to that. Never sleep."""
        scheduler = self._scheduler
        end = scheduler.now + parse_timeout(timeout or 0)
        scheduler.advance_to(end, until=self._has_ended)
        if not self._has_ended():
            raise TimeoutError(
                f"run {self.id} has not ended; advance the clock, or give result() a timeout "
                f"to advance it by.\n{scheduler.why(self.id)}"
            )
        return super().result()

    async def aresult(self, timeout: Timeout | None = None) -> Any:
        """Like `result`. Async handlers and lifespans run on the caller's event loop."""
        return await self._scheduler._awaited(partial(self.result, timeout))

    def _has_ended(self) -> bool:
        """A run that was merged into another has ended when that one has."""
        try:
            super().result("0s")
        except TimeoutError:
            return False
        except (RunFailed, NoResult):
            pass
        return True
