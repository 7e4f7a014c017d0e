import contextlib
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from consumers.worker import Worker
from dispatcher.broker import open_broker
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.handlers import hooks, registry
from dispatcher.protocol.topology import Namespace
from tests.consumers import sample_jobs
from tests.consumers.scripted_scheduler import ScriptedScheduler
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def own_registrations():
    """Keep each test's handlers and hooks from the next."""
    handlers = registry._handlers.copy()
    lists = (hooks.run_hooks, hooks.async_run_hooks, hooks.lifespan_hooks)
    earlier = [each.copy() for each in lists]
    yield
    registry._handlers.clear()
    registry._handlers.update(handlers)
    for each, before in zip(lists, earlier, strict=True):
        each[:] = before


@pytest.fixture
def broker(request):
    """In-process, unless a test has the parameter "rabbit"."""
    if getattr(request, "param", None) == "rabbit":
        return open_broker(request.getfixturevalue("amqp_url"))
    return InProcessBroker()


on_both_brokers = pytest.mark.parametrize("broker", ["embedded", "rabbit"], indirect=True)
on_rabbit = pytest.mark.parametrize("broker", ["rabbit"], indirect=True)
in_both_pools = pytest.mark.parametrize("pool", ["thread", "process"])
in_every_pool = pytest.mark.parametrize("pool", ["thread", "process", "async"])


@pytest.fixture
def scheduler(broker, namespace):
    with contextlib.closing(ScriptedScheduler(broker, Namespace(namespace))) as scripted:
        yield scripted


class Folder:
    """Where the sample handlers note their starts, and look for leave to end."""

    def __init__(self, path):
        self.path = path
        self.data = {"folder": str(path)}

    def starts(self, job):
        """The process of each start."""
        file = self.path / job.run_id
        return [int(line) for line in file.read_text().split()] if file.exists() else []

    def wait_for_start(self, job):
        return wait_until(lambda: self.starts(job), what=f"{job.handler} to start")[0]

    def open(self, name="open"):
        (self.path / name).touch()


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path)
    yield folder
    folder.open()


@pytest.fixture
def start_worker(scheduler, monkeypatch):
    monkeypatch.chdir(ROOT)
    workers = []

    def start(*, pool="thread", concurrency=2, wait=True, broker=None, modules=(), **options):
        worker = Worker(
            broker or scheduler.broker,
            scheduler.namespace,
            pool=pool,
            concurrency=concurrency,
            modules=[sample_jobs.__name__, *modules],
            **options,
        )
        workers.append(worker)
        worker.start()
        if wait:
            wait_until(lambda: worker.is_ready or worker.failure)
            assert worker.failure is None
        return worker

    yield start
    for worker in workers:
        worker.stop(wait=False)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Write a module with a name of its own, which workers and their processes can import."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(source):
        name = f"jobs_{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(f"FOLDER = {str(tmp_path)!r}\n{source}")
        return name

    return write


@pytest.fixture
def run_command(namespace, tmp_path):
    """Start `python -m consumers` as a terminal would: at the head of a process group."""
    processes = []

    def run(*arguments, cwd=ROOT):
        log = tmp_path / f"worker-{len(processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "consumers", *map(str, arguments)],
                cwd=cwd,
                env={**os.environ, "DISPATCHER_NAMESPACE": namespace},
                stdout=output,
                stderr=output,
                process_group=0,
            )
        process.log = log.read_text
        processes.append(process)
        return process

    yield run
    for process in processes:
        process.send_signal(signal.SIGKILL)
        process.wait()


def is_running(pid):
    """An orphan may stay a zombie, in a container with no init."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False
