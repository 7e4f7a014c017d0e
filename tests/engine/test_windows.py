"""The backlog stays in the store, and each job queue holds only what its workers will soon take."""

import logging
from datetime import timedelta

import pytest

from dispatcher import Every
from dispatcher.engine.windows import FEW, MOST_BYTES
from dispatcher.protocol.codec import decode_job
from dispatcher.store import runs as stored_runs
from tests.engine.cluster import NAMES
from tests.engine.scripted_cluster import Scripted


def states(cluster, **filters):
    return [run.state for run in cluster.api.runs(limit=10_000, **filters)]


def with_backlog(count, db="memory", slots=0, **options):
    cluster = Scripted(db, **options)
    cluster.worker = {"concurrency": slots}
    cluster.pass_seconds(2, queues=["default"] if slots else [])
    runs = cluster.api.enqueue_many("j", [{}] * count)
    cluster.settle()
    return cluster, runs


def next_id(cluster):
    return decode_job(cluster.take_one(NAMES.jobs("default")).body).run_id


@pytest.mark.parametrize(("slots", "expected"), [(0, FEW), (20, 40)])
def test_two_schedulers_send_two_runs_for_each_slot_or_else_a_few(db_url, slots, expected):
    cluster, runs = with_backlog(100, db_url, slots)
    cluster.pass_seconds(10, queues=["default"] if slots else [])
    assert (cluster.ready(), states(cluster).count("pending")) == (expected, 100 - expected)
    assert [next_id(cluster) for _ in range(FEW)] == [run.id for run in runs[:FEW]]


def test_the_window_opens_in_a_few_round_trips_and_closes_when_the_workers_stop():
    cluster, _ = with_backlog(3000, slots=4)
    for _ in range(6):
        cluster.take_all()
        cluster.finish_all()
    assert cluster.ready() >= 500
    cluster.pass_seconds(8)
    assert cluster.ready() == FEW
    assert set(states(cluster)) == {"pending", "queued", "succeeded"}


def test_a_queue_holds_no_more_than_its_bytes_whatever_its_slots():
    cluster, _ = with_backlog(0, slots=100)
    cluster.api.enqueue_many("j", [{"blob": bytes(1_000_000)}] * 40)
    cluster.settle()
    assert MOST_BYTES - 2_000_000 < cluster.ready() * 1_000_000 <= MOST_BYTES


def test_a_consumer_that_reports_nothing_is_sent_all_that_it_takes():
    cluster, _ = with_backlog(200)
    taken = []
    cluster.link.consume(NAMES.jobs("default"), 50, taken.extend)
    cluster.settle()
    assert (len(taken), cluster.ready()) == (50, FEW)


def test_an_urgent_run_goes_ahead_of_all_that_waits(db_url):
    cluster, runs = with_backlog(50, db_url, slots=2)
    urgent = cluster.api.enqueue("j", priority=255)
    cluster.pass_seconds(2)
    assert [next_id(cluster), next_id(cluster)] == [urgent.id, runs[0].id]


@pytest.mark.parametrize("slots", [0, 2])
def test_a_pause_empties_the_queue_and_lets_other_jobs_by(db_url, slots):
    cluster, _ = with_backlog(700, db_url, slots)
    cluster.api.add_job("other", "any")
    other = cluster.api.enqueue("other")
    cluster.api.pause("j")
    cluster.settle()
    assert (cluster.ready(), next_id(cluster)) == (1, other.id)
    assert set(states(cluster, job="j")) == {"waiting"}
    cluster.api.resume("j")
    cluster.settle()
    assert cluster.ready() == FEW - 1


def test_removing_a_job_with_no_worker_leaves_nothing_to_run(db_url):
    cluster, _ = with_backlog(50, db_url)
    cluster.api.remove_job("j", cancel_runs=True)
    cluster.settle()
    assert (cluster.ready(), set(states(cluster))) == (0, {"cancelled"})


def test_a_cancel_with_no_worker_is_final_and_the_other_runs_keep_their_order():
    cluster, runs = with_backlog(20)
    assert cluster.api.cancel(runs[1]) == "requested"
    cluster.settle()
    assert runs[1].record().state == "cancelled"
    assert [next_id(cluster), next_id(cluster)] == [runs[0].id, runs[2].id]


def test_a_job_that_changes_its_queue_leaves_no_copy_in_the_old_one(db_url):
    cluster, _ = with_backlog(50, db_url, queue="old")
    cluster.api.add_job("j", "any")
    for _ in range(5):
        cluster.settle()
        cluster.take_all()
        cluster.finish_all()
    assert (cluster.ready("old"), set(states(cluster))) == (0, {"succeeded"})
    assert set(cluster.starts.values()) == {1}


def test_a_job_leaves_a_stalled_queue_even_from_behind_other_runs(db_url):
    cluster, _ = with_backlog(20, db_url, queue="old")
    cluster.api.add_job("moves", "any", queue="old")
    moved = cluster.api.enqueue("moves")
    cluster.api.add_job("moves", "any")
    cluster.pass_seconds(6)
    assert (next_id(cluster), cluster.ready("old")) == (moved.id, FEW)


