"""Counting a queue whose leader has stopped answering."""

import pytest

from dispatcher.broker.interface import BrokerUnavailable, Queue, QueueStatus
from tests.broker.conftest import QUORUM, Inbox, drain, send, to
from tests.support.servers import PrivateRabbitCluster
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def cluster():
    with PrivateRabbitCluster() as cluster:
        yield cluster


def ready(link, queue):
    try:
        return link.queue_status(queue).ready
    except BrokerUnavailable:
        return "unknown"


def test_a_queue_with_a_frozen_leader_never_passes_for_empty(cluster, connect, namespace):
    full, empty, local = (f"{namespace}.{name}" for name in ("full", "empty", "local"))
    maker = connect(cluster.nodes[2].url)
    # A message that was fetched again at every reading would be dropped.
    maker.declare_queue(Queue(full, {**QUORUM, "x-delivery-limit": 2}))
    maker.declare_queue(Queue(empty, QUORUM))
    leader = cluster.leader_of(full)
    link = connect(next(node for node in cluster.nodes if node is not leader).url)
    link.declare_queue(Queue(local, exclusive=True))
    inbox = Inbox(link, local)
    assert send(link, to(full, b"a"), to(full, b"b")) == ["sent"] * 2
    assert link.queue_status(empty) == QueueStatus(0, 0)

    leader.freeze()
    try:
        readings = {ready(link, full) for _ in range(6)}
        link.publish([to(local, b"through")])
        assert inbox.wait_for(1)[0].message.body == b"through"
    finally:
        leader.thaw()

    assert "unknown" in readings
    assert readings <= {"unknown", 2}
    wait_until(lambda: (ready(link, full), ready(link, empty)) == (2, 0))
    assert sorted(drain(link, full)) == [b"a", b"b"]


def test_a_queue_with_no_leader_never_passes_for_empty(cluster, connect, namespace):
    connect(cluster.nodes[2].url).declare_queue(Queue(namespace, QUORUM))
    leader = cluster.leader_of(namespace)
    survivor, other = (node for node in cluster.nodes if node is not leader)
    link = connect(survivor.url)
    assert send(link, to(namespace)) == ["sent"]
    other.kill()
    leader.kill()
    assert {ready(link, namespace) for _ in range(3)} == {"unknown"}
    assert link.is_open
