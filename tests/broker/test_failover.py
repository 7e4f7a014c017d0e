"""Leaving a node that keeps its links open and takes no messages."""

import contextlib
from types import SimpleNamespace

import pytest

from consumers.worker import Worker
from dispatcher import Scheduler
from dispatcher.broker import failover, open_broker
from dispatcher.broker.failover import Failover
from dispatcher.protocol.topology import Namespace
from tests.consumers import sample_jobs
from tests.faults.proxy import Proxy
from tests.support.waiting import wait_until


def test_a_node_is_left_only_after_an_unbroken_time_of_failure(monkeypatch):
    left, now = [], 0.0
    monkeypatch.setattr(failover, "time", SimpleNamespace(monotonic=lambda: now))
    watch = Failover(SimpleNamespace(leave_node=lambda: left.append(now)))
    for now in range(1, 70):
        if now == 6:
            watch.worked()
        else:
            watch.failed(began=now - 1)
    assert left == [14, 30, 62]


def test_with_one_address_there_is_nowhere_to_go(amqp_url, connect):
    broker = open_broker(amqp_url)
    link = connect(broker)
    broker.leave_node()
    assert link.is_open


@pytest.mark.parametrize("cut_off", ["worker", "scheduler"])
def test_work_goes_on_at_the_next_address(
    amqp_url, sqlite_url, namespace, monkeypatch, caplog, cut_off
):
    """With AMQP's own heartbeats off, a silent proxy looks like such a node."""
    monkeypatch.setattr(failover, "PATIENCE_SECONDS", 4)
    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(contextlib.closing(Proxy(amqp_url)))
        urls = {"worker": amqp_url, "scheduler": amqp_url}
        urls[cut_off] = f"{proxy.url}?heartbeat=0,{amqp_url}"
        scheduler = stack.enter_context(
            Scheduler(sqlite_url, urls["scheduler"], namespace=namespace)
        )
        scheduler.start()
        broker, modules = open_broker(urls["worker"]), [sample_jobs.__name__]
        worker = Worker(broker, Namespace(namespace), pool="thread", modules=modules)
        worker.start()
        stack.callback(worker.stop, wait=False)
        scheduler.add_job("j", "echo", overlap="wait")
        assert scheduler.enqueue("j", {"value": 1}).result("60s") == 1
        with proxy.silent():
            wait_until(lambda: "not taking our messages; trying the next" in caplog.text, 60)
            # The rest of a cluster soon forgets the consumers on such a node.
            proxy.close()
            assert scheduler.enqueue("j", {"value": 2}).result("60s") == 2
