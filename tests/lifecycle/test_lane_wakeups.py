"""Nothing rechecks a lane, so no wake-up may be lost, and none may repeat without progress."""

import psycopg

from dispatcher import RunRequest
from dispatcher.engine.services import collect_reports
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.limits import serve_woken
from dispatcher.store import lanes
from dispatcher.store.lanes import SHARED_LIMITS, Note
from tests.engine.scripted_cluster import Scripted

API = (SHARED_LIMITS, "api")


def serve(store, *due):
    with store.work() as tx:
        changes = ChangeSet(tx)
        serve_woken(changes, due)
        changes.write()


def under_a_shared_limit(db="memory", **options):
    cluster = Scripted(db, lease="1h")
    cluster.api.add_limit("api", max_concurrent=1)
    cluster.api.add_job("j", "any", limit="api", lease="1h", **options)
    cluster.api.add_job("k", "any", limit="api", lease="1h")
    cluster.settle()
    return cluster


def test_a_run_that_reaches_a_shared_limit_while_another_scheduler_serves_it(postgres_url):
    cluster = under_a_shared_limit(postgres_url, overlap="wait")
    first, second = cluster.api.enqueue_many("j", [{}, {}])
    cluster.settle()
    cluster.api.cancel(first)
    with cluster.api.store.work() as other:
        assert lanes.take(other, [API])
        serve(cluster.api.store, ("j", ""), API)
    cluster.settle()
    assert second.record().state == "queued"


def test_a_place_that_is_freed_under_a_shared_limit_just_after_its_lane_was_served():
    cluster = under_a_shared_limit(overlap="wait")
    blocker = cluster.api.enqueue("k")
    cluster.settle()
    expiring, last = cluster.api.enqueue("j", expires="1s"), cluster.api.enqueue("j")
    cluster.settle()
    cluster.clock.advance("2s")
    cluster.api.cancel(blocker)
    with cluster.api.store.write() as tx:
        lanes.add(tx, [Note("j", "", tx.now)])
    cluster.settle()
    assert (expiring.record().reason, last.record().state) == ("expired", "queued")


def test_lifting_a_limit_frees_a_run_that_was_denied_its_permit():
    cluster = Scripted(overlap="wait", max_concurrent=2)
    runs = cluster.api.enqueue_many("j", [{}, {}])
    cluster.settle()
    cluster.api.add_job("j", "any", overlap="wait")
    cluster.take_all()
    assert [run.record().state for run in runs] == ["running", "waiting"]
    cluster.api.add_job("j", "any")
    cluster.settle()
    assert runs[1].record().state == "queued"


def test_a_retry_that_a_caller_has_locked_does_not_keep_a_scheduler_busy(postgres_url):
    cluster = Scripted(postgres_url, overlap="wait", retries=1, backoff="1s", rate_limit="1/10s")
    retry, _ = cluster.api.enqueue_many("j", [{}, {}])
    cluster.settle()
    cluster.take_all()
    cluster.a_worker_finishes(0, "failed")
    cluster.reports_and_answers_flow()
    cluster.pass_seconds(4)
    with psycopg.connect(postgres_url) as caller:
        cluster.api.cancel(retry, connection=caller)
        cluster.clock.advance("10s")
        serve(cluster.api.store, ("j", ""))
        with cluster.api.store.read() as tx:
            assert not lanes.due(tx, 1)
        caller.rollback()
    cluster.pass_seconds(2)
    assert retry.record().state == "queued"


def test_a_lanes_rate_counts_from_when_a_shared_limit_lets_its_run_go():
    cluster = under_a_shared_limit(rate_limit="1/20s")
    cluster.api.enqueue("k")
    cluster.settle()
    cluster.take_all()
    first, second = cluster.api.enqueue_many("j", [{}, {}])
    cluster.settle()
    cluster.pass_seconds(18)
    for _ in range(12):
        cluster.finish_all()
        cluster.take_all()
        cluster.pass_seconds(2)
    gap = second.record().started_at - first.record().started_at
    assert gap.total_seconds() == 20


def test_a_paused_job_does_not_run_at_the_end_of_a_batch():
    cluster = Scripted()
    batch = cluster.api.enqueue_batch([RunRequest(job="j")], then=RunRequest(job="plain"))
    cluster.api.pause("plain")
    cluster.settle()
    cluster.take_all()
    cluster.a_worker_finishes(0, "succeeded")
    cluster.send(cluster.in_transit.pop())
    # A worker could take the message before any scheduler has recalled it.
    for engine in cluster.engines * 2:
        for service in (engine.relay, engine.collect, engine.publish):
            service.step()
    assert (cluster.ready(), batch.then.record().reason) == (0, "paused")


def test_a_fault_in_serving_a_lane_is_not_blamed_on_the_report_that_woke_it(monkeypatch):
    cluster = Scripted(overlap="wait")
    [first], second = cluster.enqueue_and_start(), cluster.api.enqueue("j")
    monkeypatch.setattr(collect_reports, "serve_woken", lambda changes: 1 / 0)
    cluster.finish_all()
    assert (first.record().state, second.record().state) == ("succeeded", "queued")
