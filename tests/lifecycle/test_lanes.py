"""Limits for each lane, lanes that keep their order, shared limits, holds, and taking turns."""

from collections import Counter
from datetime import timedelta
from itertools import pairwise

import psycopg
import pytest
from sqlalchemy import func, select

from consumers import Context, Retry, handler
from dispatcher import Every, InvalidInput, RunRequest
from dispatcher.common.values import unpack
from dispatcher.store import schema
from dispatcher.testing import ManualScheduler
from tests.engine.cluster import NAMES
from tests.engine.scripted_cluster import Scripted
from tests.support import sample_handlers as handlers
from tests.support.run_history import at


@handler(name="lanes.step")
def step(context: Context, tenant=None, n=0, attempts=1, fails=0, hold=False):
    """Take five minutes for each attempt after the first."""
    handlers.calls.append(context)
    if context.attempt <= fails:
        raise RuntimeError("broken")
    if context.attempt < attempts:
        raise Retry(after="5m", hold=hold)


def starts():
    return [(each.data.get("tenant"), each.data.get("n", 0)) for each in handlers.calls]


def ends(runs):
    return [run.record().finished_at for run in runs]


def notes(scheduler):
    with scheduler.store.read() as tx:
        return tx.scalar(select(func.count()).select_from(schema.lanes))


def under_way(cluster, field="tenant"):
    cluster.settle()
    cluster.take_all()
    return Counter(unpack(work.message.data)[field] for work in cluster.held if work.begun)


def test_each_lane_has_places_of_its_own_and_leaves_nothing_behind(scheduler):
    scheduler.add_job("j", "lanes.step", per="tenant", overlap="wait", max_concurrent=2)
    runs = scheduler.enqueue_many("j", [{"tenant": t, "attempts": 2} for t in "aaab"])
    scheduler.advance("1h")
    assert ends(runs) == [at("5m"), at("5m"), at("10m"), at("5m")]
    assert notes(scheduler) == 0


@pytest.mark.parametrize(
    ("overlap", "states"),
    [
        ("skip", ["succeeded", "succeeded", "skipped"]),
        ("replace", ["cancelled", "succeeded", "succeeded"]),
    ],
)
def test_a_run_drops_only_runs_of_its_own_lane(scheduler, overlap, states):
    scheduler.add_job("j", "lanes.step", per="tenant", overlap=overlap, data={"attempts": 2})
    runs = scheduler.enqueue_many("j", [{"tenant": 1}, {"tenant": 2}])
    scheduler.run_due()
    runs.append(scheduler.enqueue("j", {"tenant": "1"}))
    scheduler.advance("1h")
    assert [run.record().state for run in runs] == states


def test_each_lane_has_its_own_rate_which_outlasts_its_runs(scheduler):
    scheduler.add_job("j", "lanes.step", per="tenant", rate_limit="1/m")
    runs = scheduler.enqueue_many("j", [{"tenant": t} for t in "aab"])
    scheduler.advance("10s")
    runs.append(scheduler.enqueue("j", {"tenant": "b"}))
    scheduler.advance("1h")
    assert (ends(runs), notes(scheduler)) == ([at("0s"), at("1m"), at("0s"), at("1m")], 0)


@pytest.mark.parametrize("data", [{}, {"tenant": None}, {"tenant": ""}, {"tenant": [1]}])
def test_data_that_names_no_lane_is_refused_with_all_the_rest(scheduler, data):
    scheduler.add_job("j", "lanes.step", per="tenant")
    with pytest.raises(InvalidInput, match="per = 'tenant', but the data has no such field"):
        scheduler.enqueue_many("j", [{"tenant": "a"}, data])
    assert scheduler.runs() == []


def test_any_text_and_a_nested_field_can_name_a_lane(scheduler):
    scheduler.add_job("j", "note", per="order.shop", rate_limit="1/m")
    shops = ["x" * 300 + "a", "x" * 300 + "b", "a\0b", "a\0c", "a\0c"]
    runs = scheduler.enqueue_many("j", [{"order": {"shop": shop}} for shop in shops])
    scheduler.advance("5m")
    assert ends(runs) == [at("0s")] * 4 + [at("1m")]


