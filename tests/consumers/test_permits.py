"""Jobs that may begin only on the scheduler's word."""

from dataclasses import replace

from consumers.worker import coordinator, permits
from dispatcher.common.values import pack, unpack
from tests.consumers.conftest import in_both_pools, on_both_brokers
from tests.support.waiting import wait_until


@on_both_brokers
@in_both_pools
def test_state_arrives_with_the_grant_and_leaves_with_the_result(scheduler, start_worker, pool):
    start_worker(pool=pool, concurrency=1)
    job = scheduler.send("count", needs_permit=True)
    request = scheduler.report(job, "started")
    assert request.needs_permit
    scheduler.command("grant", request, pack({"count": 41}))
    result = scheduler.result(job)
    assert (result.delivery, unpack(result.state)) == (request.delivery, {"count": 42})


def test_only_a_grant_for_this_delivery_counts_and_only_once(scheduler, start_worker, folder):
    start_worker()
    job = scheduler.send("hold", folder.data, needs_permit=True)
    request = scheduler.report(job, "started")
    scheduler.command("grant", replace(request, delivery="another-workers"))
    scheduler.command("grant", job)
    scheduler.round_trip()
    assert folder.starts(job) == []
    scheduler.command("grant", request)
    scheduler.command("grant", request)
    scheduler.round_trip()
    folder.open()
    scheduler.result(job)
    assert len(folder.starts(job)) == 1


@on_both_brokers
def test_a_denied_delivery_is_dropped_in_silence(scheduler, start_worker, folder):
    worker = start_worker(concurrency=1)
    job = scheduler.send("tally", folder.data, needs_permit=True)
    scheduler.command("deny", scheduler.report(job, "started"))
    wait_until(lambda: not worker._held_tasks.by_delivery)
    scheduler.round_trip()
    worker.stop()
    assert set(scheduler.story(job)) == {"started"}
    assert folder.starts(job) == []
    assert scheduler.status().ready == 0


def test_unanswered_requests_are_bounded_and_do_not_hold_up_other_jobs(scheduler, start_worker):
    # If each kept the only slot for its 0.3 s, this would take minutes.
    guarded = [scheduler.job("echo", needs_permit=True) for _ in range(400)]
    ordinary = [scheduler.job("echo") for _ in range(400)]
    scheduler.publish(*(job for pair in zip(guarded, ordinary, strict=True) for job in pair))
    worker = start_worker(concurrency=1)
    scheduler.results(ordinary)

    def released():
        return {report.run_id for report in scheduler.reports if report.type == "released"}

    wait_until(lambda: len(released()) == 400 - permits.MAX_PARKED - 1)
    worker.stop()
    assert released() == {job.run_id for job in guarded}
    assert sum(report.type == "result" for report in scheduler.reports) == 400


def test_a_worker_asks_for_no_more_permits_than_it_has_slots(scheduler, start_worker, monkeypatch):
    """If it died, each could be granted, and cost a `recover = false` run its one attempt."""

    def asking():
        return [job for job in jobs if set(scheduler.story(job)) - {"parked"} == {"started"}]

    monkeypatch.setattr(coordinator, "RELEASE_AFTER_SECONDS", 60)
    jobs = scheduler.publish(*(scheduler.job("echo", needs_permit=True) for _ in range(10)))
    start_worker(concurrency=2)
    wait_until(lambda: all(map(scheduler.about, jobs)))
    scheduler.round_trip()
    assert len(asking()) == 2
    for _ in jobs:
        job, *others = wait_until(asking)
        assert len(others) <= 1
        scheduler.command("grant", scheduler.report(job, "started"))
        assert scheduler.result(job).outcome == "succeeded"


def test_parked_jobs_go_to_other_workers_once_the_slots_are_busy(
    scheduler, start_worker, folder, monkeypatch
):
    """Slow permits must not make a busy worker keep a hoard, by restarting the wait at each."""
    monkeypatch.setattr(coordinator, "RELEASE_AFTER_SECONDS", 3000)
    first = scheduler.send("hold", folder.data, needs_permit=True)
    parked = scheduler.send("echo", needs_permit=True)
    worker = start_worker(concurrency=1)
    scheduler.report(parked, "parked")
    monkeypatch.setattr(permits, "PATIENCE_SECONDS", 6000)
    worker._held_tasks.by_attempt[parked.run_id, 1].waiting_since -= 3000
    scheduler.command("grant", scheduler.report(first, "started"))
    scheduler.report(parked, "released")
    assert scheduler.story(parked) == ["parked", "released"]


def test_a_request_is_repeated_and_at_last_released(scheduler, start_worker, monkeypatch):
    monkeypatch.setattr(permits, "FIRST_REPEAT_SECONDS", 0.05)
    start_worker()
    job = scheduler.send("echo", needs_permit=True)
    wait_until(lambda: len(scheduler.about(job, "started")) >= 3)
    monkeypatch.setattr(permits, "PATIENCE_SECONDS", 0)
    scheduler.command("grant", scheduler.report(job, "released"))
    scheduler.round_trip()
    assert len({report.delivery for report in scheduler.about(job)}) == 1
    assert scheduler.story(job)[-1] == "released"

    monkeypatch.setattr(permits, "PATIENCE_SECONDS", 60)
    scheduler.reports.clear()
    scheduler.publish(job)
    scheduler.command("grant", scheduler.report(job, "started"))
    assert scheduler.result(job).outcome == "succeeded"


def test_a_late_grant_takes_the_next_free_slot(scheduler, start_worker, folder, monkeypatch):
    monkeypatch.setattr(coordinator, "RELEASE_AFTER_SECONDS", 60)
    start_worker(concurrency=1)
    job = scheduler.send("echo", needs_permit=True)
    blocker = scheduler.send("hold", folder.data)
    folder.wait_for_start(blocker)
    scheduler.command("grant", scheduler.report(job, "started"))
    scheduler.report(blocker, "started")
    assert scheduler.about(job, "result") == []
    folder.open()
    assert scheduler.result(job).outcome == "succeeded"


def test_a_late_grant_with_no_slot_in_sight_is_released(
    scheduler, start_worker, folder, monkeypatch
):
    monkeypatch.setattr(coordinator, "RELEASE_AFTER_SECONDS", 0.1)
    start_worker(concurrency=1)
    job = scheduler.send("tally", folder.data, needs_permit=True)
    folder.wait_for_start(scheduler.send("hold", folder.data))
    scheduler.command("grant", scheduler.report(job, "started"))
    scheduler.report(job, "released")
    folder.open()
    scheduler.round_trip()
    assert folder.starts(job) == []
