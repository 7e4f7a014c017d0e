"""Logins, TLS and faults, on a node that these tests may break."""

import os
import socket
import threading
from urllib.parse import quote

import pika
import pytest

from dispatcher.broker import open_broker
from dispatcher.broker.interface import (
    BrokerRefused,
    BrokerUnavailable,
    Message,
    Queue,
    QueueStatus,
)
from tests.broker.conftest import QUORUM, Inbox, drain, send, to
from tests.support.scratch import Scratch
from tests.support.servers import PrivateRabbit, make_certificates
from tests.support.waiting import wait_until

MAX_MESSAGE_SIZE = 3_000_000


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def node(certificates):
    config = {"max_message_size": MAX_MESSAGE_SIZE}
    with PrivateRabbit(config, tls=certificates, consumer_timeout=1) as node:
        yield node


@pytest.fixture
def broker(node):
    return open_broker(node.url)


@pytest.fixture
def admin(node):
    with pika.Connection(pika.URLParameters(node.url)) as connection:
        yield connection.channel()


@pytest.fixture
def dead_url():
    scratch = Scratch("nothing")
    yield f"amqp://guest:guest@127.0.0.1:{scratch.reserve_port()}/"
    scratch.close()


def test_a_wrong_password_or_virtual_host_is_refused(node, caplog):
    with pytest.raises(BrokerRefused, match="user name and password") as refusal:
        open_broker(node.url.replace(":guest@", ":hunter2@")).connect("test")
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(BrokerRefused, match="virtual host"):
        open_broker(f"{node.url}absent").connect("test")
    assert not [record for record in caplog.records if record.name.startswith("pika")]


def test_addresses_are_tried_in_turn(node, dead_url, connect):
    assert connect(f"{dead_url},{node.url}").server_version[0].isdigit()
    with pytest.raises(BrokerUnavailable, match="Connection refused"):
        connect(dead_url)
    with pytest.raises(BrokerUnavailable, match=r"virtual host.*Connection refused"):
        connect(f"{node.url}absent,{dead_url}")


def test_tls_with_a_private_authority(node, certificates, connect, namespace):
    url = f"amqps://guest:guest@localhost:{node.tls_port}/"
    pika_style = quote(repr({"cafile": str(certificates.authority)}))
    for query in (f"cacertfile={certificates.authority}", f"ssl_options={pika_style}"):
        link = connect(f"{url}?{query}")
        link.declare_queue(Queue(namespace, QUORUM))
        assert send(link, to(namespace, b"x" * 500_000)) == ["sent"]
        assert drain(link, namespace) == [b"x" * 500_000]


def test_a_certificate_must_be_trusted_and_name_the_host(node, certificates, connect):
    with pytest.raises(BrokerRefused, match="certificate verify failed"):
        connect(f"amqps://localhost:{node.tls_port}/")
    with pytest.raises(BrokerRefused, match="mismatch"):
        connect(f"amqps://127.0.0.1:{node.tls_port}/?cacertfile={certificates.authority}")


def test_the_wrong_scheme_for_a_port_is_explained(node, connect):
    with pytest.raises(BrokerRefused, match="doesn't speak TLS"):
        connect(f"amqps://127.0.0.1:{node.port}/")
    with pytest.raises(BrokerUnavailable, match="amqp:// against amqps://"):
        connect(f"amqp://127.0.0.1:{node.tls_port}/")


def test_what_only_the_broker_can_refuse_repeats_no_neighbour(link, queue, admin):
    admin.exchange_declare(queue, "fanout", internal=True)
    forbidden, huge = Message(queue, "", b"", {}), to(queue, bytes(MAX_MESSAGE_SIZE + 1))
    for _ in range(2):
        outcomes = send(link, to(queue, b"a"), forbidden, to(queue, b"b"), huge, to(queue, b"c"))
        assert outcomes == ["sent", "refused", "sent", "refused", "sent"]
    assert drain(link, queue) == [b"a", b"b", b"c"] * 2