def test_runs_that_wait_get_their_lanes_when_per_is_added(scheduler):
    scheduler.add_job("j", "lanes.step", overlap="wait", data={"attempts": 2})
    runs = scheduler.enqueue_many("j", [{"tenant": t} for t in "aab"])
    scheduler.run_due()
    scheduler.add_job("j", "lanes.step", overlap="wait", per="tenant")
    scheduler.advance("1h")
    assert ends(runs) == [at("5m"), at("10m"), at("5m")]


def test_a_run_that_commits_after_per_was_added_gets_its_lane(postgres_url):
    cluster = Scripted(postgres_url, overlap="wait")
    with psycopg.connect(postgres_url) as caller:
        cluster.api.enqueue("j", {"tenant": "a"}, connection=caller)
        cluster.api.add_job("j", "any", overlap="wait", per="tenant")
    cluster.api.enqueue("j", {"tenant": "a"})
    assert under_way(cluster) == {"a": 1}


def test_a_failure_holds_the_lane_that_it_has_after_per_is_added(scheduler):
    scheduler.add_job("j", "lanes.step", ordered=True)
    failed = scheduler.enqueue("j", {"tenant": "a", "n": 1, "fails": 1})
    scheduler.enqueue_many("j", [{"tenant": "a", "n": 2}, {"tenant": "b", "n": 3}])
    scheduler.run_due()
    scheduler.add_job("j", "lanes.step", ordered=True, per="tenant")
    scheduler.run_due()
    scheduler.retry(failed)
    scheduler.run_due()
    assert [n for _, n in starts()] == [1, 3, 1, 2]


def test_a_mistyped_per_is_refused_or_warned_of(scheduler):
    with pytest.raises(InvalidInput, match="did you mean 'tenant'"):
        scheduler.add_job("j", step, per="tennant")
    scheduler.add_job("j", step, per="tenant", ordered=True)
    batch = scheduler.enqueue_batch([step.using(job="j").request("a", fails=1)] * 2)
    scheduler.run_due()
    failed = batch.runs()[0].id
    assert f"dispatcher retry {failed}" in scheduler.why(batch.id).advice
    with pytest.raises(InvalidInput, match="is a batch"):
        scheduler.cancel(batch.id)
    edited = {"handler": "lanes.step", "per": "tennant", "ordered": True}
    notes = " ".join(scheduler.plan({"jobs": {"j": edited}}).changes[0].notes)
    assert "lack 'tennant'" in notes and failed in notes


def test_a_late_fire_is_skipped_under_a_shared_limit_if_its_trigger_says_so(scheduler):
    scheduler.add_limit("api", rate_limit="1/h")
    scheduler.schedule("note", Every("20m"), limit="api", misfire="skip")
    scheduler.advance("110m")
    assert {run.started_at - run.scheduled_for for run in scheduler.ran()} == {timedelta(0)}


def test_a_merged_call_takes_its_run_to_another_lane(scheduler):
    scheduler.add_job("j", "lanes.step", per="tenant", overlap="wait")
    scheduler.enqueue("j", {"tenant": "a", "attempts": 2})
    run = scheduler.enqueue("j", {"tenant": "a"}, key="k")
    scheduler.run_due()
    scheduler.enqueue("j", {"tenant": "b"}, key="k")
    assert run.result() is None


def test_calls_that_are_merged_in_one_list_have_the_lane_of_the_last(scheduler):
    scheduler.add_job("j", "lanes.step", per="tenant", overlap="wait")
    run, _ = scheduler.enqueue_many("j", [RunRequest({"tenant": each}, key="k") for each in "ab"])
    assert (run.record().data, run.record().lane) == ({"tenant": "b"}, "b")


def test_an_ordered_lane_keeps_its_order_through_retries_delays_and_priorities(scheduler):
    scheduler.add_job("j", "lanes.step", per="tenant", ordered=True, retries=1)
    scheduler.enqueue("j", {"tenant": "a", "n": 1, "fails": 1})
    scheduler.enqueue("j", {"tenant": "a", "n": 2}, after="1h")
    scheduler.enqueue("j", {"tenant": "a", "n": 3}, priority=9)
    scheduler.enqueue("j", {"tenant": "b", "n": 4})
    scheduler.advance("2h")
    assert starts() == [("a", 1), ("b", 4), ("a", 1), ("a", 2), ("a", 3)]


