"""Scheduling by message, as RabbitMQ's delayed-message plugin did."""

import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pika.data import LongLong

from dispatcher import Scheduler
from dispatcher.common.errors import StoreUnavailable
from dispatcher.lifecycle.change_set import ChangeSet
from tests.interop.outside import (
    DISPATCHER,
    dead_letters,
    environment,
    in_state,
    nth,
    on_both_stores,
)
from tests.support.waiting import wait_until


class Delay:
    """A delay, and a queue that is bound to the exchange it forwards to."""

    def __init__(self, outside, namespace, word="later"):
        self._outside = outside
        self.name, self.target = outside.name(word), outside.name(f"{word}.target")
        self.job = f"delays/{self.name}"
        self.queue = outside.name(f"delays.{namespace}.{word}")
        self.entry = {"delays": {self.name: {"forward_to": self.target}}}
        self.received = outside.listen(outside.name(f"{word}.queue"), self.target)

    def open_on(self, scheduler):
        scheduler.apply(self.entry)
        self.wait_for_intake()
        return self

    def wait_for_intake(self):
        wait_until(lambda: self._outside.consumers(self.queue), 90, "the delay's consumer")

    def send(self, body, delay=None, routing_key="key", **properties):
        if delay is not None:
            properties["headers"] = {"x-delay": delay}
        self._outside.send(self.name, routing_key, body, **properties)


@pytest.fixture
def delay(scheduler, outside, namespace):
    return Delay(outside, namespace).open_on(scheduler)


def held(scheduler, count):
    wait_until(lambda: len(scheduler.runs(state="waiting")) == count, what=f"{count} held")
    return scheduler.runs(state="waiting")


def typed(value):
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return list(map(typed, value)) if isinstance(value, list) else (type(value), str(value))


