"""The `worker` command, for `dispatcher worker` and `python -m consumers`."""

import gc
import os
import sys
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from dispatcher.common.errors import DispatcherError, InvalidInput
from dispatcher.process import options
from dispatcher.process.logs import configure_logging, terminal_safe
from dispatcher.process.module_loader import set_up_django
from dispatcher.process.reloading import reloading
from dispatcher.process.signals import serve_until_signalled

if TYPE_CHECKING:
    from consumers.worker import Worker

# Exit handlers, such as those that send the last errors and spans, have this long.
LAST_SECONDS = 5.0


def worker(
    modules: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODULE", help="Modules with handlers, in the current folder."),
    ] = None,
    queue: Annotated[
        list[str] | None,
        typer.Option(
            "--queue",
            "-q",
            metavar="NAME",
            help="A queue to serve; repeatable.",
            show_default="default, and those that handlers declare",
        ),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(
            "--concurrency",
            "-c",
            help="Jobs at once.",
            show_default="a process a core, 8 threads or 100 coroutines",
        ),
    ] = None,
    pool: Annotated[
        Literal["process", "thread", "async"],
        typer.Option(help="Where handlers run. Only a process can be killed on a timeout."),
    ] = "process",
    broker: options.Broker = None,
    namespace: options.Namespace = None,
    grace: Annotated[
        str, typer.Option(help="Time for a cancelled or timed-out job to end by itself.")
    ] = "5s",
    stop_timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="This long after SIGTERM, hand running jobs back."),
    ] = None,
    max_runs: Annotated[
        int | None, typer.Option(metavar="N", help="Replace a process after this many jobs.")
    ] = None,
    max_memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Replace a process that holds more, such as 500MB."),
    ] = None,
    reload: options.Reload = False,
    allow_program: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PROGRAM", help="A program that dispatcher.run_program may run; repeatable."
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST:PORT",
            help="A host, with an optional port, for dispatcher.call_url; repeatable.",
        ),
    ] = None,
    monitor_port: options.MonitorPort = None,
    monitor_host: options.MonitorHost = "127.0.0.1",
    log_level: options.LogLevel = "info",
    log_json: options.LogJson = False,
) -> None:
    """Run the handlers in MODULE... for jobs that arrive from RabbitMQ.

    SIGTERM or Ctrl-C finishes the running jobs; a second one stops at once.

    Example: dispatcher worker jobs --queue default --queue mail --concurrency 4
    """
    # Imported here, so that the command line's other commands don't pay for them.
    from consumers.worker import Worker
    from dispatcher.broker import open_broker
    from dispatcher.broker.addresses import EMBEDDED
    from dispatcher.protocol.topology import Namespace

    try:
        configure_logging(log_level, log_json)
        if (broker := options.require_broker(broker)) == EMBEDDED:
            raise InvalidInput(
                "the embedded broker lives inside a scheduler, so a separate worker cannot reach "
                "it; use `dispatcher dev`, or give --broker amqp://..."
            )
        service = Worker(
            open_broker(broker),
            Namespace.configured(namespace),
            queues=[name.strip() for each in queue or () for name in each.split(",")] or None,
            concurrency=concurrency,
            pool=pool,
            modules=modules or (),
            grace=grace,
            stop_timeout="1s" if reload and stop_timeout is None else stop_timeout,
            max_runs=max_runs,
            max_memory=max_memory,
            owns_process=True,
            allow_programs=allow_program or (),
            allow_hosts=allow_host or (),
        )
        with reloading(reload):
            if not (allow_program or allow_host):
                options.require_handlers(modules or [])
            set_up_django()
            if pool == "async":
                # Thousands of waiting coroutines make each collection slow, and find no garbage.
                gc.freeze()
                gc.set_threshold(50_000)
            _serve(service, monitor_port, monitor_host)
            if isinstance(service.failure, DispatcherError):
                raise service.failure
    except DispatcherError as error:
        exit_with(error)
    if stop_timeout is not None and not service.failure:
        _exit_soon()
    if service.failure:
        exit_with(service.failure)


def _serve(service: "Worker", port: int | None, host: str) -> None:
    from dispatcher.process.health_server import metrics_registry, serve_monitor

    with ExitStack() as stack:
        if port is not None:
            monitor = serve_monitor(
                port,
                host,
                is_live=lambda: service.is_live,
                is_ready=lambda: service.is_ready,
                registry=metrics_registry(service.stats),
            )
            stack.enter_context(monitor)
        service.start()
        serve_until_signalled(service.wait, service.stop, lambda: service.stop(wait=False))


def _exit_soon() -> None:
    """Python waits for the threads that a job left behind, but the stop timeout must hold."""
    timer = threading.Timer(LAST_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


def exit_with(error: BaseException) -> NoReturn:
    text = str(error) if isinstance(error, DispatcherError) else f"the worker failed: {error!r}"
    print(f"error: {terminal_safe(text)}", file=sys.stderr)
    sys.exit(1)