@pytest.mark.parametrize(("action", "then"), [("retry", [1, 2]), ("cancel", [2])])
def test_a_failure_holds_its_ordered_lane_until_someone_acts(db_url, action, then):
    handlers.calls.clear()
    with ManualScheduler(db_url, retention="1m") as scheduler:
        scheduler.add_job("j", "lanes.step", per="tenant", ordered=True)
        failed = scheduler.enqueue("j", {"tenant": "a", "n": 1, "fails": 1})
        scheduler.enqueue_many("j", [{"tenant": "a", "n": 2}, {"tenant": "b", "n": 3}])
        scheduler.advance("1h")
        scheduler.advance("1h")
        assert starts() == [("a", 1), ("b", 3)]
        getattr(scheduler, action)(failed)
        scheduler.run_due()
        assert [n for _, n in starts()[2:]] == then


def test_cancelling_a_delayed_run_lets_its_ordered_lane_go_on(scheduler):
    scheduler.add_job("j", "lanes.step", ordered=True)
    first, second = scheduler.enqueue("j", after="1d"), scheduler.enqueue("j")
    scheduler.run_due()
    scheduler.cancel(first)
    assert second.result() is None


def test_a_place_that_a_callers_cancel_frees_is_filled_at_its_commit(postgres_url):
    cluster = Scripted(postgres_url, overlap="wait")
    first, second = cluster.api.enqueue_many("j", [{}, {}])
    cluster.settle()
    with psycopg.connect(postgres_url) as caller:
        assert cluster.api.cancel(first, connection=caller) == "cancelled"
        third = cluster.api.enqueue("j")
        cluster.settle()
        assert second.record().state == "waiting"
    cluster.settle()
    assert (second.record().state, third.record().state) == ("queued", "waiting")


def test_a_shared_limit_counts_the_runs_of_all_its_jobs_which_take_turns(db_url):
    cluster = Scripted(db_url)
    cluster.api.add_limit("api", max_concurrent=4)
    cluster.api.add_job("j", "any", limit="api", per="tenant")
    cluster.api.add_job("k", "any", limit="api")
    cluster.api.enqueue_many("j", [{"tenant": t} for t in "a" * 30 + "b" * 30])
    cluster.api.enqueue_many("k", [{"tenant": "k"}] * 30)
    for _ in range(3):
        assert under_way(cluster) == {"a": 1, "b": 1, "k": 2}
        cluster.finish_all()


def test_a_lowered_shared_limit_binds_runs_that_were_already_sent(db_url):
    cluster = Scripted(db_url)
    cluster.api.add_limit("api", max_concurrent=5)
    cluster.api.add_job("j", "any", limit="api")
    runs = cluster.api.enqueue_many("j", [{"tenant": "a"}] * 5)
    cluster.settle()
    cluster.api.add_limit("api", max_concurrent=2)
    for count in (2, 2, 1):
        assert under_way(cluster) == {"a": count}
        cluster.finish_all()
    assert {run.record().state for run in runs} == {"succeeded"}


def test_a_wait_holds_a_place_in_its_lane_but_none_under_a_shared_limit(scheduler):
    scheduler.add_limit("api", max_concurrent=1)
    scheduler.add_job("j", "lanes.step", limit="api", per="tenant", overlap="wait")
    delayed = scheduler.enqueue("j", {"tenant": "c"}, after="1h")
    runs = scheduler.enqueue_many(
        "j", [{"tenant": "a", "attempts": 2}, {"tenant": "a"}, {"tenant": "b"}]
    )
    scheduler.advance("2h")
    assert ends([*runs, delayed]) == [at("5m"), at("5m"), at("0s"), at("1h")]
    assert notes(scheduler) == 0


