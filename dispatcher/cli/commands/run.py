"""The `run` and `dev` commands, which run a scheduler until a signal stops it."""

import gc
import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.broker import open_broker
from dispatcher.broker.addresses import EMBEDDED
from dispatcher.broker.backoff import Backoff
from dispatcher.cli.definition_changes import print_applied
from dispatcher.cli.options import DEFAULT_DB, Db, Prune, open_scheduler
from dispatcher.cli.output import say
from dispatcher.cli.queues_in_use import queues_of_jobs
from dispatcher.cli.sources import Sources, read_file, split_sources
from dispatcher.common.errors import (
    EngineFailed,
    InvalidInput,
    StoreUnavailable,
    WebMissing,
    short_repr,
)
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.handlers import framework
from dispatcher.handlers.announcing import announcement_here
from dispatcher.handlers.registry import handler_names
from dispatcher.operations.apply.declare import adopt
from dispatcher.operations.apply.outcome import Applied
from dispatcher.operations.apply.standing import Elsewhere
from dispatcher.operations.unused_jobs import unused_jobs
from dispatcher.process.logs import configure_logging
from dispatcher.process.module_loader import load_modules
from dispatcher.process.options import (
    Broker,
    LogJson,
    LogLevel,
    MonitorHost,
    MonitorPort,
    Namespace,
    Reload,
    require_broker,
    require_handlers,
)
from dispatcher.process.reloading import reloading
from dispatcher.process.signals import serve_until_signalled
from dispatcher.scheduler import Scheduler

if TYPE_CHECKING:
    from consumers.worker import Worker

log = logging.getLogger("dispatcher")

Listeners = Annotated[
    list[str] | None,
    typer.Option(
        "--listeners", metavar="MODULE", help="A module with register(scheduler); repeatable."
    ),
]


def run(
    db: Db = None,
    broker: Broker = None,
    namespace: Namespace = None,
    retention: Annotated[
        str | None,
        typer.Option(
            envvar="DISPATCHER_RETENTION",
            metavar="DURATION",
            help="How long finished runs are kept. Default: 30d.",
        ),
    ] = None,
    failed_retention: Annotated[
        str | None,
        typer.Option(
            envvar="DISPATCHER_FAILED_RETENTION",
            metavar="DURATION",
            help="How long failed runs are kept. Default: as long as the others.",
        ),
    ] = None,
    listeners: Listeners = None,
    monitor_port: MonitorPort = None,
    monitor_host: MonitorHost = "127.0.0.1",
    log_level: LogLevel = "info",
    log_json: LogJson = False,
) -> None:
    """Run a scheduler. Any number may share a store.

    It fires triggers, publishes runs and collects results, until SIGTERM or Ctrl-C.

    Example: dispatcher run --broker amqp://guest:guest@localhost
    """
    configure_logging(log_level, log_json)
    broker = require_broker(broker)
    # The URL and the modules are checked first, so that a mistake leaves no empty store behind.
    open_broker(broker)
    hooks = _listener_modules(listeners or ())
    if not ((db or "").strip() or framework.current or Path(DEFAULT_DB).exists()):
        # A deployment that has lost its variable would look healthy, and fire nothing.
        raise InvalidInput(
            f"no store is set, and this folder has no {DEFAULT_DB}; give --db or DISPATCHER_DB, "
            f"or start a new store here with --db {DEFAULT_DB}"
        )
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            open_scheduler(
                db,
                broker,
                create=True,
                namespace=namespace,
                retention=retention,
                failed_retention=failed_retention,
            )
        )
        if monitor_port is not None:
            _monitor(stack, scheduler, monitor_port, monitor_host)
        if not _wait_for_store(scheduler):
            return
        _register(scheduler, hooks)
        if broker == EMBEDDED and not handler_names():
            log.warning("the embedded worker has no handlers; `dispatcher dev` loads yours")
        _serve(scheduler)


def dev(
    sources: Sources = None,
    prune: Prune = False,
    db: Db = None,
    broker: Broker = None,
    namespace: Namespace = None,
    concurrency: Annotated[
        int | None,
        typer.Option("--concurrency", "-c", metavar="N", min=1, help="Jobs at once. Default: 8."),
    ] = None,
    listeners: Listeners = None,
    port: Annotated[
        int | None,
        typer.Option(
            "--port", metavar="PORT", help="The dashboard's; 0 takes a free one. Default: 8080."
        ),
    ] = None,
    no_web: Annotated[bool, typer.Option("--no-web", help="Leave the dashboard out.")] = False,
    reload: Reload = False,
    log_level: LogLevel = "info",
    log_json: LogJson = False,
) -> None:
    """Run everything in one process, and apply a file if given one.

    That is a scheduler, a worker and the dashboard. It needs no RabbitMQ, but uses one if a
    broker is set.

    Example: dispatcher dev jobs
    """
    configure_logging(log_level, log_json)
    broker = (broker or "").strip() or EMBEDDED
    file, modules = split_sources(sources, prune)
    with reloading(reload, [file] if file else []):
        wanted = read_file(file, prune) if file else None
        require_handlers(modules)
        open_broker(broker)
        hooks = _listener_modules(listeners or ())
        with ExitStack() as stack:
            scheduler = stack.enter_context(
                open_scheduler(
                    db, broker, create=True, namespace=namespace, concurrency=concurrency
                )
            )
            _register(scheduler, hooks)
            link = None if no_web else _dashboard(stack, scheduler, port)
            _define(scheduler, wanted, prune)
            if link:
                say(link)
            _serve(scheduler, None if broker == EMBEDDED else _worker_for(scheduler, concurrency))


