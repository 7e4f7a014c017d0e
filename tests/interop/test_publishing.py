"""Jobs that publish and expect no reply."""

import json
from datetime import datetime, timedelta

import pytest

from dispatcher import Every
from dispatcher.common.errors import InvalidInput
from tests.interop.outside import in_state, nth, on_both_stores
from tests.support.waiting import wait_until


def test_a_trigger_publishes_to_an_exchange_with_the_users_headers(scheduler, outside, clock):
    received = outside.listen(outside.name("queue"), exchange := outside.name("billing"), "day.*")
    publish = {
        "exchange": exchange,
        "routing_key": "day.{run_id}",
        "headers": {"__TypeId__": "CloseDay", "regions": ["eu", 7]},
        "properties": {"app_id": "billing", "expiration": 600_000},
    }
    scheduler.add_job("close", publish=publish, data={"as_of": "{scheduled_for}", "n": 1})
    start = clock.now() + timedelta(hours=1)
    scheduler.add_trigger("daily", "close", Every("1d", start=start), data={"n": 2})
    clock.skip(hours=1)

    message = nth(received, 1)
    run = in_state(scheduler, message.properties["message_id"], "delivered")
    due = message.headers.pop("dispatcher-scheduled-for")
    assert datetime.fromisoformat(due) == run.scheduled_for == start
    assert message.routing_key == f"day.{run.id}"
    assert json.loads(message.body) == {"as_of": due, "n": 2}
    assert message.headers == {
        "__TypeId__": "CloseDay",
        "regions": ["eu", 7],
        "dispatcher-job": "close",
        "dispatcher-trigger": "daily",
        "dispatcher-attempt": 1,
    }
    expected = {"app_id": "billing", "expiration": "600000", "delivery_mode": 2}
    assert expected.items() <= message.properties.items()
    assert "reply_to" not in message.properties


@on_both_stores
def test_a_missing_exchange_or_queue_waits_and_delays_nothing_else(scheduler, outside, clock):
    exchange, queue = outside.name("no-exchange"), outside.name("no-queue")
    received = outside.listen(present := outside.name("present"))
    scheduler.add_job("no-exchange", publish={"exchange": exchange, "routing_key": "k"})
    scheduler.add_job("no-queue", publish={"routing_key": queue})
    scheduler.add_job("fine", publish={"routing_key": present})
    # In standby, so that the good and the bad are published in one batch.
    scheduler.standby()
    fine = scheduler.enqueue_many("fine", [{}] * 10)
    stuck = {exchange: scheduler.enqueue("no-exchange"), queue: scheduler.enqueue("no-queue")}
    fine += scheduler.enqueue_many("fine", [{}] * 10)
    scheduler.start()

    for run in fine:
        run.result("60s")
    for name, run in stuck.items():
        wait_until(lambda run=run: run.record().reason == "unroutable")
        assert run.record().state == "pending"
        assert name in run.record().detail
    nth(received, 20)
    assert [each.properties["message_id"] for each in received] == [run.id for run in fine]
    assert outside.consumers(queue) is None
    assert not outside.has_exchange(exchange)

    late = {exchange: outside.listen(outside.name("bound"), exchange), queue: outside.listen(queue)}
    clock.skip(minutes=1)
    for name, run in stuck.items():
        assert nth(late[name], 1).properties["message_id"] == run.id
        assert in_state(scheduler, run, "delivered").attempt == 1


@pytest.mark.parametrize(("misfire", "days_sent"), [("fire_once", [0, 6]), ("fire_all", range(7))])
def test_a_queue_that_is_missing_for_a_week_gets_what_the_misfire_policy_says(
    scheduler, outside, clock, misfire, days_sent
):
    queue = outside.name("away")
    start = clock.now() + timedelta(days=1)
    days = [start + timedelta(days=day) for day in range(7)]
    scheduler.add_job("tick", publish={"routing_key": queue})
    scheduler.add_trigger("daily", "tick", Every("1d", start=start), misfire=misfire)
    for day in days:
        clock.skip(days=1)
        wait_until(lambda day=day: any(r.reason for r in scheduler.runs(since=day)), what=str(day))

    received = outside.listen(queue)
    clock.skip(minutes=10)
    wait_until(lambda: not scheduler.runs(state=["waiting", "pending"]))

    nth(received, len(days_sent))
    sent = sorted(datetime.fromisoformat(m.headers["dispatcher-scheduled-for"]) for m in received)
    assert sent == [days[day] for day in days_sent]
    skipped = [
        day
        for run in scheduler.runs(state="skipped")
        for day in days
        if run.scheduled_for <= day <= run.until and run.reason == "misfire"
    ]
    assert sorted(skipped + sent) == days


def test_data_that_the_format_cannot_carry_is_refused_wherever_it_is_given(scheduler):
    publish, data = {"routing_key": "q"}, {"ratio": float("nan")}
    scheduler.add_job("job", publish=publish)
    for give in (
        lambda: scheduler.add_job("other", publish=publish, data=data),
        lambda: scheduler.add_trigger("trigger", "job", Every("1h"), data=data),
        lambda: scheduler.enqueue("job", data),
        lambda: scheduler.fire("job", data),
    ):
        with pytest.raises(InvalidInput, match="JSON cannot carry"):
            give()
    assert (len(scheduler.jobs()), scheduler.triggers(), scheduler.runs()) == (1, [], [])


def test_a_job_cannot_change_to_a_format_that_its_triggers_data_does_not_fit(scheduler):
    scheduler.add_job("job", publish={"routing_key": "q", "format": "msgpack"})
    scheduler.add_trigger("trigger", "job", Every("1h"), data={"raw": b"\xff"})
    with pytest.raises(InvalidInput, match="JSON cannot carry"):
        scheduler.add_job("job", publish={"routing_key": "q"})
