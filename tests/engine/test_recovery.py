"""Leases, lost messages and permits, where a fault meets an edit, a pause or another fault."""

import pytest

from dispatcher import Every
from dispatcher.broker.in_process.broker import InProcessLink
from dispatcher.broker.interface import BrokerUnavailable
from dispatcher.common.errors import StoreUnavailable
from dispatcher.engine.services import publish_runs
from dispatcher.protocol.codec import decode_job
from tests.engine.cluster import NAMES, Work
from tests.engine.scripted_cluster import Scripted
from tests.support.in_process import purge


@pytest.mark.parametrize("hiccup", ["restart", "stall"])
def test_hiccups_of_the_schedulers_do_not_keep_a_dead_workers_lease_alive(hiccup):
    cluster = Scripted()
    [run] = cluster.enqueue_and_start()
    cluster.held.clear()
    cluster.pass_seconds(20)
    if hiccup == "restart":
        cluster.engines.pop(0).stop()
        cluster.engines.append(cluster.new_engine())
    else:
        cluster.clock.advance("2s")
    cluster.pass_seconds(8)
    assert run.record().attempt == 1
    cluster.pass_seconds(8)
    assert (run.record().attempt, run.record().state) == (2, "queued")


@pytest.mark.parametrize(("gap", "seconds_left"), [("6s", 10), ("10s", 30)])
def test_a_short_gap_is_added_to_the_lease_and_an_outage_starts_it_afresh(gap, seconds_left):
    cluster = Scripted()
    [run] = cluster.enqueue_and_start()
    cluster.held.clear()
    cluster.pass_seconds(20)
    cluster.clock.advance(gap)
    cluster.pass_seconds(seconds_left)
    assert run.record().attempt == 1
    cluster.pass_seconds(6)
    assert run.record().attempt == 2


def test_a_dead_workers_parked_run_does_not_wait_for_the_backlog_behind_it():
    cluster = Scripted(overlap="wait", lease="6s")
    cluster.api.add_job("later", "any")
    for job, count in (("j", 1), ("later", 5)):
        cluster.api.enqueue_many(job, [{}] * count)
        cluster.settle()
        cluster.pass_seconds(4)
    message = cluster.take_one(NAMES.jobs("default"))
    cluster.say(Work(decode_job(message.body), "dead"), "parked")
    cluster.reports_and_answers_flow()
    cluster.a_worker_takes_a_message(1)
    cluster.finish_all()
    cluster.pass_seconds(10)
    assert cluster.ready() == 5


def test_a_long_job_outlives_the_deletion_of_the_heartbeats_exchange():
    cluster = Scripted(lease="10s")
    [run] = cluster.enqueue_and_start()
    del cluster.broker._state.exchanges[NAMES.heartbeats]
    cluster.pass_seconds(40)
    assert (run.record().state, run.record().attempt) == ("running", 1)


def test_a_queue_that_cannot_be_seen_hides_no_other_queues_loss(monkeypatch):
    cluster, look = Scripted(), InProcessLink.queue_status

    def look_unless_down(link, name):
        if name == NAMES.jobs("away"):
            raise BrokerUnavailable("its node is down")
        return look(link, name)

    monkeypatch.setattr(InProcessLink, "queue_status", look_unless_down)
    cluster.api.add_job("other", "any", queue="away")
    cluster.api.enqueue("other")
    cluster.api.enqueue("j")
    cluster.settle()
    cluster.a_job_message_is_lost()
    cluster.pass_seconds(40)
    assert cluster.ready() == 1


def test_after_a_store_outage_publishing_marks_what_it_sent_and_does_not_send_it_again(monkeypatch):
    def down(*_):
        raise StoreUnavailable("the store is down")

    cluster = Scripted()
    run, service = cluster.api.enqueue("j"), cluster.engines[0].publish
    service.step()
    with monkeypatch.context() as patch:
        patch.setattr(cluster.api.store.database, "write", down)
        with pytest.raises(StoreUnavailable):
            service.step()
    cluster.clock.advance("16s")
    with monkeypatch.context() as patch:
        patch.setattr(
            publish_runs.time, "monotonic", lambda now=publish_runs.time.monotonic: now() + 16
        )
        service.step()
    assert (run.record().state, cluster.ready()) == ("queued", 1)


def test_runs_that_were_sent_before_a_limit_was_set_get_their_permits_one_at_a_time(db_url):
    cluster = Scripted(db_url)
    runs = cluster.api.enqueue_many("j", [{}] * 3)
    cluster.settle()
    cluster.api.add_job("j", "any", persist_state=True)
    purge(cluster.broker, NAMES.jobs("default"))
    cluster.pass_seconds(40)
    assert cluster.ready() == 3
    for _ in runs:
        cluster.take_all()
        assert [work.begun for work in cluster.held] == [True]
        cluster.finish_all()
    assert sorted(run.record().result for run in runs) == [1, 2, 3]
    assert {run.record().attempt for run in runs} == {1}


def test_a_paused_triggers_lost_run_gives_up_its_jobs_place():
    cluster = Scripted(overlap="wait")
    cluster.api.add_trigger("t", "j", Every("10m"))
    cluster.clock.advance("10m")
    cluster.settle()
    cluster.api.pause("t")
    cluster.a_job_message_is_lost()
    enqueued = cluster.api.enqueue("j")
    cluster.pass_seconds(40)
    assert enqueued.record().state == "queued"


@pytest.mark.parametrize("overlap", ["allow", "wait"])
def test_correcting_a_jobs_queue_brings_its_queued_runs_along(db_url, overlap):
    cluster = Scripted(db_url, queue="defualt", overlap=overlap)
    cluster.api.add_trigger("t", "j", Every("5m"))
    cluster.clock.advance("5m")
    cluster.pass_seconds(4)
    cluster.api.add_job("j", "any", overlap=overlap)
    cluster.pass_seconds(70)
    for count in (1, 2):
        cluster.take_all()
        cluster.finish_all()
        assert [run.state for run in cluster.api.runs()] == ["succeeded"] * count
        cluster.clock.advance("5m")
        cluster.settle()
