"""Feeds and dead letters on a real broker."""

import json
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from dispatcher import Scheduler
from dispatcher.broker import open_broker
from dispatcher.broker.interface import Message
from dispatcher.engine import inlet_reader
from dispatcher.engine.inlet_reader import InletReader
from dispatcher.operations import incoming
from dispatcher.protocol.topology import Namespace
from tests.interop.outside import DISPATCHER, ROOT, dead_letters, environment, nth, on_both_stores
from tests.support.waiting import wait_until

QUORUM = {"x-queue-type": "quorum"}


def feed(scheduler, outside, arguments=None, **options):
    """Feed a queue to a job that publishes. Return that queue, and what the job publishes."""
    received = outside.listen(target := outside.name("target"))
    outside.channel().queue_declare(queue := outside.name("in"), durable=True, arguments=arguments)
    scheduler.add_job("pass-on", publish={"routing_key": target})
    scheduler.add_feed(queue, "pass-on", **options)
    return queue, received


@on_both_stores
@pytest.mark.parametrize("arguments", [None, QUORUM], ids=["classic", "quorum"])
def test_lost_acks_repeat_no_message_and_a_reused_id_drops_none(
    scheduler, outside, monkeypatch, arguments
):
    ack, lost = InletReader.ack, []

    def lose_the_first_acks(reader, count):
        if lost:
            return ack(reader, count)
        lost.append(count)
        # To the reader, this is a channel that has ended without its asking.
        reader._subscription.close()
        return reader.close()

    monkeypatch.setattr(InletReader, "ack", lose_the_first_acks)
    queue, received = feed(scheduler, outside, arguments)
    for n in range(50):
        outside.send("", queue, b'{"n": %d}' % n, message_id=f"order-{n % 3}")
    nth(received, 50)
    outside.send("", queue, b'{"n": 0}', message_id="order-0")
    nth(received, 51)
    wait_until(lambda: json.loads(received[-1].body) == {"n": 0})
    assert lost
    assert sorted(json.loads(each.body)["n"] for each in received) == [0, *range(50)]


@pytest.mark.parametrize("limit", [{}, {"x-delivery-limit": 3}], ids=["unlimited", "limited"])
def test_a_feed_that_is_often_full_keeps_its_queues_order(scheduler, outside, monkeypatch, limit):
    def take_in(changes, inlet, queue, messages, take_in=incoming.take_in):
        take_in(changes, inlet, queue, messages)
        numbers.extend(json.loads(each.body)["n"] for each in messages)

    numbers = []
    monkeypatch.setattr(incoming, "take_in", take_in)
    queue, received = feed(scheduler, outside, {**QUORUM, **limit}, max_backlog=50)
    for n in range(400):
        outside.send("", queue, b'{"n": %d}' % n)
    nth(received, 400)
    assert numbers == list(range(400))


def test_a_stream_is_refused(scheduler, outside):
    queue, _ = feed(scheduler, outside, {"x-queue-type": "stream"})

    def is_refused():
        outside.send("", queue, b"{}")
        return "is a stream" in (scheduler.feeds()[0].problem or "")

    wait_until(is_refused, 60)
    assert scheduler.runs() == []


def test_large_messages_are_fetched_a_few_at_a_time(scheduler, outside, monkeypatch):
    monkeypatch.setattr(inlet_reader, "MOST_BYTES", 100_000)
    outside.channel().queue_declare(queue := outside.name("in"), durable=True, arguments=QUORUM)
    for n in range(60):
        outside.send("", queue, json.dumps({"n": n, "pad": "x" * 50_000}).encode(), message_id="m")
    outside.confirm()
    _, received = feed(scheduler, outside, QUORUM)
    nth(received, 60)
    assert sorted(json.loads(each.body)["n"] for each in received) == list(range(60))
    [reader] = scheduler.runtime.engine.receive._readers.values()
    # The last message may be stored before the reader has subscribed again.
    assert wait_until(lambda: reader._prefetch == inlet_reader.FEW)


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
def test_reminders_by_message_outlive_a_killed_scheduler(
    store_url, amqp_url, namespace, outside, processes
):
    settings = {"DB": store_url, "BROKER": amqp_url, "NAMESPACE": namespace}
    env = environment(AMQP_URL=amqp_url, **{f"DISPATCHER_{k}": v for k, v in settings.items()})

    def produce(lines):
        command = ["node", ROOT / "examples/node-consumer/producer.js", queue]
        subprocess.run(command, input="\n".join(lines), text=True, env=env, check=True, timeout=90)

    def schedule(numbers, due):
        time = due.isoformat()
        return [f'schedule r{n} {time} {{"n":{n},"due":"{time}"}}' for n in numbers]

    with Scheduler(store_url) as admin:
        queue, received = feed(admin, outside)
        first = processes.spawn([DISPATCHER, "run"], env=env)
        processes.wait_for(first, lambda: outside.consumers(queue), "the feed's reader")
        second = processes.spawn([DISPATCHER, "run"], env=env)
        # Those that are not moved or cancelled can be due at any time without racing a message.
        soon = datetime.now(UTC) + timedelta(seconds=5)
        far = soon + timedelta(days=1)
        produce(schedule(range(600), far) + schedule(range(600, 1000), soon))
        processes.kill(first)
        moved = datetime.now(UTC) + timedelta(seconds=10)
        produce([*(f"cancel r{n}" for n in range(300)), *schedule(range(300, 600), moved)])
        processes.wait_for(second, lambda: len(received) >= 700, "the reminders")
        wait_until(lambda: not admin.runs(state=["waiting", "pending"]), 60, "every run to end")

        # The killed scheduler may have published a run without recording that.
        by_run = {each.properties["message_id"]: each for each in reversed(received)}
        sent = [(json.loads(each.body), each.at) for each in by_run.values()]
        assert sorted(body["n"] for body, _ in sent) == list(range(300, 1000))
        assert all(datetime.fromisoformat(body["due"]).timestamp() <= at for body, at in sent)
        assert len(admin.runs(state="delivered", limit=2000)) == 700
        assert len(admin.runs(state="cancelled", limit=2000)) == 300


