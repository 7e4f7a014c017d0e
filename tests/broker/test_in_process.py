"""What the in-process broker promises beyond the interface."""

import threading

import pytest

from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.broker.interface import Queue, QueueStatus
from tests.broker.conftest import Inbox, send, to
from tests.support.in_process import delete_queue, purge


@pytest.fixture
def broker():
    return InProcessBroker()


def test_deliveries_happen_in_the_callers_thread_before_publish_returns(link, queue):
    seen = []
    link.consume(queue, 9, lambda got: seen.append((threading.current_thread(), len(got))))
    link.publish([to(queue), to(queue)])
    assert seen == [(threading.current_thread(), 2)]


def test_a_callback_runs_outside_the_lock(link, queue):
    statuses = []

    def on_deliveries(_):
        other = threading.Thread(target=lambda: statuses.append(link.queue_status(queue)))
        other.start()
        other.join(30)
        statuses.append("joined")

    link.consume(queue, 1, on_deliveries)
    send(link, to(queue))
    assert statuses == [QueueStatus(0, 1), "joined"]


def test_acking_in_the_callback_does_not_recurse(link, queue):
    bodies = []

    def on_deliveries(deliveries):
        subscription.ack([deliveries[0].tag])
        bodies.append(int(deliveries[0].message.body))

    subscription = link.consume(queue, 1, on_deliveries)
    send(link, *(to(queue, b"%d" % number) for number in range(3000)))
    assert bodies == list(range(3000))


def test_expiry_follows_the_given_clock(connect):
    now = [0.0]
    link = connect(InProcessBroker(clock=lambda: now[0]))
    link.declare_queue(Queue("q"))
    send(link, to("q", expiration="5000"))
    now[0] = 4.9
    assert link.queue_status("q").ready == 1
    now[0] = 5.1
    assert link.queue_status("q").ready == 0


def test_purge_spares_what_a_consumer_holds(broker, link, queue):
    send(link, to(queue), to(queue))
    inbox = Inbox(link, queue, prefetch=1)
    purge(broker, queue)
    inbox.subscription.close()
    assert link.queue_status(queue) == QueueStatus(1, 0)


def test_deleting_a_queue_cancels_its_consumers(broker, link, queue):
    inbox = Inbox(link, queue)
    delete_queue(broker, queue)
    assert not inbox.subscription.is_active
    assert send(link, to(queue)) == ["unroutable"]
