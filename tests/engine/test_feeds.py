"""Feeds and dead letters, on both stores and the in-process broker."""

import json
from base64 import b64encode
from decimal import Decimal

import msgpack
import pytest

from consumers import Context, handler
from dispatcher import InvalidInput, NotFound
from dispatcher.broker.interface import Delivery, Message, Queue
from dispatcher.engine.repeats import Repeats, mark_of
from dispatcher.engine.services import receive_messages
from dispatcher.testing import ManualScheduler
from tests.support.waiting import wait_until


@handler(name="feeds.echo")
def echo(context: Context, **data):
    return data


class Producer:
    def __init__(self, scheduler):
        self.scheduler, self.link = scheduler, scheduler.broker.connect("producer")
        self.link.declare_queue(Queue("orders"))

    def send(self, body=b"", headers=None, **properties):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        message = Message("", "orders", body, {"headers": headers or {}, **properties})
        assert self.link.publish([message])() == [None]

    @property
    def waiting(self):
        return self.link.queue_status("orders").ready


@pytest.fixture
def scheduler(db_url, monkeypatch):
    monkeypatch.setattr(receive_messages, "TEND_EVERY_SECONDS", 0)
    with ManualScheduler(db_url, retention="30d") as manual:
        yield manual


@pytest.fixture
def producer(scheduler):
    made = Producer(scheduler)
    scheduler.add_feed("orders", echo)
    return made


def results(scheduler):
    scheduler.run_due()
    return [run.result for run in reversed(scheduler.runs(state="succeeded"))]


def test_each_format_becomes_a_run_of_the_feeds_job_and_no_other(scheduler, producer):
    event = {"specversion": "1.0", "id": "e1", "source": "/shop", "type": "made"}
    producer.send({"n": 0, "job": "other"}, {"dispatcher-job": "other"}, message_id="m", priority=9)
    producer.send(b'\xef\xbb\xbf {"n": 1}\r\n', content_type="text/plain")
    producer.send('{"n": 2}'.encode("utf-16"))
    producer.send(msgpack.packb({"n": b"3"}))
    producer.send({**event, "data": {"n": 4}})
    producer.send({**event, "data_base64": b64encode(b'{"n": 5}').decode()})
    producer.send({"n": 6}, {f"cloudEvents_{name}": value for name, value in event.items()})
    producer.send()
    others = [{"n": n} for n in (1, 2, b"3", 4, 5, 6)]
    assert results(scheduler) == [{"n": 0, "job": "other"}, *others, {}]
    runs = [scheduler.get_run(run) for run in reversed(scheduler.runs())]
    assert (runs[0].meta, runs[0].priority) == ({"feed": "orders", "message_id": "m"}, 0)
    assert runs[4].meta["event"] == runs[6].meta["event"] == {k: event[k] for k in list(event)[1:]}
    assert "by a message to its feed" in str(scheduler.why(runs[0].id))


@pytest.mark.parametrize(
    ("body", "headers", "reason"),
    [
        (b"hello", {}, "not readable JSON or msgpack"),
        (b"\x81\xa1", {}, "not readable JSON or msgpack"),
        (b"[" * 100_000, {}, "not readable JSON or msgpack"),
        (b"[1]", {}, "send an object"),
        (msgpack.packb({1: 2}), {}, "keys must be text"),
        (b'{"n": "\\ud800"}', {}, "not valid Unicode"),
        (b'{"n": "%s"}' % bytes(b"x" * 2**20), {}, "over the limit of 1 MiB"),
        (bytes(2**23 + 1), {}, "limited to 1 MiB"),
        (b"{}", {"x-delay": "5s"}, "number of milliseconds"),
        (b"{}", {"dispatcher-key": "k" * 300}, "too long"),
        (b"{}", {"dispatcher-key": b"\xff"}, "dispatcher-key"),
        (b"{}", {"dispatcher-action": "cancel"}, "needs the header dispatcher-key"),
        (b"{}", {"dispatcher-action": "drop", "dispatcher-key": "k"}, 'send "cancel"'),
        (b"{}", {"dispatcher-job": "feeds.echo"}, "circle for ever"),
    ],
    ids=range(14),
)
def test_a_bad_message_is_a_dead_letter_and_blocks_nothing(manual_scheduler, body, headers, reason):
    producer = Producer(scheduler := manual_scheduler)
    scheduler.add_feed("orders", echo)
    producer.send(body, headers)
    producer.send({"n": 1})
    assert results(scheduler) == [{"n": 1}]
    [letter] = map(scheduler.get_dead_letter, scheduler.dead_letters())
    assert (letter.queue, letter.body) == ("orders", body)
    assert reason in letter.reason


