"""Checks a worker's options, puts its parts together, and starts and stops its threads."""

import logging
import math
import os
import re
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Literal

from consumers.builtin import load_builtin_handlers
from consumers.event_loop import RunAsync, shared_loop
from consumers.execution import now_micros
from consumers.pools.coroutines import AsyncPool
from consumers.pools.interface import Pool
from consumers.pools.processes import ProcessPool
from consumers.pools.threads import ThreadPool
from consumers.worker.coordinator import Coordinator
from consumers.worker.heartbeats import Heartbeats
from consumers.worker.held_tasks import HeldTasks
from consumers.worker.report_connection import ReportConnection
from consumers.worker.report_sender import ReportSender
from consumers.worker.reporting import Reporter
from consumers.worker.stats import Gauges, Stats
from consumers.worker.subscriptions import Subscriptions
from dispatcher.broker.interface import Broker
from dispatcher.common.errors import DispatcherError, InvalidInput, short_repr
from dispatcher.common.times import Duration, parse_duration
from dispatcher.handlers.registry import find_handler, handler_names, handler_signatures
from dispatcher.process.logs import logging_settings
from dispatcher.process.module_loader import load_modules
from dispatcher.process.resources import allow_open_files, parse_size, usable_processors
from dispatcher.protocol.messages import Heartbeat
from dispatcher.protocol.topology import DEFAULT_QUEUE, Namespace, checked_name

log = logging.getLogger(__name__)

PoolKind = Literal["process", "thread", "async"]

MAX_CONCURRENCY = {"process": 500, "thread": 500, "async": 50_000}
DEFAULT_CONCURRENCY = {"thread": 8, "async": 100}
# The parent has this many sockets and pipes for each process of the pool.
FILES_PER_PROCESS = 5
DEFAULT_GRACE = "5s"
JOIN_SECONDS = 4.0


def _checked_concurrency(pool: PoolKind, concurrency: int | None) -> int:
    if pool not in MAX_CONCURRENCY:
        raise InvalidInput(f'pool is {short_repr(pool)}; use "process", "thread" or "async"')
    if pool == "process" and os.name != "posix":
        raise InvalidInput("the process pool needs Linux or macOS; use --pool thread")
    most = MAX_CONCURRENCY[pool]
    if concurrency is None:
        return DEFAULT_CONCURRENCY.get(pool) or min(usable_processors(), most)
    if type(concurrency) is not int or not 1 <= concurrency <= most:
        others = "more workers" if pool == "async" else "more workers, or --pool async"
        raise InvalidInput(
            f"concurrency is {short_repr(concurrency)}; use 1 to {most}, or {others}"
        )
    return concurrency


def _checked_limits(
    pool: PoolKind, max_runs: int | None, max_memory: str | None
) -> dict[str, int | None]:
    if max_runs is not None and (type(max_runs) is not int or not 1 <= max_runs < 2**63):
        raise InvalidInput(f"--max-runs is {short_repr(max_runs)}; give a whole number, 1 or more")
    size = None if max_memory is None else parse_size(max_memory, "--max-memory")
    if (max_runs or size) and pool != "process":
        raise InvalidInput(
            f"{'--max-runs' if max_runs else '--max-memory'} replaces a process of the pool, "
            f"and the {pool} pool has none; use --pool process"
        )
    return {"max_runs": max_runs, "max_memory": size}


