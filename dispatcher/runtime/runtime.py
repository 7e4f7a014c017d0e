"""Starts and stops the engine and the embedded worker, and passes events to listeners."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING
from weakref import WeakSet

from dispatcher.broker import open_broker
from dispatcher.broker.addresses import EMBEDDED
from dispatcher.broker.interface import Broker
from dispatcher.common.errors import EngineFailed, InvalidInput, a_type
from dispatcher.common.events import Event
from dispatcher.common.forks import register_at_fork
from dispatcher.common.values import describe_error
from dispatcher.handlers import framework
from dispatcher.protocol.topology import Namespace
from dispatcher.runtime.listeners import Listener
from dispatcher.store.store import Store

if TYPE_CHECKING:
    from consumers.lent_loop import ApplicationLoop
    from consumers.worker import Worker
    from dispatcher.engine.engine import Engine
    from dispatcher.engine.sender import Veto

log = logging.getLogger("dispatcher")

_LISTENERS_GET_SECONDS = 5.0


class Runtime:
    def __init__(
        self,
        store: Store,
        broker: str | Broker | None,
        namespace: Namespace,
        retention: timedelta,
        failed_retention: timedelta | None,
        concurrency: int | None,
    ) -> None:
        if not (broker is None or isinstance(broker, str) or hasattr(broker, "connect")):
            raise InvalidInput(f'broker is {a_type(broker)}; give a URL, or "embedded"')
        self.namespace = namespace
        self.is_embedded = isinstance(broker, str) and broker.strip() == EMBEDDED
        self.has_broker = broker is not None
        self.vetoes: list[Veto] = []
        self.retention, self.failed_retention = retention, failed_retention
        self._store = store
        self._broker = broker
        self._concurrency = concurrency
        self._listeners: list[Listener] = []
        # `Run.result` calls this before each poll. The test kit does the engine's work there.
        self.before_poll: Callable[[], object] = self._check_wait
        # A call's `at` passes through this. The test kit moves a real time onto its clock there.
        self.place_time: Callable[[int], int] = int
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self.engine: Engine | None = None
        self._worker: Worker | None = None
        self._lent: ApplicationLoop | None = None
        self._failure: EngineFailed | None = None
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._stopped.set()
        for listener in self._listeners:
            listener.forget_thread()

    def open_broker(self) -> Broker:
        if self._broker is None:
            way = framework.setting("BROKER") or "broker="
            raise InvalidInput(
                f"no broker is set; give an amqp:// URL as {way}, --broker or DISPATCHER_BROKER, "
                'or "embedded" to run handlers in this process'
            )
        return open_broker(self._broker) if isinstance(self._broker, str) else self._broker

    def lend_loop(self) -> None:
        """Have an embedded worker that is yet to start run its coroutines on the running loop."""
        if self.is_embedded and self._worker is None and self._lent is None:
            from consumers.lent_loop import ApplicationLoop

            self._lent = ApplicationLoop(lambda: self.shutdown(wait=False))

    def refuse_to_block(self, call: str) -> None:
        if (lent := self._lent) and self._worker and lent.is_current:
            raise InvalidInput(
                f"{call}() would block the event loop that the embedded worker's handlers need; "
                f"await a{call}() instead"
            )

    def _check_wait(self) -> None:
        self.raise_if_failed()
        self.refuse_to_block("result")

    def start(self) -> None:
        with self._lock:
            if self.engine is None:
                self._assemble()
            assert self.engine is not None
            if not self.engine.is_firing:
                self.engine.start()
                self._emit("scheduler.started")

    def standby(self) -> None:
        with self._lock:
            if self.engine is not None and self.engine.is_firing:
                self.engine.standby()
                self._emit("scheduler.standby")

    def shutdown(self, wait: bool) -> None:
        self.refuse_to_block("shutdown")
        with self._lock:
            if (engine := self.engine) is not None:
                engine.standby()
                if self._worker is not None:
                    self._worker.stop(wait)
                engine.stop()
                self.engine = self._worker = None
                self._emit("scheduler.shutdown")
            if self._lent is not None:
                self._lent.release()
                self._lent = None
        self.drain_listeners(_LISTENERS_GET_SECONDS)
        self._stopped.set()

    def wait(self, timeout: float | None) -> bool:
        stopped = self._stopped.wait(timeout)
        self.raise_if_failed()
        return stopped

    def raise_if_failed(self) -> None:
        if self._failure is not None:
            raise self._failure

    def poke(self) -> None:
        if (engine := self.engine) is not None:
            engine.poke()

    def listen(
        self, callback: Callable[[Event], object], kinds: str | Iterable[str], match: str | None
    ) -> Listener:
        listener = Listener(self._store, callback, kinds, match, self._forget)
        self._listeners = [*self._listeners, listener]
        self._store.on_events = self._offer
        return listener

    def drain_listeners(self, timeout: float | None) -> None:
        for listener in self._listeners:
            listener.drain(timeout)

    def _forget(self, listener: Listener) -> None:
        self._listeners = [each for each in self._listeners if each is not listener]
        if not self._listeners:
            self._store.on_events = None

    def _offer(self, events: Sequence[Event]) -> None:
        for listener in self._listeners:
            listener.offer(events)

    def _emit(self, kind: str, error: str | None = None) -> None:
        now = datetime.now(UTC) if self._store.clock is None else self._store.clock.now()
        self._offer([Event(kind, now, error=error)])

    def _assemble(self) -> None:
        # The import is here so that a process which only enqueues never loads the engine.
        from dispatcher.engine.engine import Engine

        broker, worker = self.open_broker(), None
        if self.is_embedded:
            from consumers.event_loop import shared_loop
            from consumers.worker import Worker

            worker = Worker(
                broker,
                self.namespace,
                concurrency=self._concurrency,
                pool="thread",
                run_async=(self._lent or shared_loop).run,
            )
        engine = Engine(
            self._store,
            broker,
            self.namespace,
            retention=self.retention,
            failed_retention=self.failed_retention,
            vetoes=self.vetoes,
            embedded=self.is_embedded,
            on_queue=None if worker is None else worker.add_queue,
            on_failure=lambda service, error: self._fail(service.name, error),
        )
        try:
            engine.join()
            if worker is not None:
                worker.start()
                threading.Thread(
                    None, self._wait_for_worker, "dispatcher-worker", [worker], daemon=True
                ).start()
        except BaseException:
            with suppress(Exception):
                engine.stop()
            raise
        self.engine, self._worker, self._failure = engine, worker, None
        self._stopped.clear()

    def _wait_for_worker(self, worker: "Worker") -> None:
        worker.wait(None)
        if worker.failure is not None:
            self._fail("worker", worker.failure)

    def _fail(self, name: str, error: BaseException) -> None:
        """Stop everything, because a scheduler with a dead service would still look healthy."""
        if isinstance(error, EngineFailed):
            failure = error
        else:
            log.critical("the service %r died", name, exc_info=error)
            failure = EngineFailed(
                f"the scheduler stopped, as {name!r} died: {describe_error(error)}"
            )
        self._failure = self._failure or failure
        self._store.wakeups.wake_all_waiters()
        self._emit("scheduler.error", str(failure))
        threading.Thread(None, self._shut_down_after_failure, daemon=True).start()

    def _shut_down_after_failure(self) -> None:
        try:
            self.shutdown(wait=False)
        except Exception:
            log.exception("the scheduler did not stop cleanly")
        finally:
            self._stopped.set()


_all: WeakSet[Runtime] = WeakSet()


def _after_fork() -> None:
    # The engine's threads and connections stay with the parent.
    for runtime in _all:
        runtime._reset()


register_at_fork(after_in_child=_after_fork)
