"""What scripts/demo runs. It shows jobs.py and app.py, and runs them on a throwaway store."""

import argparse
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pika

from dispatcher import DispatcherError, Scheduler

HERE = Path(__file__).resolve().parent
PROGRAMS = {"python": [sys.executable], "dispatcher": [sys.executable, "-m", "dispatcher"]}
QUIET = ["--log-level", "error"]
PATIENCE_SECONDS = 60

Process = subprocess.Popen[bytes]


def show(file: str) -> None:
    print(f"\n$ cat {file}\n{Path(file).read_text()}", end="", flush=True)


def command(program: str, *arguments: str) -> None:
    print(f"\n$ {program} {shlex.join(arguments)}", flush=True)
    if status := subprocess.call([*PROGRAMS[program], *arguments]):
        sys.exit(status)


@contextmanager
def service(*arguments: str) -> Iterator[Process]:
    print(f"\n$ dispatcher {shlex.join(arguments)} &", flush=True)
    # In a session of its own, a service misses Ctrl-C, so we can stop each one once and in order.
    with subprocess.Popen([*PROGRAMS["dispatcher"], *arguments], start_new_session=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(what: str, is_there: Callable[[], object], services: list[Process]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_there():
        if time.monotonic() > deadline or any(each.poll() is not None for each in services):
            sys.exit(f"The demo gave up waiting for {what}.")
        time.sleep(0.1)


def has_every_job_run(scheduler: Scheduler) -> bool:
    ended = {run.job for run in scheduler.runs(state=["succeeded", "failed"])}
    return ended == {job.key for job in scheduler.jobs()}


def remove_queues(broker: pika.URLParameters, store_id: str) -> None:
    """Delete what the demo declared. docs/protocol.md lists these names."""
    namespace = os.environ["DISPATCHER_NAMESPACE"]
    with suppress(pika.exceptions.AMQPError, OSError), pika.Connection(broker) as connection:
        channel = connection.channel()
        for queue in ("jobs.default", f"reports.{store_id}", f"results.{store_id}", "dead"):
            channel.queue_delete(f"{namespace}.{queue}")
        for exchange in ("heartbeats", "commands", "schedulers"):
            channel.exchange_delete(f"{namespace}.{exchange}")


def start_services(stack: ExitStack, scheduler: Scheduler, stay: bool) -> list[Process]:
    if (url := os.environ.get("DISPATCHER_BROKER", "").strip()) in ("", "embedded"):
        web = ["--port", "0"] if stay else ["--no-web"]
        return [stack.enter_context(service("dev", "jobs", *web, *QUIET))]
    try:
        broker = pika.URLParameters(re.split(r",\s*(?=amqp)", url)[0])
        pika.Connection(broker).close()
    except Exception as error:
        # The error's text is not shown, because it may quote a password.
        sys.exit(
            f"error: can't use the broker in DISPATCHER_BROKER ({type(error).__name__}); "
            "give a plain URL of one that is running, or unset it"
        )
    stack.callback(remove_queues, broker, scheduler.store.id)
    worker = ["worker", "jobs", "--concurrency", "1", *QUIET]
    lines = [["run", *QUIET], worker, worker, *([["web", "--port", "0"]] if stay else [])]
    return [stack.enter_context(service(*line)) for line in lines]


def tour(stack: ExitStack, stay: bool) -> None:
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="dispatcher-demo-"))
    for name in ("jobs.py", "app.py"):
        shutil.copy(HERE / name, folder)
    os.chdir(folder)
    # The demo must not touch the store or the queues that this shell may be set up for.
    os.environ["DISPATCHER_DB"] = "dispatcher.db"
    os.environ["DISPATCHER_NAMESPACE"] = f"dispatcher-demo-{secrets.token_hex(3)}"
    scheduler = stack.enter_context(Scheduler())
    show("jobs.py")
    services = start_services(stack, scheduler, stay)
    wait_for("a worker to declare its jobs", scheduler.triggers, services)
    wait_for("a worker to be ready", scheduler.workers, services)
    show("app.py")
    command("python", "app.py")
    wait_for("the runs", lambda: has_every_job_run(scheduler), services)
    command("dispatcher", "runs")
    command("dispatcher", "why", "jobs.average")
    if stay:
        print(f"\nTry other commands with --db {folder}/dispatcher.db")
        print("The dashboard's link is above. Ctrl-C ends the demo.", flush=True)
        sys.exit(services[0].wait())


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description="Show Dispatcher at work.")
    parser.add_argument("--rabbitmq", action="store_true", help="start a private RabbitMQ node")
    parser.add_argument("--stay", action="store_true", help="keep it up, with the dashboard")
    options = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if options.rabbitmq:
            sys.path.append(str(HERE.parents[1]))
            from tests.support.rabbit import PrivateRabbit

            print("Starting a private RabbitMQ node on loopback...", flush=True)
            try:
                os.environ["DISPATCHER_BROKER"] = stack.enter_context(PrivateRabbit()).url
            except RuntimeError as error:
                sys.exit(f"error: {error}")
        try:
            tour(stack, options.stay)
        except DispatcherError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