def test_waiting_for_room_does_not_make_a_fire_late(db_url):
    cluster, _ = with_backlog(20, db_url)
    cluster.api.add_trigger("t", "j", Every("1h"), misfire="skip", misfire_threshold="5s")
    cluster.clock.advance("1h")
    cluster.settle()
    cluster.pass_seconds(20)
    for _ in range(3):
        cluster.take_all()
        cluster.finish_all()
    assert states(cluster, trigger="t") == ["succeeded"]


def test_a_run_that_is_sent_again_is_logged_with_the_evidence(caplog):
    cluster, [run] = with_backlog(1)
    cluster.a_job_message_is_lost()
    with caplog.at_level(logging.WARNING):
        cluster.pass_seconds(40)
    [record] = caplog.records
    assert (record.run_id, "found empty" in record.message, cluster.ready()) == (run.id, True, 1)


def test_a_job_leaves_a_busy_queue_at_once(db_url):
    cluster, _ = with_backlog(100, db_url, slots=2)
    cluster.api.add_job("other", "any")
    cluster.api.enqueue_many("other", [{}] * 3)
    cluster.api.add_job("other", "any", queue="fast")
    cluster.settle()
    assert cluster.ready("fast") == 3


def test_replaced_runs_do_not_pile_up_in_a_queue_with_no_worker():
    cluster, _ = with_backlog(0, overlap="replace")
    depths = []
    for _ in range(150):
        cluster.api.enqueue("j")
        cluster.clock.advance("2s")
        cluster.settle()
        depths.append(cluster.ready())
    assert max(depths) <= 50
    cluster.take_all()
    assert states(cluster).count("running") == 1


def test_a_pause_keeps_the_order_of_a_jobs_runs():
    cluster, _ = with_backlog(0)
    cluster.api.add_job("other", "any")
    runs = []
    for _ in range(300):
        runs.append(cluster.api.enqueue("j").id)
        cluster.api.enqueue("other")
    cluster.settle()
    cluster.api.pause("j")
    cluster.pass_seconds(2, queues=[])
    assert set(states(cluster, job="j")) == {"waiting", "pending"}
    cluster.api.resume("j")
    cluster.settle()
    while cluster.ready():
        cluster.take_all()
        cluster.finish_all()
    assert [run_id for run_id in cluster.starts if run_id in runs] == runs


def test_a_fire_that_waited_for_room_is_still_skipped_after_a_long_pause():
    cluster, _ = with_backlog(FEW)
    cluster.api.add_job("daily", "any")
    cluster.api.add_trigger("t", "daily", Every("1d"), misfire="skip")
    cluster.clock.advance("1d")
    cluster.settle()
    cluster.api.pause("daily")
    cluster.take_all()
    cluster.finish_all()
    cluster.clock.advance("6h")
    cluster.api.resume("daily")
    cluster.settle()
    assert states(cluster, job="daily") == ["skipped"]


def test_removing_a_paused_trigger_cancels_its_runs_in_the_backlog(db_url):
    cluster, _ = with_backlog(FEW, db_url)
    cluster.api.add_job("other", "any")
    cluster.api.add_trigger("t", "other", Every("10s"))
    cluster.pass_seconds(30, queues=[])
    cluster.api.pause("t")
    cluster.api.remove_trigger("t")
    assert states(cluster, job="other") == ["cancelled"] * 3


def test_a_clock_that_is_put_back_makes_no_run_look_overtaken():
    cluster, _ = with_backlog(0, slots=1)
    cluster.clock.advance("10m")
    cluster.pass_seconds(2)
    cluster.api.enqueue("j")
    cluster.settle()
    cluster.clock.set(cluster.clock.now() - timedelta(minutes=5))
    cluster.pass_seconds(4)
    later = cluster.api.enqueue("j")
    cluster.settle()
    cluster.pass_seconds(6)
    cluster.take_some(1)
    cluster.pass_seconds(60)
    cluster.take_all()
    assert cluster.starts[later.id] == 1


def test_runs_whose_handler_is_missing_open_the_window_as_others_do():
    cluster, _ = with_backlog(1000, slots=2)
    for _ in range(4):
        for _ in range(cluster.ready()):
            cluster.a_worker_takes_a_message(1)
            cluster.in_transit.clear()
            cluster.say(cluster.held.pop(), "unhandled")
            cluster.reports_and_answers_flow()
    assert cluster.ready() > 4 * FEW


def test_an_urgent_run_stays_in_its_queue_while_those_ahead_of_it_are_taken_back():
    cluster, _ = with_backlog(3, slots=2)
    cluster.clock.advance("100ms")
    urgent = cluster.api.enqueue("j", priority=255)
    cluster.settle()
    with cluster.api.store.read() as tx:
        [before] = stored_runs.read(tx, [urgent.id])
    cluster.pass_seconds(2)
    with cluster.api.store.read() as tx:
        [after] = stored_runs.read(tx, [urgent.id])
    assert (next_id(cluster), after.sent_at) == (urgent.id, before.sent_at)