class Worker:
    """Takes jobs from queues, runs their handlers and reports back. It can be started once.

    The thread and async pools run any handler registered in this process. The process pool runs
    those that `modules` register. With no `queues`, it serves the default queue and those that its
    handlers declare. If it `owns_process`, it undoes what jobs do to the folder and the like.
    docs/workers.md describes the other options.
    """

    def __init__(
        self,
        broker: Broker,
        namespace: Namespace,
        *,
        queues: Iterable[str] | None = None,
        concurrency: int | None = None,
        pool: PoolKind = "process",
        modules: Iterable[str] = (),
        grace: Duration = DEFAULT_GRACE,
        stop_timeout: Duration | None = None,
        max_runs: int | None = None,
        max_memory: str | None = None,
        owns_process: bool = False,
        allow_programs: Iterable[str] = (),
        allow_hosts: Iterable[str] = (),
        run_async: RunAsync = shared_loop.run,
    ) -> None:
        self._host = socket.gethostname()
        self.id = self._new_id()
        self.concurrency = _checked_concurrency(pool, concurrency)
        self.failure: BaseException | None = None
        self.stats = Stats(self._gauges)
        self._pool_kind = pool
        self._modules = list(modules)
        self._grace = parse_duration(grace, "grace").total_seconds()
        self._stop_timeout = math.inf
        if stop_timeout is not None:
            self._stop_timeout = parse_duration(stop_timeout, "--stop-timeout").total_seconds()
        self._limits = _checked_limits(pool, max_runs, max_memory)
        self._owns_process = owns_process
        self._run_async = run_async
        self._serves_declared_queues = queues is None
        self._programs, self._hosts = list(allow_programs), list(allow_hosts)
        self._held_tasks = HeldTasks()
        self._connection = ReportConnection(broker, namespace, f"worker {self.id} reports")
        self._heartbeats = Heartbeats(self._connection, namespace, self._describe)
        queues = [DEFAULT_QUEUE] if queues is None else queues
        names = [checked_name(queue, "queue") for queue in queues]
        self._subscriptions = Subscriptions(broker, namespace, self.id, names, self._heartbeats)
        self._sender = ReportSender(self._connection, self.id)
        self._coordinator: Coordinator | None = None
        self._lifecycle = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._is_told_to_stop = False
        self._is_hurried = False
        self._stopped = threading.Event()

    def _new_id(self) -> str:
        host = re.sub(r"[^A-Za-z0-9.-]", "", self._host)[:64]
        return f"{host}-{os.getpid()}-{secrets.token_hex(4)}"

    def _now(self) -> int:
        return now_micros()

    @property
    def queues(self) -> tuple[str, ...]:
        """The names of the job queues that it serves."""
        return self._subscriptions.queues

    @property
    def is_live(self) -> bool:
        """Whether it has started, and has neither failed nor stopped."""
        return self._coordinator is not None and not (self.failure or self._stopped.is_set())

    @property
    def is_ready(self) -> bool:
        """Whether it is connected, subscribed, able to run jobs, and not stopping."""
        is_open = self._coordinator is not None and self._coordinator.can_begin_jobs
        return is_open and self.is_live and self._subscriptions.is_ready

    def add_queue(self, name: str) -> None:
        """Serve one more queue. Any thread may call this."""
        if name not in self.queues:
            self._subscriptions.add_queue(checked_name(name, "queue"))
            # Schedulers send a queue only a few runs until they hear of its workers.
            self._heartbeats.send_soon()

    def start(self) -> None:
        """Load the modules, then connect and work in the background."""
        with self._lifecycle:
            if self._coordinator or self._stopped.is_set():
                raise InvalidInput("a worker can be started only once; make a new one")
            load_modules(self._modules)
            load_builtin_handlers(self._programs, self._hosts, self._grace)
            for name in handler_names() if self._serves_declared_queues else ():
                if handler := find_handler(name):
                    self.add_queue(handler.declaration.queue)
            has_processes = self._pool_kind == "process"
            allow_open_files(self.concurrency, FILES_PER_PROCESS if has_processes else 1)
            pool = self._make_pool()
            coordinator = self._coordinator = self._make_coordinator(pool)
            self._start_thread("coordinator", lambda: self._run(coordinator, pool))

    def stop(self, wait: bool = True) -> None:
        """Stop, and return once stopped. Running jobs finish, unless `wait` is false."""
        with self._lifecycle:
            self._is_told_to_stop = True
            self._heartbeats.send_soon()
            if self._coordinator is None:
                self._stopped.set()
            elif wait:
                hand_back_at = time.monotonic() + self._stop_timeout
                # The process pool ends a job by itself within two grace periods and an exit.
                periods = 3 if self._pool_kind == "process" else 1
                self._coordinator.drain(hand_back_at, hand_back_at + periods * self._grace + 1)
            else:
                self._is_hurried = True
                self._coordinator.abandon()
        # A handler that stops its own worker cannot wait for itself.
        if threading.current_thread() not in self._threads and not shared_loop.is_own_thread:
            self._stopped.wait()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the worker has stopped or failed, and say whether it has."""
        return self._stopped.wait(timeout)

    def _make_coordinator(self, pool: Pool) -> Coordinator:
        reporter = Reporter(self._held_tasks, self.stats, self._now, self._heartbeats.note_progress)
        return Coordinator(
            pool, self._subscriptions, self._heartbeats, self._held_tasks, reporter, self._sender
        )

    def _make_pool(self) -> Pool:
        common = (self.concurrency, self.id, self._start_thread, self._owns_process)
        if self._pool_kind == "thread":
            return ThreadPool(*common, self._run_async)
        if self._pool_kind == "async":
            return AsyncPool(*common)
        settings = {
            **self._limits,
            "worker": self.id,
            "folder": os.getcwd(),
            "path": [str(entry) for entry in sys.path],
            "modules": self._modules,
            "logging": logging_settings(),
            "programs": self._programs,
            "hosts": self._hosts,
            "grace": self._grace,
        }
        return ProcessPool(self.concurrency, self._grace, settings)

    def _start_thread(self, name: str, target: Callable[[], None]) -> threading.Thread:
        def run_or_fail() -> None:
            try:
                target()
            except BaseException as error:
                self._fail(name, error)

        thread = threading.Thread(target=run_or_fail, name=f"worker-{name}", daemon=True)
        self._threads.append(thread)
        thread.start()
        return thread

    def _fail(self, thread: str, error: BaseException) -> None:
        """Stop the whole worker, because with a dead thread it would hold its jobs for ever."""
        self.failure = self.failure or error
        self._is_hurried = True
        if not isinstance(error, DispatcherError):
            log.critical("the worker's %s thread died", thread, exc_info=error)
        if self._coordinator:
            self._coordinator.abandon()

    def _run(self, coordinator: Coordinator, pool: Pool) -> None:
        threads = []
        try:
            pool.start()
            for name, target in (
                ("reports", lambda: self._sender.run(coordinator.on_reports_settled)),
                ("subscriptions", lambda: self._subscriptions.run(coordinator)),
                ("heartbeats", self._heartbeats.run),
            ):
                threads.append(self._start_thread(name, target))
            coordinator.run()
        except BaseException as error:
            self._fail("coordinator", error)
        try:
            self._close(pool, threads)
        except BaseException as error:
            self._fail("coordinator", error)
        finally:
            self._stopped.set()

    def _close(self, pool: Pool, threads: list[threading.Thread]) -> None:
        self.stats.summarise()
        # The last heartbeat says that we are leaving, so it follows the last report.
        closers = (self._sender.close, self._subscriptions.close, self._heartbeats.close)
        for close, thread in zip(closers, threads, strict=False):
            close()
            thread.join(JOIN_SECONDS / 10 if self._is_hurried else JOIN_SECONDS)
        if backlog := self._sender.backlog:
            log.warning("stopping with %d reports unsent; their runs may repeat", backlog)
        pool.close()
        self._connection.close()

    def _describe(self) -> tuple[Heartbeat, int | None]:
        held, shortest_lease = self._held_tasks.snapshot()
        heartbeat = Heartbeat(
            worker=self.id,
            sent_at=self._now(),
            host=self._host,
            pid=os.getpid(),
            queues=sorted(self.queues),
            handlers=handler_names(),
            signatures=handler_signatures(),
            concurrency=self.concurrency,
            busy=self._coordinator.busy if self._coordinator else 0,
            held=held,
            progress=self._held_tasks.progress() or None,
            # A worker that fails also drains, but one of its jobs may be to blame for that.
            draining=self._is_told_to_stop and self.failure is None,
        )
        return heartbeat, shortest_lease

    def _gauges(self) -> Gauges:
        busy = self._coordinator.busy if self._coordinator else 0
        return {
            "ready": ("1 while connected and taking jobs.", self.is_ready),
            "slots": ("Jobs that can run at once.", self.concurrency),
            "busy_slots": ("Jobs running now.", busy),
            "loop_lag_seconds": ("How long a coroutine waits for its turn.", shared_loop.lag),
            "held": (
                "Deliveries waiting, running or unreported.",
                len(self._held_tasks.by_delivery),
            ),
        }
