"""The engine under a broker's policies, and its limit on the size of a message."""

from contextlib import ExitStack, closing

import pytest

from consumers import Context, handler
from consumers.worker import Worker
from dispatcher import Scheduler
from dispatcher.broker import open_broker
from dispatcher.broker.interface import Message, Queue
from dispatcher.common.values import pack
from dispatcher.engine import broker_links
from dispatcher.protocol import codec
from dispatcher.protocol.messages import Command, Heartbeat, Report, Reports
from dispatcher.protocol.topology import Namespace
from tests.broker.conftest import Inbox
from tests.support.servers import PrivateRabbit
from tests.support.waiting import wait_until

MAX_MESSAGE_SIZE = 3_000_000


@handler(name="keep_much")
def keep_much(context: Context):
    had = len(context.state.get("much", b""))
    context.state["much"] = bytes(1_000_000)
    return had


@pytest.fixture(scope="module")
def node():
    with PrivateRabbit({"max_message_size": MAX_MESSAGE_SIZE}) as node:
        yield node


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def link(node, stack):
    return stack.enter_context(closing(open_broker(node.url).connect("test")))


@pytest.fixture
def names(namespace):
    return Namespace(namespace)


@pytest.fixture
def api(node, stack, sqlite_url, namespace):
    return stack.enter_context(Scheduler(sqlite_url, node.url, namespace=namespace))


def take_jobs_and_stop_the_scheduler(api, link, names, count):
    """Return the runs, and for each a message that reports its success."""
    api.add_job("j", "any")
    runs = api.enqueue_many("j", [{}] * count)
    names.declare_jobs(link, "default")
    inbox = Inbox(link, names.jobs("default"))
    api.start()
    inbox.subscription.ack(inbox.tags(count))
    wait_until(lambda: all(run.record().state == "queued" for run in runs))
    api.shutdown()
    results = []
    for delivery in inbox.deliveries:
        job = codec.decode_job(delivery.message.body)
        report = Report("result", job.run_id, job.attempt, "d", outcome="succeeded")
        body = codec.encode_reports(Reports("w", [report]))
        results.append(Message("", delivery.message.properties["reply_to"], body, {}))
    return runs, results


def assert_each_succeeds_at_the_first_attempt(api, runs):
    wait_until(lambda: len(api.runs(state="succeeded", limit=1000)) == len(runs))
    assert {run.record().attempt for run in runs} == {1}


def publish(link, message):
    return link.publish([message])()[0]


def send_heartbeats(link, names, count):
    body = codec.encode_heartbeat(Heartbeat("w", 0))
    for _ in range(count):
        assert publish(link, Message(names.heartbeats, "", body, {"expiration": "10000"})) is None


@pytest.mark.parametrize("policy", ['{"max-length": 5}', '{"max-length-bytes": 600}'])
def test_a_full_queue_refuses_results_and_drops_none(node, api, link, names, policy):
    node.ctl("set_policy", names.name, rf"^{names.name}\.re", policy)
    runs, results = take_jobs_and_stop_the_scheduler(api, link, names, 30)
    send_heartbeats(link, names, 30)

    refused = [each for each in results if publish(link, each)]
    send_heartbeats(link, names, 30)

    assert refused and results[0] not in refused
    api.start()
    for each in refused:
        wait_until(lambda each=each: publish(link, each) is None)
    assert_each_succeeds_at_the_first_attempt(api, runs)


def test_a_low_delivery_limit_loses_no_result(node, api, link, names):
    node.ctl("set_policy", names.name, rf"^{names.name}\.re", '{"delivery-limit": 1}')
    runs, [result] = take_jobs_and_stop_the_scheduler(api, link, names, 1)
    assert publish(link, result) is None
    for _ in range(2):
        with closing((inbox := Inbox(link, result.routing_key)).subscription):
            wait_until(lambda inbox=inbox: result.body in inbox.bodies)
    api.start()
    assert_each_succeeds_at_the_first_attempt(api, runs)


def test_reports_for_the_first_releases_queue_are_applied(api, link, names):
    runs, results = take_jobs_and_stop_the_scheduler(api, link, names, 4)
    for each in results:
        each.routing_key = names.reports(api.store.id)
    assert link.publish(results[:2])() == [None] * 2
    api.start()
    assert link.publish(results[2:])() == [None] * 2
    assert_each_succeeds_at_the_first_attempt(api, runs)


def test_jobs_with_large_states_start_together(node, api, names, stack):
    keys = [f"j{number}" for number in range(20)]
    for key in keys:
        api.add_job(key, "keep_much", persist_state=True)
    worker = Worker(open_broker(node.url), names, concurrency=20, pool="thread")
    worker.start()
    stack.callback(worker.stop)
    for expected in (0, 1_000_000):
        runs = [api.enqueue(key) for key in keys]
        api.start()
        assert [run.result("60s") for run in runs] == [expected] * 20
        api.standby()


def test_commands_are_split_by_size_and_a_refusal_is_logged(api, link, names, caplog, monkeypatch):
    monkeypatch.setattr(broker_links, "CONFIRM_SECONDS", 3)
    link.declare_queue(Queue(names.inbox("w"), exclusive=True))
    inbox = Inbox(link, names.inbox("w"))
    state = pack({"much": bytes(1_000_000)})
    grants = [Command("grant", f"r{number}", 1, "d", state) for number in range(5)]
    commands = [*grants, *(Command("stop", f"s{number}", 1) for number in range(6000))]
    api.start()
    control = api.runtime.engine._control

    control.command({names.inbox("w"): commands, names.inbox("gone"): commands[-1:]})
    wait_until(lambda: commands == [c for b in inbox.bodies for c in codec.decode_commands(b)])

    control.command({names.inbox("w"): [Command("grant", "r", 1, "d", bytes(MAX_MESSAGE_SIZE))]})
    wait_until(lambda: "refused commands" in caplog.text)
    [error] = [each.message for each in caplog.records if each.levelname == "ERROR"]
    assert str(MAX_MESSAGE_SIZE) in error
