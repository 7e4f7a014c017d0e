"""The real worker with no threads: it works only when it is stepped, and in the caller's thread."""

from asyncio import AbstractEventLoop
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar, copy_context
from functools import partial
from inspect import isasyncgenfunction
from typing import Any

from consumers.event_loop import running_loop, shared_loop
from consumers.lent_loop import run_on_lent
from consumers.lifespans import lifespans
from consumers.pools.interface import Ending, Work
from consumers.worker import Worker
from consumers.worker.coordinator import Coordinator
from dispatcher.broker.interface import Broker
from dispatcher.common.clock import Clock
from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import to_micros
from dispatcher.handlers.context import ProgressValue, StopReason
from dispatcher.handlers.hooks import lifespan_hooks
from dispatcher.handlers.registry import handler_names
from dispatcher.protocol.messages import JobMessage, Packed, Report
from dispatcher.protocol.topology import Namespace
from dispatcher.testing.inline_execution import loop_of_test, progress_in_test

Execute = Callable[[JobMessage, str, Packed | None], Report]
ProgressLog = defaultdict[str, deque[ProgressValue]]

# These are in the errors of handlers that needed the event loop which the test was blocking.
_SIGNS_OF_BLOCKING = ("a different loop", "a different event loop", "SynchronousOnlyOperation")
_AWAIT_INSTEAD = "in an async test, await arun_due(), aadvance(), aadvance_to() or aresult()"


class InlinePool:
    """Runs handlers inside `poll`, one after another. They take no time on the clock."""

    # With many slots, a batch of runs shares the engine's transactions and asks for its permits
    # together.
    slots = 1000

    def __init__(
        self, execute: Execute, now: Callable[[], int], progress: ProgressLog, has_lifespans: bool
    ) -> None:
        self.needs_poll = True
        self._has_lifespans = has_lifespans
        # The test's loop, once it has awaited the kit. Until then, coroutines use the shared loop.
        self._loop: AbstractEventLoop | None = None
        self._blocked: str | None = None
        self._execute = execute
        self._now = now
        self._progress = progress
        self._backlog: deque[Work] = deque()
        self._life = ExitStack()
        # The context variables that `@lifespan` hooks set. It is None until they have started.
        self._variables: dict[ContextVar[Any], Any] | None = None

    def submit(self, batch: Sequence[Work]) -> None:
        self._backlog += batch
        self.wake()

    def recall(self) -> list[Work]:
        recalled = list(self._backlog)
        self._backlog.clear()
        return recalled

    def choose_loop(self) -> None:
        """Call this before `poll`. Async lifespans must be on the loop that handlers will use."""
        if not self._backlog:
            return
        is_bound = bool(self._has_lifespans and self._variables is not None) and any(
            map(isasyncgenfunction, lifespan_hooks)
        )
        loop = loop_of_test.get() or self._loop
        if loop is not None and loop is running_loop():
            if is_bound and loop is self._loop:
                raise InvalidInput(
                    f"this call blocks the event loop that @lifespan hooks are on; {_AWAIT_INSTEAD}"
                )
            loop = None
        elif loop is not None and not loop.is_running():
            loop = None
        if is_bound and loop is not self._loop:
            self.close()
        self._loop = loop

    def raise_if_blocked(self) -> None:
        blocked, self._blocked = self._blocked, None
        if blocked:
            raise InvalidInput(f"{blocked}, as this call blocks the event loop; {_AWAIT_INSTEAD}")

    def poll(self, timeout: float | None) -> list[Ending]:
        self.needs_poll = False
        return [self._run(work) for work in self.recall()]

    def _run(self, work: Work) -> Ending:
        context = copy_context()
        context.run(loop_of_test.set, self._loop)
        if self._variables is None and self._has_lifespans:
            run_async = partial(run_on_lent, self._loop) if self._loop else shared_loop.run
            started = self._life.enter_context(lifespans.running(run_async))
            self._variables = {name: started[name] for name in started if name not in context}
        for name, value in (self._variables or {}).items():
            if name not in context:
                context.run(name.set, value)
        context.run(progress_in_test.set, partial(self._note_progress, work.message.run_id))
        report = context.run(self._execute, work.message, work.delivery, work.state)
        report.started_at = report.finished_at = self._now()
        if running_loop() and any(sign in (report.error or "") for sign in _SIGNS_OF_BLOCKING):
            self._blocked = f"{work.message.handler} failed with {report.error!r}"
        return Ending.of(report)

    def _note_progress(self, run_id: str, value: ProgressValue) -> None:
        self._progress[run_id].append(value)

    def wake(self) -> None:
        self.needs_poll = True

    # Nothing runs outside `poll`, so there is nothing to start, stop or abandon.

    def start(self) -> None: ...

    def stop(self, work: Work, reason: StopReason) -> None: ...

    def note_stopping(self) -> None: ...

    def abandon(self) -> list[Ending]:
        return []

    def close(self) -> None:
        self._life.close()
        self._variables = None


class InlineWorker(Worker):
    """Its timeouts never fire, so a slow handler or a debugger cannot change what a test sees."""

    _coordinator: Coordinator

    def __init__(
        self,
        broker: Broker,
        namespace: Namespace,
        clock: Clock,
        execute: Execute,
        declared: Callable[[], frozenset[str]],
        progress: ProgressLog,
        queues: Iterable[str] = (),
        *,
        has_lifespans: bool = True,
    ) -> None:
        super().__init__(broker, namespace, queues=queues, concurrency=1, pool="thread")
        self._clock = clock
        self._declared = declared
        self._heartbeats.in_full = frozenset()
        self._pool = InlinePool(execute, self._now, progress, has_lifespans)
        self._coordinator = self._make_coordinator(self._pool)
        self._last_beat: object = None

    def _new_id(self) -> str:
        return "inline"

    def _now(self) -> int:
        return to_micros(self._clock.now())

    def step(self) -> bool:
        """Do all that has arrived, and say whether there was anything to do."""
        if not self.is_live:
            return False
        # A scheduler that is running answers a hello before our next step, so never wait longer.
        self._heartbeats.welcomed.set()
        self._subscriptions.step(self._coordinator)
        self._heartbeats.in_full = declared = self._declared()
        beat = (self._now(), self.queues, handler_names(), declared)
        if has_news := beat != self._last_beat:
            self._last_beat = beat
            self._heartbeats.step()
        return self._work() or has_news

    def _work(self) -> bool:
        had_work = self._pool.needs_poll
        while self._pool.needs_poll:
            self._pool.choose_loop()
            self._coordinator.step(self._pool.poll(0))
            self._sender.step(self._coordinator.on_reports_settled)
        self._pool.raise_if_blocked()
        return had_work

    def end_lifespans(self) -> None:
        """They start again before the next job."""
        self._pool.close()

    def stop(self, wait: bool = True) -> None:
        self._coordinator.drain()
        self._work()
        self.end_lifespans()
        self._subscriptions.disconnect()
        self._heartbeats.say_goodbye()
        self._connection.close()
        self._stopped.set()