@on_both_stores
def test_a_message_is_held_for_years_and_then_forwarded_unchanged(scheduler, delay, clock):
    ten_years = timedelta(days=3650)
    properties = {
        "headers": {
            "x-delay": LongLong(ten_years // timedelta(milliseconds=1)),
            "long": LongLong(1),
            "int": 1,
            "price": Decimal("19.90"),
            "mixed": [True, None, 1.5, b"\xff", "é", {"at": datetime(2020, 1, 2, tzinfo=UTC)}],
        },
        "content_type": "image/png",
        "content_encoding": "gzip",
        "delivery_mode": 1,
        "priority": 0,
        "correlation_id": "c",
        "reply_to": "theirs",
        "expiration": "600000",
        "message_id": "m",
        "timestamp": 1,
        "type": "t",
        "app_id": "a",
    }
    before = clock.now()
    delay.send(b"\x89\x00{run_id}", routing_key="a.é.{run_id}", **properties)
    [run] = held(scheduler, 1)
    assert run.job == delay.job
    assert before + ten_years <= run.scheduled_for <= clock.now() + ten_years
    assert not delay.received

    clock.skip(days=3650)
    message = nth(delay.received, 1)
    assert (message.exchange, message.routing_key) == (delay.target, "a.é.{run_id}")
    assert message.body == b"\x89\x00{run_id}"
    assert typed(message.properties) == typed(properties)


def test_missing_zero_and_negative_delays_go_at_once_and_text_is_a_number(scheduler, delay, clock):
    delay.send(b"text", "3600000")
    at = (clock.now() + timedelta(hours=2)).isoformat()
    delay.send(b"absolute", headers={"x-deliver-at": at})
    for body, milliseconds in [(b"missing", None), (b"zero", 0), (b"negative", -5000)]:
        delay.send(body, milliseconds)

    nth(delay.received, 3)
    held(scheduler, 2)
    assert [message.body for message in delay.received] == [b"missing", b"zero", b"negative"]
    assert delay.received[0].properties == {}
    # Skipping time in the middle of a publish would end the scheduler's lease on it.
    wait_until(lambda: len(scheduler.runs(state="delivered")) == 3)
    clock.skip(hours=1)
    assert nth(delay.received, 4).body == b"text"
    wait_until(lambda: len(scheduler.runs(state="delivered")) == 4)
    held(scheduler, 1)
    clock.skip(hours=1)
    assert nth(delay.received, 5).body == b"absolute"


def test_a_held_message_can_be_listed_and_cancelled(scheduler, delay, clock):
    delay.send(b"unwanted", 3_600_000)
    delay.send(b"wanted", 3_600_001)
    runs = {scheduler.get_run(run).data["body"]: run for run in held(scheduler, 2)}
    assert scheduler.cancel(runs[b"unwanted"]) == "cancelled"
    clock.skip(hours=2)
    assert nth(delay.received, 1).body == b"wanted"
    in_state(scheduler, runs[b"wanted"], "delivered")
    assert scheduler.get_run(runs[b"unwanted"]).state == "cancelled"


def test_bad_messages_are_set_aside_and_block_nothing(scheduler, outside, delay):
    delay.send(b"unreadable", "5s")
    delay.send(large := bytes(2**20 + 1), 1)
    delay.send(b"too far", LongLong(2**62))
    delay.send(b"good", 1)

    assert nth(delay.received, 1).body == b"good"
    reasons = dead_letters(scheduler, 3)
    assert reasons[b"unreadable"] == "x-delay is '5s'; give a number of milliseconds"
    assert "over the limit of 1 MiB" in reasons[large]
    assert "after the year 9998" in reasons[b"too far"]
    assert len(scheduler.runs()) == 1


def test_a_due_message_that_no_queue_takes_waits_for_one(scheduler, outside, delay):
    outside.channel().exchange_delete(delay.target)
    delay.send(b"patient", 1, user_id=outside.login)
    wait_until(lambda: [run.reason for run in scheduler.runs()] == ["unroutable"])
    received = outside.listen(outside.name("new"), delay.target)
    message = nth(received, 1)
    assert message.body == b"patient"
    assert message.properties == {"headers": {"x-delay": 1, "dispatcher-user-id": outside.login}}


def test_a_binding_back_to_the_delay_does_not_loop(scheduler, outside, delay):
    outside.channel().exchange_bind(delay.name, delay.target, "#")
    delay.send(b"once", 1)
    assert "again, for ever" in dead_letters(scheduler, 1).popitem()[1]
    assert (nth(delay.received, 1).body, len(scheduler.runs())) == (b"once", 1)


def test_two_delays_that_forward_to_each_other_do_not_loop(scheduler, outside, namespace):
    one, other = Delay(outside, namespace, "one"), Delay(outside, namespace, "other")
    scheduler.apply(
        {"delays": {one.name: {"forward_to": other.name}, other.name: {"forward_to": one.name}}}
    )
    one.wait_for_intake()
    one.send(b"circling")
    assert "again, for ever" in dead_letters(scheduler, 1).popitem()[1]


def test_a_removed_delay_takes_in_nothing_and_loses_nothing(scheduler, outside, delay):
    scheduler.remove_job(delay.job, cancel_runs=True)
    delay.send(b"at once")
    wait_until(lambda: outside.consumers(delay.queue) == 0)
    delay.send(b"afterwards")
    outside.confirm()
    assert scheduler.runs() == []

    delay.open_on(scheduler)
    nth(delay.received, 2)
    assert {message.body: message.properties for message in delay.received} == {
        b"at once": {},
        b"afterwards": {},
    }


def test_a_name_that_is_taken_is_reported_and_stops_no_other_delay(scheduler, outside, namespace):
    taken = Delay(outside, namespace, "a-taken")
    outside.channel().exchange_declare(taken.name, "direct", durable=True)
    scheduler.apply(taken.entry)
    free = Delay(outside, namespace, "free").open_on(scheduler)
    free.send(b"fine")
    assert nth(free.received, 1).body == b"fine"

    def problems():
        return [
            each.problem for each in scheduler.feeds() if each.job == taken.job and each.problem
        ]

    assert "choose another name" in wait_until(problems)[0]
    assert not any(node.problems for node in scheduler.workers())
    outside.channel().exchange_delete(taken.name)
    taken.wait_for_intake()
    wait_until(lambda: not problems())


def test_a_message_is_not_acked_while_it_cannot_be_committed(
    scheduler, outside, delay, monkeypatch
):
    write, failures = ChangeSet.write, []

    def fail_new_runs(changes):
        if changes.new_runs:
            failures.append(changes)
            raise StoreUnavailable("the store is away")
        return write(changes)

    with monkeypatch.context() as outage:
        outage.setattr(ChangeSet, "write", fail_new_runs)
        delay.send(b"kept", 1)
        wait_until(lambda: len(failures) > 1)
        scheduler.shutdown()
    assert scheduler.runs() == []

    scheduler.start()
    message = nth(delay.received, 1)
    assert (message.body, message.headers) == (b"kept", {"x-delay": 1})


@on_both_stores
def test_ten_thousand_messages_survive_a_killed_scheduler(
    store_url, amqp_url, namespace, outside, processes
):
    count, delay = 10_000, Delay(outside, namespace)
    settings = environment(
        DISPATCHER_DB=store_url, DISPATCHER_BROKER=amqp_url, DISPATCHER_NAMESPACE=namespace
    )
    with Scheduler(store_url) as store:
        store.apply(delay.entry)
    first = processes.spawn([DISPATCHER, "run"], env=settings)
    delay.wait_for_intake()

    sent, due = {}, {}

    def send(numbers):
        for number in numbers:
            milliseconds = number * 7 % 3000
            headers = {"x-delay": milliseconds, "number": number}
            properties = {"message_id": str(number), "delivery_mode": 2, "headers": headers}
            sent[number] = (f"order.{number % 10}", b"\xff%d" % number, properties)
            due[number] = time.time() + milliseconds / 1000
            outside.send(delay.name, *sent[number][:2], **properties)

    send(range(3000))
    nth(delay.received, 100)
    # It dies with some messages forwarded, some held, and more arriving.
    send(range(3000, 7000))
    first.kill()
    send(range(7000, count))
    outside.confirm()
    assert first.wait() == -9
    processes.spawn([DISPATCHER, "run"], env=settings)

    def all_have_arrived():
        received = delay.received
        return len(received) >= count and len({m.body for m in received[:]}) == count

    wait_until(all_have_arrived, 150)
    for message in delay.received[:]:
        number = message.headers["number"]
        assert (message.routing_key, message.body, message.properties) == sent[number]
        assert message.at >= due[number]
