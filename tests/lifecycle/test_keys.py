"""What a call does when its key has a run already."""

from datetime import timedelta

import pytest

from consumers import Context, handler
from dispatcher import InvalidInput, NotFound, RunRequest
from dispatcher.protocol.messages import PackedRequest
from dispatcher.testing import ManualScheduler
from tests.engine.scripted_cluster import Scripted
from tests.support import sample_handlers as handlers
from tests.support.run_history import at


@pytest.fixture(autouse=True)
def job(request):
    if "scheduler" in request.fixturenames:
        request.getfixturevalue("scheduler").add_job("j", "note")


def data_run():
    return [context.data for context in handlers.calls]


def test_a_key_belongs_to_its_job(scheduler):
    scheduler.add_job("refund", "note")
    email = scheduler.enqueue("j", {"what": "email"}, key="order-7", after="2h")
    refund = scheduler.enqueue("refund", {"what": "refund"}, key="order-7", after="1h")
    assert email.created and refund.created
    for ask in (scheduler.cancel, scheduler.get_run):
        with pytest.raises(InvalidInput, match="several jobs have the key 'order-7': j, refund"):
            ask(key="order-7")
    assert "'j' has this key too" in str(scheduler.why("order-7"))
    assert scheduler.move(key="order-7", job="refund", after="3h") == refund
    scheduler.advance("3h")
    assert data_run() == [{"what": "email"}, {"what": "refund"}]
    assert scheduler.get_run(key="order-7", job="j").result == {"what": "email"}
    with pytest.raises(InvalidInput, match="several jobs"):
        scheduler.get_run(key="order-7")
    with pytest.raises(NotFound, match="no run of job 'j' has the key 'other'"):
        scheduler.get_run(key="other", job="j")
    for ask in (scheduler.cancel, scheduler.get_run):
        with pytest.raises(NotFound, match="no job 'refnud'; did you mean 'refund'"):
            ask(key="order-7", job="refnud")
    assert scheduler.cancel(key="order-7", job=follow) == "not_found"


@pytest.mark.parametrize(
    ("options", "data", "due", "priority"),
    [
        ({"after": "3h"}, 2, "2h", 0),
        ({"after": "1h"}, 2, "1h", 0),
        ({"at": at("3h")}, 2, "3h", 0),
        ({"after": "3h", "on_duplicate": "replace"}, 2, "3h", 9),
        ({"on_duplicate": "replace"}, 2, "0s", 9),
        ({"after": "1h", "on_duplicate": "keep"}, 1, "2h", 0),
    ],
)
def test_an_unpublished_run_takes_the_call(scheduler, options, data, due, priority):
    first = scheduler.enqueue("j", {"n": 1}, key="k", after="2h")
    again = scheduler.enqueue("j", {"n": 2}, key="k", priority=9, **options)
    assert (again, first.created, again.created) == (first, True, False)
    scheduler.advance("4h")
    [run] = scheduler.runs()
    assert (run.result, run.started_at, run.priority) == ({"n": data}, at(due), priority)
    assert "1 later call with its key, 'k', was merged into it" in str(scheduler.why("k"))


@pytest.mark.parametrize(
    ("on_duplicate", "data", "follows"),
    [
        ("merge", {"b": 2, "a": 1}, False),
        ("merge", {"a": True, "b": 2}, True),
        ("replace", {"a": 1, "b": 2}, True),
        ("keep", {"a": 0}, False),
    ],
)
def test_a_published_run_keeps_its_data(scheduler, on_duplicate, data, follows):
    first = scheduler.enqueue("j", {"a": 1, "b": 2}, key="k")
    with scheduler.workers_away():
        scheduler.run_due()
        again = scheduler.enqueue("j", data, key="k", on_duplicate=on_duplicate)
        assert (again.created, again != first) == (follows, follows)
    scheduler.run_due()
    assert data_run() == [{"a": 1, "b": 2}, *[data] * follows]


def test_a_successor_waits_through_retries_and_takes_later_calls(scheduler):
    scheduler.add_job("j", "fail", retries=1, backoff="1h")
    first = scheduler.enqueue("j", {"until_attempt": 2}, key="k")
    scheduler.run_due()
    second = scheduler.enqueue("j", {"until_attempt": 0}, key="k")
    assert scheduler.enqueue("j", {"until_attempt": 1}, key="k") == second != first
    scheduler.advance("30m")
    told = scheduler.why(second)
    assert (told.outcome, first.id in str(told)) == ("successor", True)
    assert scheduler.get_run(key="k", job="j").id == second.id
    scheduler.advance("1h")
    assert [each["until_attempt"] for each in data_run()] == [2, 2, 1]
    assert second.record().started_at == first.record().finished_at


