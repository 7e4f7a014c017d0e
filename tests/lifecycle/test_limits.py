"""Overlap policies and rate limits. A run that waits to be polled again holds its place."""

from datetime import timedelta
from itertools import pairwise

import pytest

from dispatcher import Cron, Every
from dispatcher.broker.interface import Queue
from tests.support.run_history import at, history, ran, skipped

SLOW = {"ready_at": 2}  # takes five minutes


def states(runs):
    return [run.record().state for run in runs]


@pytest.mark.parametrize(("places", "ends"), [(1, [5, 10, 15, 20]), (3, [5, 5, 5, 10])])
def test_waiting_runs_take_their_turns_in_order(scheduler, places, ends):
    scheduler.add_job("j", "poll", data=SLOW, overlap="wait", max_concurrent=places)
    runs = scheduler.enqueue_many("j", [{}] * 4)
    scheduler.advance("1h")
    assert [run.record().finished_at for run in runs] == [at(f"{end}m") for end in ends]


def test_priority_orders_the_limit_queue(scheduler):
    scheduler.add_job("j", "poll", data=SLOW, overlap="wait")
    low, high = scheduler.enqueue("j"), scheduler.enqueue("j", priority=7)
    scheduler.advance("6m")
    assert states([low, high]) == ["waiting", "succeeded"]


def test_skip_records_one_range_and_names_the_run_in_the_way(scheduler):
    scheduler.schedule("poll", Every("70s"), data=SLOW, overlap="skip")
    scheduler.advance("380s")
    first, passed_over = history(scheduler)
    assert first.state == "succeeded"
    assert skipped(scheduler) == [(at("140s"), at("350s"), "overlap")]
    assert passed_over.detail == first.id


def test_replace_keeps_only_the_newest(scheduler):
    scheduler.add_job("j", "poll", data=SLOW, overlap="replace")
    runs = [scheduler.enqueue("j")]
    scheduler.advance("1m")
    runs += scheduler.enqueue_many("j", [{}, {}])
    scheduler.advance("10m")
    assert states(runs) == ["cancelled", "skipped", "succeeded"]
    assert (runs[0].record().reason, runs[0].record().detail) == ("replaced", runs[2].id)


def test_the_misfire_policy_skips_a_triggers_waiting_runs(scheduler):
    scheduler.schedule("poll", Every("70s", count=5), data=SLOW, overlap="wait")
    scheduler.advance("20m")
    assert ran(scheduler) == [at("70s"), at("350s")]
    assert skipped(scheduler) == [(at("140s"), at("280s"), "overlap")]


def test_lifting_a_limit_frees_the_limit_queue(scheduler):
    scheduler.add_job("j", "poll", data=SLOW, overlap="wait")
    runs = scheduler.enqueue_many("j", [{}] * 3)
    scheduler.run_due()
    scheduler.add_job("j", "poll", data=SLOW)
    scheduler.advance("5m")
    assert states(runs) == ["succeeded"] * 3


def test_a_rate_limit_spaces_runs_evenly(scheduler):
    scheduler.add_job("j", "note", rate_limit="4/m")
    runs = scheduler.enqueue_many("j", [{}] * 5)
    scheduler.advance("2m")
    assert [run.record().started_at for run in runs] == [at(f"{15 * n}s") for n in range(5)]


def test_a_rate_limit_holds_when_workers_come_back(scheduler):
    scheduler.add_job("j", "note", rate_limit="4/m")
    runs = scheduler.enqueue_many("j", [{}] * 5)
    with scheduler.workers_away():
        scheduler.advance("100s")
    scheduler.advance("5m")
    starts = [run.record().started_at for run in runs]
    assert min((b - a).total_seconds() for a, b in pairwise(starts)) >= 15


def test_replace_leaves_a_backfill_alone(scheduler):
    scheduler.schedule("poll", Cron("0 0 1 * *"), data=SLOW, overlap="replace")
    runs = scheduler.backfill("poll", at("") - timedelta(days=70), at(""))
    scheduler.run_due()
    runs.append(scheduler.fire("poll", SLOW))
    scheduler.advance("20m")
    assert states(runs) == ["succeeded"] * 4


def test_runs_retried_by_hand_wait_their_turn_even_under_skip(scheduler):
    scheduler.schedule("fail", Every("1m", count=3), data={"until_attempt": 2}, overlap="skip")
    scheduler.advance("3m")
    runs = scheduler.retry_failed()
    scheduler.run_due()
    assert states(runs) == ["succeeded"] * 3


def test_a_new_limit_binds_runs_that_were_admitted_without_it(scheduler):
    scheduler.add_job("j", "fail", retries=1)
    runs = scheduler.enqueue_many("j", [{}] * 2)
    scheduler.run_due()
    runs += scheduler.enqueue_many("j", [{}] * 2)
    scheduler.add_job("j", "keep_count", persist_state=True, retries=1)
    scheduler.outage("1m")
    scheduler.run_due()
    assert sorted(run.result() for run in runs) == [1, 2, 3, 4]


def test_runs_that_await_replies_do_not_slow_a_rate_limit(scheduler):
    scheduler.broker.connect("test").declare_queue(Queue("theirs"))
    publish = {"routing_key": "theirs", "replies": True}
    scheduler.add_job("j", publish=publish, timeout="1h", rate_limit="60/m")
    runs = scheduler.enqueue_many("j", [{}] * 6)
    scheduler.advance("5s")
    assert states(runs) == ["queued"] * 6