def test_messages_with_a_key_act_in_order_even_when_they_come_together(scheduler, producer):
    def schedule(key, minutes):
        producer.send({"n": [key, minutes]}, {"dispatcher-key": key, "x-delay": minutes * 60_000})

    def cancel(key):
        producer.send(b"ignored", {"dispatcher-key": key, "dispatcher-action": "cancel"})

    for together in (True, False):
        for step, *values in [
            (schedule, "moved", 1),
            (schedule, "cancelled", 1),
            (cancel, "again"),
            (schedule, "again", 1),
            (schedule, "moved", 5),
            (cancel, "cancelled"),
            (cancel, "again"),
            (schedule, "again", 2),
        ]:
            step(*values)
            together or scheduler.run_due()
        before = len(results(scheduler))
        scheduler.advance("4m")
        assert results(scheduler)[before:] == [{"n": ["again", 2]}]
        scheduler.advance("1m")
        assert len(results(scheduler)) == before + 2
    assert "a message to feed orders" in str(scheduler.why(scheduler.runs(state="cancelled")[0].id))


@pytest.mark.parametrize("held_by", ["no worker", "pause", "overlap", "limit"])
def test_a_feed_stops_reading_behind_a_backlog(scheduler, producer, held_by):
    scheduler.add_limit("api", max_concurrent=1)
    options = {"overlap": {"overlap": "wait"}, "limit": {"limit": "api"}}.get(held_by, {})
    scheduler.add_job("job", echo, **options)
    scheduler.add_feed("orders", "job", max_backlog=10)
    if held_by == "pause":
        scheduler.pause("job")
    with scheduler.workers_away():
        for n in range(60):
            producer.send({"n": n})
        scheduler.run_due()
        assert producer.waiting >= 30
        assert [feed.state for feed in scheduler.feeds()] == ["full"]
    scheduler.resume("job")
    for _ in range(6):
        scheduler.advance("1s")
    assert sorted(each["n"] for each in results(scheduler)) == list(range(60))


def test_a_key_still_reaches_its_run_after_the_feed_has_got_another_job(scheduler, producer):
    later = {"x-delay": 60_000}
    for key in ("moved", "cancelled"):
        producer.send({"n": key}, {"dispatcher-key": key, **later})
    scheduler.run_due()
    scheduler.add_job("new", echo)
    scheduler.add_feed("orders", "new")
    producer.send({"n": "new"}, {"dispatcher-key": "moved", **later})
    producer.send(b"", {"dispatcher-key": "cancelled", "dispatcher-action": "cancel"})
    scheduler.advance("2m")
    assert results(scheduler) == [{"n": "new"}]


def test_a_messages_fields_are_converted_or_left_out(scheduler, producer):
    @handler(name="feeds.typed")
    def typed(quantity: int, total: Decimal, gift: bool = True):
        return [quantity * 2, str(total), gift]

    scheduler.add_feed("orders", typed)
    producer.send(b'{"quantity": "21", "total": 12345678901234567.89, "gift": "false", "new": 1}')
    producer.send({"quantity": [1], "total": 1.5})
    assert results(scheduler) == [[42, "12345678901234567.89", False]]
    assert "'quantity'" in scheduler.runs(state="failed")[0].error


def test_a_letters_header_can_be_mended(scheduler, producer):
    producer.send({"n": 1}, {"x-delay": "5s", "dispatcher-action": "run"})
    scheduler.run_due()
    mended = {"x-delay": "5000", "dispatcher-action": None}
    scheduler.replay_dead_letters(*scheduler.dead_letters(), headers=mended)
    assert results(scheduler) == []
    scheduler.advance("5s")
    assert results(scheduler) == [{"n": 1}]


def test_runs_for_later_are_no_backlog(scheduler, producer):
    scheduler.add_feed("orders", echo, max_backlog=5)
    for _ in range(30):
        producer.send({}, {"x-delay": 60_000})
    scheduler.run_due()
    assert (producer.waiting, len(scheduler.runs())) == (0, 30)


def test_a_feed_that_cannot_be_read_says_so_and_takes_nothing(scheduler, producer):
    def problems():
        scheduler.run_due()
        return " ".join(f.message for f in scheduler.doctor() if f.check == "feeds")

    theirs = []
    other = producer.link.consume("orders", 1, theirs.extend)
    scheduler.add_feed("odrers", echo)
    scheduler.add_feed("dispatcher.jobs.default", echo)
    for n in range(3):
        producer.send({"n": n})
    for cause in ("has another consumer", "there is no queue 'odrers'", "Dispatcher's own"):
        assert cause in problems()
    assert (results(scheduler), producer.waiting) == ([], 2)
    other.close()
    assert len(results(scheduler)) == 3
    assert "another consumer" not in problems()