def test_a_shared_rate_spaces_the_runs_of_all_its_jobs(scheduler):
    scheduler.add_limit("api", rate_limit="4/m")
    runs = []
    for job in "jk":
        scheduler.add_job(job, "lanes.step", limit="api")
        runs += scheduler.enqueue_many(job, [{}] * 3)
    with scheduler.workers_away():
        scheduler.advance("100s")
    scheduler.advance("1h")
    assert {(b - a).total_seconds() for a, b in pairwise(sorted(ends(runs)))} == {15}


def test_taking_a_job_from_under_a_shared_limit_frees_its_runs(scheduler):
    scheduler.add_limit("api", rate_limit="1/d")
    scheduler.add_job("j", "lanes.step", limit="api")
    runs = scheduler.enqueue_many("j", [{}] * 3)
    scheduler.run_due()
    scheduler.add_job("j", "lanes.step")
    scheduler.run_due()
    assert ends(runs) == [at("0s")] * 3


@pytest.mark.parametrize(
    ("options", "held"),
    [
        ({}, {"same lane", "other lane"}),
        ({"per": "tenant"}, {"same lane"}),
        ({"per": "tenant", "overlap": "wait", "max_concurrent": 5}, {"same lane"}),
        ({"per": "tenant", "limit": "api"}, {"same lane", "other lane", "other job"}),
    ],
)
def test_a_retry_can_hold_the_others_back(scheduler, options, held):
    scheduler.add_limit("api", max_concurrent=10)
    scheduler.add_job("j", "lanes.step", **options)
    scheduler.add_job("k", "lanes.step", limit="api")
    scheduler.enqueue("j", {"tenant": "a", "attempts": 2, "hold": True})
    scheduler.run_due()
    runs = {
        "same lane": scheduler.enqueue("j", {"tenant": "a"}),
        "other lane": scheduler.enqueue("j", {"tenant": "b"}),
        "other job": scheduler.enqueue("k"),
    }
    scheduler.advance("1h")
    assert dict(zip(runs, ends(runs.values()), strict=True)) == {
        name: at("5m" if name in held else "0s") for name in runs
    }
    assert notes(scheduler) == 0


@pytest.mark.parametrize("options", [{}, {"overlap": "wait", "max_concurrent": 5}])
def test_a_hold_reaches_runs_that_were_already_sent(options):
    cluster = Scripted(**options)
    runs = cluster.api.enqueue_many("j", [{}] * 3)
    cluster.settle()
    cluster.take_some(1)
    cluster.say(cluster.held.pop(), "result", outcome="retry", retry_after=60_000_000, hold=True)
    cluster.reports_and_answers_flow()
    cluster.pass_seconds(4)
    assert ([run.record().reason for run in runs], cluster.ready()) == (
        ["retry", "held", "held"],
        0,
    )


def order_of_sending(cluster, count):
    sent = []
    while len(sent) < count:
        cluster.settle()
        cluster.receive(cluster.take_one(NAMES.jobs("default")), 1)
        sent.append(unpack(cluster.held[-1].message.data)["tenant"])
        # The clock moves on, so that the window stays as small as it can be.
        cluster.finish_all()
        cluster.clock.advance("2s")
    return sent


def test_jobs_and_lanes_take_turns_behind_a_backlog(db_url):
    cluster = Scripted(db_url, per="tenant")
    cluster.api.add_job("k", "any")
    cluster.api.enqueue_many("j", [{"tenant": "a"}] * 300)
    cluster.settle()
    cluster.api.enqueue_many("j", [{"tenant": "b"}] * 300)
    cluster.api.enqueue_many("k", [{"tenant": "k"}] * 300)
    cluster.api.enqueue_many("k", [{"tenant": "last"}] * 5)
    assert Counter(order_of_sending(cluster, 24)[8:]) == {"a": 4, "b": 4, "k": 8}


def test_a_stream_of_new_lanes_does_not_keep_an_old_one_from_its_turn():
    cluster = Scripted(per="tenant")
    cluster.api.enqueue_many("j", [{"tenant": "000"}] * 20 + [{"tenant": "001"}])
    sent = []
    for number in range(10, 70, 2):
        cluster.api.enqueue_many("j", [{"tenant": f"{n:03}"} for n in (number, number + 1)])
        sent += order_of_sending(cluster, 1)
    assert "000" in sent[16:]