def test_a_cancel_by_message_reaches_a_delay(scheduler, outside, namespace, clock):
    received = outside.listen(outside.name("queue"), target := outside.name("target"))
    scheduler.apply({"delays": {(name := outside.name("later")): {"forward_to": target}}})
    wait_until(lambda: outside.consumers(outside.name(f"delays.{name}")))
    for body, key in ((b"old", "a"), (b"gone", "b"), (b"new", "a")):
        outside.send(name, "key", body, headers={"dispatcher-key": key, "x-delay": 3_600_000})
    outside.send(name, "", b"", headers={"dispatcher-key": "b", "dispatcher-action": "cancel"})
    wait_until(lambda: scheduler.runs(state="cancelled"))
    clock.skip(hours=2)
    wait_until(lambda: not scheduler.runs(state=["waiting", "pending"]))
    assert (nth(received, 1).body, len(scheduler.runs(state="delivered"))) == (b"new", 1)


def test_what_the_broker_dead_letters_is_kept_and_can_be_replayed(
    scheduler, outside, amqp_url, namespace
):
    names, rejected = Namespace(namespace), []
    with closing(open_broker(amqp_url).connect("test")) as link:
        names.declare_jobs(link, "default")
        subscription = link.consume(queue := names.jobs("default"), 1, rejected.extend)
        link.publish([Message("", queue, b"junk", {"headers": {"n": 1}})])()
        subscription.reject([wait_until(lambda: rejected)[0].tag])
        assert "rejected it" in dead_letters(scheduler, 1)[b"junk"]
        # RabbitMQ 4 would drop a message that was looked at this often.
        looks = [scheduler.get_dead_letter(scheduler.dead_letters()[0]) for _ in range(25)]
        assert {letter.queue for letter in looks} == {queue}

        assert scheduler.replay_dead_letters(all=True) == 1
        wait_until(lambda: len(rejected) == 2 and not scheduler.dead_letters())
        assert (rejected[1].message.body, rejected[1].message.properties["headers"]) == (
            b"junk",
            {"n": 1},
        )


def test_a_replay_that_no_queue_takes_keeps_its_letter(scheduler, outside):
    queue, _ = feed(scheduler, outside)
    outside.send("", queue, b"junk")
    dead_letters(scheduler, 1)
    outside.channel().queue_delete(queue)
    wait_until(lambda: "there is no queue" in (scheduler.feeds()[0].problem or ""))
    scheduler.replay_dead_letters(all=True)
    wait_until(lambda: "a replay failed: there is no queue" in scheduler.dead_letters()[0].reason)
    assert not scheduler.dead_letters()[0].replaying


def test_a_retired_stores_queue_does_not_keep_heartbeats(sqlite_url, amqp_url, namespace, outside):
    names = Namespace(namespace)
    with Scheduler(sqlite_url, amqp_url, namespace=namespace) as retired:
        retired.start()
        reports, results = names.reports(retired.store.id), names.results(retired.store.id)
    with closing(open_broker(amqp_url).connect("test")) as link:
        beats = [Message(names.heartbeats, "", b"beat", {"expiration": "50"})] * 50
        assert not any(link.publish([Message("", results, b"unread", {}), *beats])())
        wait_until(lambda: link.queue_status(reports, is_ours=False).ready == 0, 90)
