"""One suite for both brokers."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from dispatcher.broker.interface import (
    BrokerRefused,
    BrokerUnavailable,
    Message,
    Queue,
    QueueStatus,
)
from dispatcher.protocol.topology import Namespace
from tests.broker.conftest import QUORUM, Inbox, drain, send, to
from tests.support.waiting import wait_until


def numbered(count):
    return [b"%d" % number for number in range(count)]


def fill(link, queue, count):
    assert send(link, *(to(queue, body) for body in numbered(count))) == ["sent"] * count


def wait_for_status(link, queue, ready, consumers):
    expected = QueueStatus(ready, consumers)
    wait_until(lambda: link.queue_status(queue) == expected, what=str(expected))


def test_a_message_arrives_with_just_the_properties_that_were_set(link, queue):
    moment = datetime(2027, 1, 1, tzinfo=UTC)
    headers = {"a": [1, 2**40, "é", None], "b": {"c": True, "d": 1.5, "e": b"\0"}, "f": moment}
    headers["g"] = Decimal("-12.34")
    properties = {"message_id": "m", "delivery_mode": 2, "priority": 9, "headers": headers}
    assert (
        send(link, to(queue, b"\x00\xce", reply_to=None, **properties), to(queue)) == ["sent"] * 2
    )

    full, bare = Inbox(link, queue).wait_for(2)

    assert full.message == Message("", queue, b"\x00\xce", properties)
    assert bare.message == Message("", queue, b"", {})
    assert not full.redelivered


def test_bodies_of_any_size_survive_framing(link, queue):
    bodies = [bytes([size % 251]) * size for size in (0, 1, 131_064, 131_065, 3_000_000)]
    assert send(link, *(to(queue, body) for body in bodies)) == ["sent"] * 5
    assert drain(link, queue) == bodies


def test_batches_in_flight_keep_their_order(link, queue):
    bodies = numbered(3000)
    waits = [link.publish([to(queue, b) for b in part]) for part in (bodies[:2500], bodies[2500:])]
    assert [wait() for wait in reversed(waits)] == [[None] * 500, [None] * 2500]
    assert drain(link, queue) == bodies


def test_order_holds_across_exchanges(link, queue):
    link.declare_exchange(queue, "fanout")
    link.bind(queue, queue)
    messages = [Message(queue * (n % 2), queue, body, {}) for n, body in enumerate(numbered(40))]
    assert send(link, *messages) == ["sent"] * 40
    assert drain(link, queue) == numbered(40)


def test_an_empty_batch_is_answered(link):
    assert link.publish([])() == []


def test_threads_share_a_link(link, queue):
    def publish(thread):
        return [send(link, to(queue, b"%d %02d" % (thread, n))) for n in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(publish, range(4))) == [[["sent"]] * 20] * 4
    by_thread = sorted(drain(link, queue), key=lambda body: body[0])
    assert by_thread == [b"%d %02d" % (thread, n) for thread in range(4) for n in range(20)]


@pytest.mark.parametrize("properties", [{}, {"message_id": "same"}, {"headers": {"BCC": []}}])
def test_returns_find_their_messages_without_an_id(link, queue, properties):
    keys = [queue, "absent", queue, "absent", "absent", queue] * 20
    outcomes = send(link, *(to(key, b"same", **properties) for key in keys))
    assert outcomes == ["sent" if key == queue else "unroutable" for key in keys]


def test_a_missing_exchange_neither_fails_nor_repeats_its_neighbours(link, queue):
    bad = Message(f"{queue}.absent", "", b"", {})
    for _ in range(3):
        outcomes = send(link, to(queue, b"a"), bad, to(queue, b"b"), bad, to(queue, b"c"))
        assert outcomes == ["sent", "unroutable", "sent", "unroutable", "sent"]
    assert drain(link, queue) == [b"a", b"b", b"c"] * 3


def test_an_exchange_works_as_soon_as_it_exists(link, queue):
    assert send(link, Message(queue, "", b"", {})) == ["unroutable"]
    link.declare_exchange(queue, "fanout")
    link.bind(queue, queue)
    assert send(link, Message(queue, "", b"", {})) == ["sent"]


def test_bad_messages_are_refused_alone(link, queue):
    bad = [
        *(to(queue, expiration=value) for value in ("-1", "1.5", "9" * 30, 5)),
        *(to(queue, headers={"a": v}) for v in (uuid.uuid4(), 2**63, float("nan"), "x" * 140_000)),
        to(queue, headers={"CC": "other"}),
        to(queue, headers="text"),
        to(queue, user_id="someone else"),
        to(queue, message_id="é" * 128),
        to(queue, timestamp=1.5),
        to(queue, priority=256),
        to(queue, delivery_mode=3),
        to(queue, reply_to="amq.rabbitmq.reply-to"),
        to(queue, colour="red"),
        to(queue, "not bytes"),
        to("k" * 256),
        to("\ud800"),
    ]
    good = [to(queue, body) for body in numbered(len(bad))]

    outcomes = send(link, *(message for pair in zip(good, bad, strict=True) for message in pair))

    assert outcomes == ["sent", "refused"] * len(bad)
    assert drain(link, queue) == numbered(len(bad))


def test_a_full_queue_refuses(link, namespace):
    arguments = {"x-max-length": 1, "x-overflow": "reject-publish"}
    link.declare_queue(Queue(namespace, arguments, exclusive=True))
    assert send(link, to(namespace), to(namespace)) == ["sent", "refused"]


@pytest.mark.parametrize(
    ("kind", "binding", "reached", "missed"),
    [
        ("fanout", "a", ["", "b"], []),
        ("direct", "a.*", ["a.*"], ["a.b", ""]),
        ("topic", "a.*.c", ["a.b.c", "a..c"], ["a.c", "a.b.c.d"]),
        ("topic", "a.#.c", ["a.c", "a.b.b.c", "a.c.c"], ["a.b", "c"]),
        ("topic", "#", ["", "a.b"], []),
        ("topic", "*", ["a"], ["", "a.b"]),
    ],
)
def test_routing(link, namespace, kind, binding, reached, missed):
    link.declare_queue(Queue(namespace, exclusive=True))
    link.declare_exchange(namespace, kind)
    link.bind(namespace, namespace, binding)
    link.bind(namespace, namespace, binding)

    outcomes = send(link, *(Message(namespace, key, key.encode(), {}) for key in reached + missed))

    assert outcomes == ["sent"] * len(reached) + ["unroutable"] * len(missed)
    assert drain(link, namespace) == [key.encode() for key in reached]


def test_prefetch_bounds_what_is_unsettled(link, queue):
    fill(link, queue, 5)
    inbox = Inbox(link, queue, prefetch=2)
    wait_for_status(link, queue, ready=3, consumers=1)
    inbox.subscription.ack(inbox.tags(2)[:1])
    wait_for_status(link, queue, ready=2, consumers=1)
    assert len(inbox.wait_for(3)) == 3


def test_an_ack_covers_exactly_its_tags_and_may_be_repeated(link, queue):
    fill(link, queue, 8)
    inbox = Inbox(link, queue)
    tags = inbox.tags(8)
    inbox.subscription.ack([tags[n] for n in (4, 1, 0, 6)])
    inbox.subscription.ack([tags[n] for n in (0, 2, 2, 4)] + [999])
    inbox.subscription.ack([tags[7]])
    inbox.subscription.close()

    again = Inbox(link, queue)
    assert all(delivery.redelivered for delivery in again.wait_for(2))
    wait_for_status(link, queue, ready=0, consumers=1)
    assert sorted(again.bodies) == [b"3", b"5"]


def test_a_message_given_back_goes_to_the_head(link, namespace):
    link.declare_queue(Queue(namespace, exclusive=True))
    fill(link, namespace, 3)
    inbox = Inbox(link, namespace, prefetch=1)
    inbox.subscription.give_back(inbox.tags(1))
    again = inbox.wait_for(2)[1]
    assert (again.message.body, again.redelivered) == (b"0", True)


def test_cancel_stops_deliveries_and_resume_takes_a_new_prefetch(link, queue):
    fill(link, queue, 10)
    inbox = Inbox(link, queue, prefetch=2)
    kept, spare = inbox.tags(2)

    inbox.subscription.cancel()
    assert not inbox.subscription.is_active
    inbox.subscription.give_back([spare])
    wait_until(lambda: link.queue_status(queue).ready == 9)
    assert len(inbox.deliveries) == 2

    inbox.subscription.resume(4)
    assert inbox.subscription.is_active
    wait_until(lambda: link.queue_status(queue).ready == 5)
    inbox.subscription.ack([kept])
    inbox.subscription.close()
    wait_for_status(link, queue, ready=9, consumers=0)


def test_cancelling_in_mid_stream_strands_nothing(link, queue):
    fill(link, queue, 600)
    inbox = Inbox(link, queue, prefetch=20)
    settled = 0
    while settled < 600:
        inbox.wait_for(settled + 1)
        inbox.subscription.ack([delivery.tag for delivery in inbox.deliveries[settled:]])
        inbox.subscription.cancel()
        inbox.subscription.ack([delivery.tag for delivery in inbox.deliveries[settled:]])
        settled = len(inbox.deliveries)
        inbox.subscription.resume(20)
    assert sorted(inbox.bodies) == sorted(numbered(600))


def test_a_callback_may_settle_cancel_and_publish(link, queue):
    done = threading.Event()

    def on_deliveries(deliveries):
        subscription.ack([delivery.tag for delivery in deliveries])
        subscription.cancel()
        link.publish([to(queue, b"second")])
        done.set()

    subscription = link.consume(queue, 1, on_deliveries)
    send(link, to(queue, b"first"))
    assert done.wait(30)
    assert drain(link, queue) == [b"second"]


def test_a_failing_callback_ends_its_subscription_and_loses_nothing(link, queue, caplog):
    fill(link, queue, 1)
    subscription = link.consume(queue, 1, lambda deliveries: 1 / 0)
    wait_until(lambda: not subscription.is_active)
    assert Inbox(link, queue).wait_for(1)[0].redelivered
    assert "ZeroDivisionError" in caplog.text


def test_rejected_and_endlessly_returned_messages_are_dead_lettered(link, namespace):
    names = Namespace(namespace)
    names.declare_shared(link)
    link.declare_queue(names.durable_queue(namespace, delivery_limit=1))
    fill(link, namespace, 2)
    inbox = Inbox(link, namespace)
    rejected, returned = inbox.tags(2)

    inbox.subscription.reject([rejected])
    inbox.subscription.give_back([returned])
    again = inbox.wait_for(3)[2]
    inbox.subscription.close()
    # RabbitMQ 4.3 counts a closed channel against the limit, but not a message given back.
    if link.server_version[0].isdigit() and link.server_version >= "4.3":
        last = Inbox(link, namespace)
        last.wait_for(1)
        last.subscription.close()

    assert (again.message.body, again.redelivered) == (b"1", True)
    dead = [delivery.message for delivery in Inbox(link, names.dead_letters).wait_for(2)]
    reasons = {each.body: each.properties["headers"]["x-death"][0]["reason"] for each in dead}
    assert reasons == {b"0": "rejected", b"1": "delivery_limit"}


def test_a_single_active_consumer_hands_over_when_its_link_closes(broker, connect, namespace):
    first, second = connect(broker), connect(broker)
    first.declare_queue(Queue(namespace, {**QUORUM, "x-single-active-consumer": True}))
    active, standby = Inbox(first, namespace), Inbox(second, namespace)
    fill(second, namespace, 4)
    active.subscription.ack(active.tags(4)[:3])
    assert standby.deliveries == []

    first.close()

    assert [delivery.message.body for delivery in standby.wait_for(1)] == [b"3"]


def test_consumers_share_a_queue(link, queue):
    inboxes = [Inbox(link, queue, prefetch=3) for _ in range(2)]
    fill(link, queue, 6)
    assert [len(inbox.wait_for(3)) for inbox in inboxes] == [3, 3]


def test_higher_priorities_go_first(link, namespace):
    link.declare_queue(Queue(namespace, {"x-max-priority": 5}, exclusive=True))
    send(link, *(to(namespace, b"%d" % n, priority=n) for n in (1, 5, 9, 3)))
    assert drain(link, namespace) == [b"5", b"9", b"3", b"1"]


def test_a_message_expires(link, namespace):
    link.declare_queue(Queue(namespace, exclusive=True))
    assert send(link, to(namespace, expiration="1"), to(namespace, b"kept")) == ["sent"] * 2
    wait_for_status(link, namespace, ready=1, consumers=0)
    assert drain(link, namespace) == [b"kept"]


def test_an_exclusive_queue_belongs_to_its_link(broker, connect, namespace):
    owner, other = connect(broker), connect(broker)
    owner.declare_queue(Queue(namespace, exclusive=True))
    assert send(other, to(namespace)) == ["sent"]
    with pytest.raises(BrokerUnavailable):
        other.declare_queue(Queue(namespace, exclusive=True))
    owner.close()
    wait_until(lambda: send(other, to(namespace)) == ["unroutable"])


def test_bad_declarations_are_refused_and_the_link_goes_on(link, queue):
    link.declare_queue(Queue(queue, QUORUM))
    link.declare_exchange(queue, "fanout")
    with pytest.raises(BrokerRefused, match=queue):
        link.declare_queue(Queue(queue, {**QUORUM, "x-delivery-limit": 3}))
    with pytest.raises(BrokerRefused, match=queue):
        link.declare_exchange(queue, "topic")
    assert send(link, to(queue)) == ["sent"]


def test_a_missing_queue_is_not_created_by_looking(link, namespace):
    assert link.queue_status(namespace) is None
    with pytest.raises(BrokerUnavailable, match=namespace):
        link.consume(namespace, 1, print)
    with pytest.raises(BrokerUnavailable, match=namespace):
        link.bind(namespace, "amq.fanout")
    assert link.queue_status(namespace) is None


def test_close_lets_a_last_message_out(broker, connect, link, queue):
    leaving = connect(broker)
    leaving.publish([to(queue, b"goodbye")])
    leaving.close()
    assert Inbox(link, queue).wait_for(1)[0].message.body == b"goodbye"


def test_closing_a_subscription_says_whether_the_broker_answered(link, queue):
    subscription = Inbox(link, queue).subscription
    assert [subscription.close(), subscription.close()] == [True, False]


@pytest.mark.parametrize("closed", ["subscription", "link"])
@pytest.mark.parametrize("earlier", ["ack", "give_back"])
@pytest.mark.parametrize("is_cancelled", [True, False])
def test_closing_loses_no_ack_after_many_single_ones(
    broker, connect, link, queue, closed, earlier, is_cancelled
):
    fill(link, queue, 300)
    own = connect(broker)
    inbox = Inbox(own, queue, prefetch=200)
    tags = inbox.tags(200)
    if is_cancelled:
        inbox.subscription.cancel()
    # The oldest is left out, so that each of these is sent alone.
    getattr(inbox.subscription, earlier)(tags[2:])
    inbox.subscription.ack(tags[:2])
    (own if closed == "link" else inbox.subscription).close()

    wait_for_status(link, queue, ready=100 if earlier == "ack" else 298, consumers=0)


@pytest.mark.parametrize("limit", [{}, {"x-delivery-limit": 100}], ids=["unlimited", "limited"])
@pytest.mark.parametrize("acks", [1, 20])
def test_closing_in_mid_stream_keeps_the_order(link, namespace, limit, acks):
    link.declare_queue(Queue(namespace, {**QUORUM, **limit}))
    fill(link, namespace, 15 * acks + 100)
    taken = []
    # This stays under RabbitMQ 4's default delivery limit.
    for _ in range(15):
        inbox = Inbox(link, namespace, prefetch=50)
        for delivery in inbox.wait_for(acks)[:acks]:
            taken.append(delivery.message.body)
            inbox.subscription.ack([delivery.tag])
        inbox.subscription.close()
    assert taken == numbered(15 * acks)


def test_an_ordinary_close_takes_no_further_message(link, queue):
    fill(link, queue, 102)
    inbox = Inbox(link, queue, prefetch=1)
    for count in range(1, 101):
        inbox.subscription.ack(inbox.tags(count)[-1:])
    last = inbox.tags(101)[-1:]
    inbox.subscription.cancel()
    inbox.subscription.ack(last)
    assert inbox.subscription.close()
    assert not Inbox(link, queue).wait_for(1)[0].redelivered


def test_a_closed_link_says_so(link, queue):
    fill(link, queue, 1)
    inbox = Inbox(link, queue)
    tags = inbox.tags(1)

    link.close()

    assert not link.is_open
    assert not inbox.subscription.is_active
    assert send(link, to(queue)) == ["unknown"]
    inbox.subscription.ack(tags)
    inbox.subscription.cancel()
    assert not inbox.subscription.close()
    with pytest.raises(BrokerUnavailable):
        link.queue_status(queue)
    with pytest.raises(BrokerUnavailable):
        inbox.subscription.resume(1)
