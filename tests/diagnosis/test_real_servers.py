"""Answers that need a real broker, a real worker process, or a server that isn't there."""

import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from dispatcher import Scheduler
from dispatcher.broker import open_broker
from dispatcher.broker.interface import Message
from dispatcher.protocol.topology import Namespace
from tests.diagnosis import handlers
from tests.diagnosis.support import check
from tests.faults.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.fixture
def dead_port():
    """Ours, and not listening."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def told_when(scheduler, run, outcome):
    return wait_until(
        lambda: (told := scheduler.why(run)).outcome == outcome and told, what=outcome
    )


def test_the_broker_is_away(sqlite_url, dead_port):
    with Scheduler(sqlite_url, f"amqp://app:hunter2@127.0.0.1:{dead_port}") as scheduler:
        scheduler.start()
        run = scheduler.enqueue(handlers.work)
        told = check(told_when(scheduler, run, "broker_away"), "broker_away", "wait in the store")
        findings = scheduler.doctor()
    assert {each.check for each in findings if each.level == "problem"} == {"broker", "schedulers"}
    assert "hunter2" not in f"{told}{findings}"


def test_the_store_is_away(dead_port):
    with Scheduler(f"postgresql://app:hunter2@127.0.0.1:{dead_port}/app") as scheduler:
        store, _ = scheduler.doctor()
    assert (store.check, store.level, "hunter2" in str(store)) == ("store", "problem", False)


def test_no_worker_and_then_one_that_is_killed(sqlite_url, amqp_url, namespace):
    with Scheduler(sqlite_url, amqp_url, namespace=namespace) as scheduler:
        scheduler.add_job("charge", handlers.die, recover=False, lease="3s")
        scheduler.start()
        run = scheduler.enqueue("charge")
        check(told_when(scheduler, run, "no_worker"), "no_worker", "queue 'default'")
        command = [sys.executable, "-m", "consumers", handlers.__name__, "--pool", "thread"]
        command += ["--broker", amqp_url, "--namespace", namespace]
        with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as worker:
            try:
                check(told_when(scheduler, run, "worker_lost"), "worker_lost", "went silent")
            finally:
                worker.kill()


def test_the_brokers_version_and_dead_letters(sqlite_url, amqp_url, namespace):
    with Scheduler(sqlite_url, amqp_url, namespace=namespace) as scheduler:

        def finding(name):
            return next(each for each in scheduler.doctor() if each.check == name)

        assert finding("dead_letters").level == "ok"
        scheduler.start()
        with closing(open_broker(amqp_url).connect("test")) as link:
            assert finding("broker").message.startswith(f"RabbitMQ {link.server_version} at ")
            reports = Namespace(namespace).reports(scheduler.store.id)
            assert link.publish([Message("", reports, b"not a report", {})])() == [None]
        wait_until(lambda: finding("dead_letters").level == "problem")
        assert "has left 1 dead letter." in finding("dead_letters").message


class CuttingProxy(Proxy):
    """Cuts each connection that carries the word, so that message is never confirmed."""

    def _pump(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(65536)) and b"guillotine" not in data:
                sink.sendall(data)
        self._drop(source, sink)


def test_a_message_that_the_broker_never_confirms(sqlite_url, amqp_url, namespace):
    with (
        closing(CuttingProxy(amqp_url)) as proxy,
        Scheduler(sqlite_url, proxy.url, namespace=namespace) as scheduler,
    ):
        scheduler.start()
        run = scheduler.enqueue(handlers.work, {"word": "guillotine"})
        told = told_when(scheduler, run, "unconfirmed")
    check(told, "unconfirmed", "was not confirmed", "The next try is at")
