import pytest

from dispatcher.broker import open_broker
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.broker.interface import Message, Queue
from tests.support.waiting import wait_until

QUORUM = {"x-queue-type": "quorum"}


def to(queue, body=b"", **properties):
    return Message("", queue, body, properties)


def send(link, *messages, **options):
    """Publish and wait; return "sent" or the kind of failure for each message."""
    return [each.kind if each else "sent" for each in link.publish(messages, **options)()]


class Inbox:
    """A subscription that keeps what it is given."""

    def __init__(self, link, queue, prefetch=1000):
        self.deliveries = []
        self.subscription = link.consume(queue, prefetch, self.deliveries.extend)

    @property
    def bodies(self):
        return [delivery.message.body for delivery in self.deliveries]

    def wait_for(self, count):
        wait_until(lambda: len(self.deliveries) >= count, what=f"{count} deliveries")
        return list(self.deliveries)

    def tags(self, count):
        return [delivery.tag for delivery in self.wait_for(count)]


def drain(link, queue):
    """Take all that a queue holds, in order: a last message marks where that ends."""
    assert send(link, to(queue, b"the end")) == ["sent"]
    inbox = Inbox(link, queue, prefetch=60_000)
    wait_until(lambda: b"the end" in inbox.bodies, what="the end of the queue")
    inbox.subscription.ack(inbox.tags(1))
    inbox.subscription.close()
    return [body for body in inbox.bodies if body != b"the end"]


@pytest.fixture(params=["in_process", "rabbit"])
def broker(request):
    if request.param == "in_process":
        return InProcessBroker()
    return open_broker(request.getfixturevalue("amqp_url"))


@pytest.fixture
def connect():
    """Open links that are closed when the test ends."""
    links = []

    def connect(broker):
        links.append((open_broker(broker) if isinstance(broker, str) else broker).connect("test"))
        return links[-1]

    yield connect
    for link in links:
        link.close()


@pytest.fixture
def link(broker, connect):
    return connect(broker)


@pytest.fixture
def queue(link, namespace):
    link.declare_queue(Queue(namespace, QUORUM))
    return namespace