def test_a_feed_is_a_definition_like_any_other(scheduler, producer):
    file = {"source": "s", "jobs": {"job": {"handler": echo.name}}}
    with pytest.raises(NotFound, match="did you mean 'job'"):
        scheduler.apply(file | {"feeds": {"orders": {"job": "jbo"}}})
    scheduler.apply(file | {"feeds": {"orders": {"job": "job"}}})
    with pytest.raises(InvalidInput, match="feed 'orders' uses it"):
        scheduler.remove_job("job")
    assert [(c.kind, c.action) for c in scheduler.apply(file, prune=True).changes] == [
        ("feed", "removed")
    ]
    producer.send({"n": 1})
    assert (results(scheduler), producer.waiting) == ([], 1)
    scheduler.remove_job("job")


def test_dead_letters_are_replayed_mended_purged_and_pruned(scheduler, producer):
    scheduler.add_job("job", echo, per="tenant")
    scheduler.add_feed("orders", "job")
    for body in (b'{"n": 1}', b'{"n": 2,}', b"junk", b"more junk"):
        producer.send(body, {"CC": ["elsewhere"]}, expiration="60000")
    scheduler.run_due()
    old, junk, garbled, laneless = scheduler.dead_letters("orders")
    assert "has per = 'tenant'" in laneless.reason
    with pytest.raises(InvalidInput, match="say which"):
        scheduler.purge_dead_letters()
    with pytest.raises(NotFound, match="no dead letter 'nope'"):
        scheduler.purge_dead_letters(junk, "nope")
    assert scheduler.purge_dead_letters(all=True, dry_run=True) == 4

    scheduler.add_job("job", echo)
    scheduler.replay_dead_letters(laneless)
    scheduler.replay_dead_letters(garbled, body=b'{"n": 2}')
    scheduler.purge_dead_letters(junk)
    assert results(scheduler) == [{"n": 1}, {"n": 2}]
    assert scheduler.replay_dead_letters(queue="orders") == 1
    scheduler.run_due()
    [again] = scheduler.dead_letters()
    assert (again.id != old.id, again.reason) == (True, old.reason)
    scheduler.advance("31d")
    assert scheduler.dead_letters() == []


@pytest.mark.parametrize("stop", ["shutdown", "new definition"])
def test_a_message_given_back_in_an_orderly_stop_is_no_repeat(scheduler, producer, stop):
    producer.send({"n": 1}, message_id="reused")
    assert results(scheduler) == [{"n": 1}]
    producer.send({"n": 1}, message_id="reused")
    receive = scheduler.runtime.engine.receive
    wait_until(lambda: receive._readers["feed orders"].arrived)
    if stop == "shutdown":
        receive.close()
    else:
        scheduler.add_feed("orders", echo, max_backlog=500)
        receive._store_arrived(receive._readers["feed orders"])
    assert producer.waiting == 1
    assert results(scheduler) == [{"n": 1}] * 2


def delivered(*messages, redelivered=True):
    return [Delivery(each, tag, redelivered) for tag, each in enumerate(messages, 1)]


def message(message_id, body=b"", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Message("", "q", body, {"message_id": message_id, "headers": headers})


A, B = message("a"), message("b")
SET = message("7", dispatcher_key="7")
UNSET = message("7", dispatcher_key="7", dispatcher_action="cancel")


@pytest.mark.parametrize(
    ("seen", "arrived", "repeats"),
    [
        ([A, B], delivered(message("a", x_delivery_count=1), B, message("c")), {1, 2}),
        ([A], delivered(A, redelivered=False), set()),
        ([A], delivered(message("a", b"other"), message("a", x_delay=5)), set()),
        ([A], delivered(A, A), {1}),
        ([message(None)], delivered(message(None)), set()),
        ([SET, UNSET], delivered(SET, UNSET, SET), {1, 2}),
        ([SET, UNSET], delivered(SET), set()),
        ([SET, UNSET], delivered(UNSET, SET), {1}),
    ],
)
def test_only_a_redelivered_message_that_was_seen_is_a_repeat(seen, arrived, repeats):
    known = Repeats(filter(None, map(mark_of, seen)))
    assert known.among(arrived) == known.among(arrived) == repeats