def test_a_successor_keeps_its_own_time_and_can_be_moved(scheduler):
    scheduler.enqueue("j", {"n": 1}, key="k")
    with scheduler.workers_away():
        scheduler.run_due()
        second = scheduler.enqueue("j", {"n": 2}, key="k", after="1h")
        assert scheduler.move(key="k", job="j", after="2h") == second
    scheduler.advance("3h")
    assert second.record().started_at == at("2h")


def test_a_cancelled_run_holds_its_key_until_it_has_stopped(db_url):
    cluster = Scripted(db_url)
    first = cluster.api.enqueue("j", {"n": 1}, key="k")
    cluster.settle()
    cluster.take_all()
    second = cluster.api.enqueue("j", {"n": 2}, key="k")
    assert cluster.api.cancel(key="k", job="j") == "requested"
    assert second.record().state == "cancelled"
    third = cluster.api.enqueue("j", {"n": 1}, key="k", on_duplicate="keep")
    cluster.settle()
    assert (third.created, third.record().detail, cluster.ready()) == (True, first.id, 0)
    cluster.finish_all()
    assert third.record().state == "queued"


def test_unique_for_counts_recent_successes_and_outlasts_the_retention(db_url):
    with ManualScheduler(db_url, retention="1h") as scheduler:
        scheduler.add_job("j", "note")
        first = scheduler.enqueue("j", {"n": 1}, key="k", unique_for="1d")
        scheduler.advance("20h")
        scheduler.advance("3h")
        again = scheduler.enqueue("j", {"n": 2}, key="k", unique_for="1d")
        assert (again, again.created, again.result()) == (first, False, {"n": 1})
        scheduler.advance("61m")
        assert scheduler.enqueue("j", key="k", unique_for="1d").created


def test_unique_for_lets_a_failed_call_be_made_again(scheduler):
    scheduler.add_job("j", "fail", unique_for="1d")
    first = scheduler.enqueue("j")
    assert scheduler.enqueue("j") == first != scheduler.enqueue("j", {"until_attempt": 1})
    scheduler.run_due()
    assert scheduler.enqueue("j").created
    assert not scheduler.enqueue("j", {"until_attempt": 1}).created
    assert scheduler.fire("j", {"until_attempt": 1}).created


def test_a_callers_new_unique_for_holds_before_its_workers_are_deployed():
    cluster = Scripted()
    cluster.api.add_job("keys.pay", "keys.pay")

    @handler(name="keys.pay", unique_for="1d")
    def pay(order: int): ...

    assert [cluster.api.enqueue(pay.request(7)).created for _ in range(2)] == [True, False]


def test_debounce_waits_for_the_last_call_but_no_longer_than_max_wait(scheduler):
    scheduler.add_job("j", "note", debounce="5s")
    for number in range(20):
        scheduler.enqueue("j", {"n": number}, key="k")
        scheduler.advance("3s")
    scheduler.advance("1m")
    assert [(run.started_at, run.result) for run in scheduler.ran("j")] == [
        (at("50s"), {"n": 16}),
        (at("62s"), {"n": 19}),
    ]


def test_debounce_with_no_key_joins_equal_data(scheduler):
    scheduler.add_job("j", "note", debounce="5s", max_wait="5s")
    runs = scheduler.enqueue_many("j", [{"a": 1, "b": 2}, {"a": 2}, {"b": 2, "a": 1}])
    assert [run.created for run in runs] == [True, True, False]
    assert "debounce holds it" in str(scheduler.why(runs[0]))
    scheduler.advance("5s")
    assert data_run() == [{"a": 1, "b": 2}, {"a": 2}]


def test_a_debounced_call_does_not_expire_for_the_age_of_the_run_that_takes_it(scheduler):
    scheduler.add_job("j", "note", debounce="5s", expires="1m")
    scheduler.enqueue("j", {"n": 1}, key="k", after="1h")
    scheduler.advance("10m")
    assert scheduler.enqueue("j", {"n": 2}, key="k").result("1m") == {"n": 2}


def test_expired_successors_do_not_pile_up_behind_a_long_run():
    cluster = Scripted(expires="10s", lease="1h")
    cluster.api.enqueue("j", key="k")
    cluster.settle()
    cluster.take_all()
    for number in range(5):
        cluster.clock.advance("11s")
        cluster.api.enqueue("j", {"n": number}, key="k")
    assert len(cluster.api.runs(state="waiting")) == 1