def _define(scheduler: Scheduler, wanted: Definitions | None, prune: bool) -> None:
    # The declarations go first, since the file may name their jobs.
    with scheduler.store.write() as tx:
        # On a shared broker, new triggers wait until the scheduler has heard from any other store.
        declared = adopt(tx, announcement_here(), Elsewhere(is_known=scheduler.runtime.is_embedded))
    applied = Applied([], 0) if wanted is None else scheduler.apply(wanted, prune=prune)
    changes = [*declared.changes, *applied.changes]
    added = [c.key for c in declared.changes if c.kind == "trigger" and c.action != "removed"]
    schedules = {key: scheduler.get_trigger(key).schedule for key in added}
    if changes or wanted is not None:
        print_applied(replace(applied, changes=changes), wanted or Definitions(), schedules)
    loaded = set(handler_names())
    orphans = [job for job in scheduler.jobs() if job.handler and job.handler not in loaded]
    with scheduler.store.read() as tx:
        unused = unused_jobs(tx, [job.key for job in orphans])
    for job in orphans:
        if job.key not in unused:
            log.warning(
                "job %r needs the handler %r, which is not loaded; add its module to the command",
                job.key,
                job.handler,
            )


def _listener_modules(names: Sequence[str]) -> dict[str, ModuleType]:
    modules = dict(zip(names, load_modules(names), strict=True))
    for name, module in modules.items():
        if not callable(getattr(module, "register", None)):
            raise InvalidInput(
                f"module {short_repr(name)} has no function register; define register(scheduler), "
                "and call scheduler.listen(...) in it"
            )
    return modules


def _register(scheduler: Scheduler, modules: dict[str, ModuleType]) -> None:
    for name, module in modules.items():
        try:
            module.register(scheduler)
        except Exception as error:
            raise InvalidInput(
                f"register(scheduler) in {short_repr(name)} failed: {type(error).__name__}: {error}"
            ) from error


def _wait_for_store(scheduler: Scheduler) -> bool:
    """Return True once the store is open, or False if a signal came first."""
    stopping, backoff = threading.Event(), Backoff(0.5, 5.0)

    def keep_trying() -> None:
        while not stopping.is_set():
            try:
                scheduler.store.open()
                return
            except StoreUnavailable as error:
                log.warning("waiting for the store: %s", error)
                stopping.wait(backoff.next())

    serve_until_signalled(keep_trying, stopping.set)
    return not stopping.is_set()


def _serve(scheduler: Scheduler, worker: "Worker | None" = None) -> None:
    """Start, and return once a signal has stopped it. Raises `EngineFailed` if a part died."""
    stopping = threading.Event()

    def serve() -> None:
        scheduler.start()
        try:
            if worker is not None:
                worker.start()
            # A full collection would otherwise walk every imported module, and make a fire late.
            gc.freeze()
            # A batch makes thousands of objects, and nearly all are freed without the collector.
            gc.set_threshold(50_000)
            log.info("scheduler started on the store %s", scheduler.store.database.address)
            while not stopping.wait(0.2) and not scheduler.wait("0s"):
                if worker is not None and worker.failure is not None:
                    raise EngineFailed(f"the worker stopped: {worker.failure}")
        finally:
            if worker is not None:
                scheduler.standby()
                worker.stop(stopping.is_set())
            scheduler.shutdown(stopping.is_set())
        scheduler.runtime.raise_if_failed()

    serve_until_signalled(serve, stopping.set)
    log.info("scheduler stopped")


def _worker_for(scheduler: Scheduler, concurrency: int | None) -> "Worker":
    from consumers.worker import Worker

    return Worker(
        scheduler.runtime.open_broker(),
        scheduler.runtime.namespace,
        queues=sorted(queues_of_jobs(scheduler)),
        concurrency=concurrency,
        pool="thread",
    )


def _monitor(stack: ExitStack, scheduler: Scheduler, port: int, host: str) -> None:
    from dispatcher.metrics import scheduler_registry
    from dispatcher.process.health_server import serve_monitor

    def is_ready() -> bool:
        engine = scheduler.runtime.engine
        return engine is not None and not engine.problems

    # The process ends when a service dies, so one that answers is alive.
    monitor = serve_monitor(
        port, host, is_live=lambda: True, is_ready=is_ready, registry=scheduler_registry(scheduler)
    )
    stack.enter_context(monitor)


def _dashboard(stack: ExitStack, scheduler: Scheduler, port: int | None) -> str:
    """Serve the dashboard, and return a line with its link, or with why it is not served."""
    try:
        from dispatcher.web.server import DEFAULT_PORT, serve_in_background
    except WebMissing as error:
        return f"Note: {error}"
    server = serve_in_background(scheduler, port=DEFAULT_PORT if port is None else port)
    stack.callback(server.close)
    return f"Dashboard: {server.printable_url}"