def test_an_exchange_deleted_while_in_use_repeats_neighbours_at_most_once(link, queue, admin):
    link.declare_exchange(queue, "fanout")
    link.bind(queue, queue)
    routed = Message(queue, "", b"routed", {})
    assert send(link, routed) == ["sent"]
    admin.exchange_delete(queue)

    for batch in (b"1", b"2"):
        outcomes = send(link, to(queue, b"a" + batch), routed, to(queue, b"b" + batch))
        assert outcomes == ["sent", "unroutable", "sent"]

    bodies = drain(link, queue)
    assert bodies[-3:] == [b"b1", b"a2", b"b2"]
    assert bodies[:-3] in ([b"routed", b"a1"], [b"routed", b"a1", b"a1"])


def test_a_forbidden_topic_is_singled_out_on_an_exchange_in_use(node, connect, link, queue):
    link.declare_exchange(queue, "topic")
    link.bind(queue, queue, "#")
    node.ctl("set_topic_permissions", "guest", queue, "^good", ".*")
    link = connect(node.url)
    good, bad = Message(queue, "good", b"good", {}), Message(queue, "bad", b"bad", {})

    assert send(link, good, good, good, bad, good) == ["sent"] * 3 + ["refused", "sent"]
    assert set(drain(link, queue)) == {b"good"}
    assert send(link, good, good, good, bad, good) == ["sent"] * 3 + ["refused", "sent"]
    assert drain(link, queue) == [b"good"] * 4


def test_returns_tell_apart_messages_that_differ_only_in_headers(link, queue, admin):
    admin.exchange_declare(queue, "headers")
    admin.queue_bind(queue, queue, arguments={"colour": "red"})
    colours = ["red", "red", "blue", "red", "blue"] * 10
    outcomes = send(link, *(Message(queue, "", b"", {"headers": {"colour": c}}) for c in colours))
    assert outcomes == ["sent" if colour == "red" else "unroutable" for colour in colours]


def test_a_queue_that_confirms_nothing_does_not_stall_the_others(node, link, queue):
    stuck = f"{queue}.stuck"
    link.declare_queue(Queue(stuck, exclusive=True))
    link.declare_exchange(queue, "fanout")
    link.bind(queue, queue)
    find = f'rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{stuck}">>))'
    node.ctl("eval", f"{{ok, Q}} = {find}, sys:suspend(amqqueue:get_pid(Q)).")

    wait = link.publish([to(stuck)], timeout=60)
    assert send(link, Message(queue, "", b"", {}), to(queue), timeout=60) == ["sent"] * 2

    node.ctl("eval", f"{{ok, Q}} = {find}, sys:resume(amqqueue:get_pid(Q)).")
    assert wait() == [None]


def test_an_empty_queue_is_counted_where_nothing_may_be_fetched(node, connect, link, queue):
    node.ctl("add_user", "onlooker", "onlooker")
    node.ctl("set_permissions", "onlooker", ".*", "^$", "^$")
    onlooker = connect(node.url.replace("guest:guest", "onlooker:onlooker"))
    link.declare_queue(Queue(f"{queue}.single", {**QUORUM, "x-single-active-consumer": True}))
    assert onlooker.queue_status(queue) == link.queue_status(f"{queue}.single") == QueueStatus(0, 0)


def test_a_deleted_queue_ends_its_subscription(link, queue, admin):
    inbox = Inbox(link, queue)
    admin.queue_delete(queue)
    wait_until(lambda: not inbox.subscription.is_active)
    assert link.queue_status(queue) is None


def test_the_ack_timeout_ends_one_subscription_and_not_the_link(link, queue):
    send(link, to(queue))
    inbox = Inbox(link, queue)
    wait_until(lambda: not inbox.subscription.is_active)
    inbox.subscription.ack(inbox.tags(1))
    assert Inbox(link, queue).wait_for(1)[0].redelivered