def test_a_late_success_can_follow_itself_up_under_its_own_key():
    cluster = Scripted(lease="3s")
    cluster.api.enqueue("j", key="k")
    cluster.settle()
    cluster.take_all()
    [given_up] = cluster.lose_the_worker()
    cluster.take_all()
    again = PackedRequest("j", after=60_000_000, key="k")
    cluster.say(given_up, "result", outcome="succeeded", follow_ups=[again])
    cluster.reports_and_answers_flow()
    cluster.finish_all()
    assert [run.reason for run in cluster.api.runs(state="waiting")] == ["delayed"]


def test_a_stream_of_replacements_does_not_send_a_run_to_the_back():
    cluster = Scripted()
    cluster.api.enqueue_many("j", [{}] * 8)
    keyed = cluster.api.enqueue("j", key="k")
    cluster.api.enqueue_many("j", [{}] * 50)
    cluster.settle()
    cluster.clock.advance("1s")
    assert cluster.api.enqueue("j", {"n": 2}, key="k", on_duplicate="replace") == keyed
    cluster.take_some(1)
    assert keyed.record().state == "queued"


@handler(name="keys.follow")
def follow(context: Context, calls):
    for data, options in calls:
        context.enqueue("j", data, key="k", **options)


def test_follow_ups_obey_the_same_rules(scheduler):
    waiting = scheduler.enqueue("j", {"n": 1}, key="k", after="1h")
    calls = [[{"n": 2}, {"after": "2h"}], [{"n": 3}, {"on_duplicate": "keep"}]]
    scheduler.enqueue(follow, {"calls": calls}).result()
    merged = scheduler.runs(state="skipped")
    assert [(run.reason, run.detail) for run in merged] == [("merged", waiting.id)] * 2
    assert f"merged into run {waiting.id}" in str(scheduler.why(merged[0]))
    assert scheduler.get_run(merged[0]).id == waiting.id
    assert waiting.result("1h") == {"n": 2}
    scheduler.assert_enqueued("j", times=1)


def test_a_retry_by_hand_waits_for_a_key_that_was_taken_meanwhile(scheduler):
    scheduler.add_job("j", "fail")
    failed = scheduler.enqueue("j", {"until_attempt": 2}, key="k")
    scheduler.run_due()
    scheduler.retry(failed)
    newer = scheduler.enqueue("j", {"until_attempt": 1}, key="k")
    scheduler.run_due()
    assert [run.record().state for run in (failed, newer)] == ["succeeded"] * 2
    assert [each["until_attempt"] for each in data_run()] == [2, 2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_duplicate": "replace"}, "on_duplicate needs a key"),
        ({"key": "k", "on_duplicate": "repalce"}, "did you mean 'replace'"),
        ({"key": "k", "on_duplicate": "merge", "unique_for": "1h"}, 'unique_for means "keep"'),
        ({"key": "k", "unique_for": "0s"}, "unique_for is zero"),
        ({"expires": "soon"}, "expires 'soon' is not a duration"),
        ({"queue": "two words"}, "queue"),
        ({"meta": [1]}, "meta is"),
        ({"meta": {"x": "y" * 20_000}}, "over the limit of 16 KiB"),
        ({"at": "1960-01-01T00:00:00Z"}, "out of range"),
        ({"at": "2500-01-01T00:00:00Z"}, "out of range"),
        ({"kye": "k"}, "unknown option 'kye'; did you mean 'key'"),
    ],
)
def test_a_bad_option_is_refused_at_the_call_in_every_place(options, message):
    with ManualScheduler() as scheduler:
        scheduler.add_job("j", "note")
        with pytest.raises(InvalidInput, match=message):
            scheduler.enqueue("j", **options)
        assert scheduler.runs() == []
    # Whether a call needs a key depends on its job, which a worker cannot look up.
    if "needs a key" not in message:
        with pytest.raises(InvalidInput, match=message):
            Context().enqueue("j", **options)


def test_many_calls_with_few_keys_make_few_runs(scheduler):
    requests = [RunRequest({"n": n}, key=f"k{n % 3}", after="1s") for n in range(6000)]
    assert sum(run.created for run in scheduler.enqueue_many("j", requests)) == 3
    scheduler.advance(timedelta(seconds=1))
    assert data_run() == [{"n": n} for n in (5997, 5998, 5999)]