def test_a_memory_alarm_gives_unknown_and_then_ends_the_link(node, connect, queue):
    patient, hasty = connect(node.url), connect(f"{node.url}?blocked_connection_timeout=0.2")
    node.ctl("set_vm_memory_high_watermark", "0")
    try:
        outcome = wait_until(lambda: patient.publish([to(queue)], timeout=0.2)()[0])
        assert outcome.kind == "unknown"
        wait_until(lambda: "low on memory" in patient.publish([to(queue)], 0.2)()[0].detail)
        # The broker blocks a connection only once it has published, so one message may pass.
        outcome = wait_until(lambda: hasty.publish([to(queue)], timeout=60)()[0])
        assert outcome.kind == "unknown"
        wait_until(lambda: not hasty.is_open)
        assert "alarms" in outcome.detail
    finally:
        node.ctl("set_vm_memory_high_watermark", "0.4")
    assert send(patient, to(queue), timeout=60) == ["sent"]


def test_a_silent_broker_is_noticed_and_holds_no_thread(node, connect, queue):
    before = set(threading.enumerate())
    checked, unchecked = connect(f"{node.url}?heartbeat=1"), connect(f"{node.url}?heartbeat=0")
    inbox = Inbox(checked, queue)
    node.freeze()
    try:
        wait = checked.publish([to(queue)], timeout=60)
        with pytest.raises(BrokerUnavailable, match="in time"):
            connect(f"{node.url}?stack_timeout=0.2")
        unchecked.close()
        assert "heartbeats stopped" in wait()[0].detail
        assert not checked.is_open
        assert not inbox.subscription.is_active
        wait_until(lambda: set(threading.enumerate()) <= before, what="the links' threads to end")
    finally:
        node.thaw()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_sees_a_closed_link_and_leaves_it_alone(link, queue):
    if (child := os.fork()) == 0:
        seen = None
        try:
            seen = (link.is_open, send(link, to(queue)), link.close())
        finally:
            os._exit(0 if seen == (False, ["unknown"], None) else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert drain(link, queue) == []


def test_a_restart_is_never_a_refusal_and_keeps_what_was_confirmed(node, broker, link, queue):
    def try_to_connect():
        try:
            broker.connect("test").close()
        except BrokerUnavailable:
            return False
        return True

    assert send(link, to(queue, b"kept")) == ["sent"]
    stopping = threading.Thread(target=node.stop)
    stopping.start()
    wait_until(lambda: not try_to_connect() and not stopping.is_alive(), timeout=60)
    assert not link.is_open

    node.launch()
    wait_until(try_to_connect, timeout=120)
    again = broker.connect("test")
    assert Inbox(again, queue).wait_for(1)[0].message.body == b"kept"
    again.close()


def test_a_fault_on_the_links_thread_releases_what_it_held(node, connect, link, queue):
    failing = connect(node.url)
    send(link, to(queue))
    Inbox(failing, queue).wait_for(1)
    failing._connection.submit(lambda: 1 / 0)
    assert Inbox(link, queue).wait_for(1)[0].redelivered
    assert not failing.is_open


def test_a_connect_that_is_interrupted_closes_its_socket(monkeypatch):
    def interrupt(*_):
        accepted.append(silent.accept()[0])
        raise KeyboardInterrupt

    accepted = []
    monkeypatch.setattr("dispatcher.broker.rabbit.connection.Connection.wait", interrupt)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(KeyboardInterrupt):
        open_broker(f"amqp://127.0.0.1:{silent.getsockname()[1]}/?stack_timeout=600").connect("t")
    with accepted[0] as peer, peer.makefile("rb") as stream:
        peer.settimeout(30)
        assert stream.read() in (b"", b"AMQP\0\0\x09\x01")


@pytest.mark.parametrize("name", ["amq.mine", "q" * 256])
def test_a_reserved_or_overlong_name_is_refused_and_the_link_goes_on(link, queue, name):
    with pytest.raises(BrokerRefused, match=name[:8]):
        link.declare_queue(Queue(name))
    assert send(link, to(queue)) == ["sent"]
