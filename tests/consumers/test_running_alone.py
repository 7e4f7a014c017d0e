"""A run that may have killed its workers gets a whole worker for its last attempt."""

import pytest

from consumers import handler
from consumers.worker import lone_task, report_sender
from dispatcher.store.schema import runs
from dispatcher.testing import ManualScheduler
from dispatcher.testing.inline_worker import InlinePool
from tests.consumers.conftest import in_both_pools, on_both_brokers
from tests.consumers.scripted_scheduler import ScriptedScheduler
from tests.support.waiting import wait_until


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(lone_task, "FIRST_WAIT_SECONDS", 60)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(lone_task, "FIRST_WAIT_SECONDS", 0.2)


def hold(scheduler, folder, until, **fields):
    return scheduler.send("hold", {**folder.data, "until": until}, **fields)


def assert_fills_its_slots(scheduler, folder, count):
    for job in [hold(scheduler, folder, "open") for _ in range(count)]:
        folder.wait_for_start(job)


@on_both_brokers
@in_both_pools
def test_it_waits_for_running_jobs_and_none_begins_until_it_ends(
    scheduler, start_worker, folder, pool, patient
):
    start_worker(pool=pool, concurrency=3)
    folder.wait_for_start(hold(scheduler, folder, "earlier"))
    lone = hold(scheduler, folder, "lone", alone=True, lease=1)
    later = scheduler.send("tally", folder.data)
    parked = scheduler.report(lone, "parked")
    wait_until(lambda: (status := scheduler.status()).consumers == 0 and status.ready == 1)
    wait_until(lambda: parked.delivery in [each.delivery for each in scheduler.heartbeats[-1].held])
    assert (scheduler.story(lone), folder.starts(lone)) == (["parked"], [])

    folder.open("earlier")
    folder.wait_for_start(lone)
    beats = len(scheduler.heartbeats)
    wait_until(lambda: len(scheduler.heartbeats) > beats + 1)
    assert (scheduler.story(lone), folder.starts(later)) == (["parked", "started"], [])

    folder.open("lone")
    scheduler.results([lone, later])
    assert_fills_its_slots(scheduler, folder, 3)


def test_it_does_not_begin_until_its_start_is_confirmed(
    scheduler, start_worker, folder, patient, monkeypatch
):
    monkeypatch.setattr(report_sender, "STRANDED_AFTER_SECONDS", 0)
    absent = ScriptedScheduler(scheduler.broker, scheduler.namespace, "other", is_declared=False)
    worker = start_worker()
    lone = absent.send("tally", folder.data, alone=True)
    task = wait_until(lambda: worker._held_tasks.by_attempt.get((lone.run_id, 1)))
    wait_until(lambda: task.is_covered)
    worker._coordinator._post(lambda: folder.open("stepped"))
    wait_until((folder.path / "stepped").exists)
    assert (task.stage, folder.starts(lone)) == ("announcing", [])
    absent.listen()
    absent.result(lone)
    assert absent.story(lone) == ["started", "succeeded"]


def test_many_never_run_together_nor_reach_the_delivery_limit(scheduler, start_worker):
    @handler(name="count company")
    def count_company():
        return len(worker._coordinator._slots.pooled)

    worker = start_worker(concurrency=120)
    jobs = scheduler.publish(*(scheduler.job("count company", alone=True) for _ in range(120)))
    assert {each.result for each in scheduler.results(jobs)} == {b"\x01"}
    assert max(len(scheduler.about(job, "returned")) for job in jobs) < 10


def test_it_can_be_stopped_while_it_waits(scheduler, start_worker, folder, patient):
    start_worker()
    folder.wait_for_start(hold(scheduler, folder, "open"))
    lone = scheduler.send("tally", folder.data, alone=True)
    scheduler.report(lone, "parked")
    scheduler.command("stop", lone)
    result = scheduler.result(lone)
    assert (result.outcome, result.started_at) == ("cancelled", None)
    scheduler.round_trip()


def test_a_stopping_worker_releases_it(scheduler, start_worker, folder, patient):
    worker = start_worker()
    folder.wait_for_start(hold(scheduler, folder, "open"))
    lone = scheduler.send("tally", folder.data, alone=True)
    scheduler.report(lone, "parked")
    worker._coordinator.drain()
    scheduler.report(lone, "released")


def test_the_other_slots_idle_only_once_behind_a_long_job(
    scheduler, start_worker, folder, impatient
):
    start_worker()
    folder.wait_for_start(long := hold(scheduler, folder, "open"))
    lone = scheduler.send("tally", folder.data, alone=True)
    scheduler.report(lone, "released")
    scheduler.round_trip()
    scheduler.publish(lone)
    wait_until(lambda: scheduler.story(lone) == ["parked", "released", "released"])
    folder.open()
    scheduler.result(long)
    scheduler.publish(lone)
    assert scheduler.result(lone).outcome == "succeeded"


def test_a_worker_that_is_never_idle_runs_it_in_the_end(scheduler, start_worker, impatient):
    @handler(name="relay")
    def relay(context):
        context.wait("0.7s")

    def begin_a_job():
        job = scheduler.send("relay")
        wait_until(lambda: (job.run_id, 1) in worker._held_tasks.by_attempt)
        wait_until(lambda: worker._coordinator.busy)
        return job

    worker = start_worker()
    lone = scheduler.job("echo", alone=True)
    for offers in range(1, 6):
        job = begin_a_job()
        scheduler.publish(lone)
        scheduler.result(job)
        wait_until(
            lambda offers=offers: (
                scheduler.about(lone, "result") or len(scheduler.about(lone, "released")) == offers
            )
        )
        if scheduler.about(lone, "result"):
            break
    assert scheduler.story(lone)[-3:] == ["parked", "started", "succeeded"]


def test_it_asks_for_its_permit_only_once_the_worker_is_empty(
    scheduler, start_worker, folder, patient
):
    start_worker(concurrency=3)
    folder.wait_for_start(earlier := hold(scheduler, folder, "earlier"))
    asking = scheduler.send("tally", folder.data, needs_permit=True)
    request = scheduler.report(asking, "started")
    lone = scheduler.send("tally", folder.data, alone=True, needs_permit=True)
    scheduler.report(asking, "released")
    scheduler.command("grant", request)
    scheduler.report(lone, "parked")
    folder.open("earlier")
    request = scheduler.report(lone, "started")
    assert request.needs_permit
    assert scheduler.about(earlier, "result")
    assert folder.starts(lone) == []
    scheduler.command("grant", request)
    assert scheduler.result(lone).outcome == "succeeded"
    assert folder.starts(asking) == []


@pytest.mark.parametrize("answer", ["deny", None])
def test_without_its_permit_the_worker_goes_back_to_normal(
    scheduler, start_worker, folder, impatient, answer
):
    start_worker()
    lone = scheduler.send("tally", folder.data, alone=True, needs_permit=True)
    request = scheduler.report(lone, "started")
    if answer:
        scheduler.command(answer, request)
    assert_fills_its_slots(scheduler, folder, 2)
    assert folder.starts(lone) == []


@pytest.mark.parametrize(
    ("options", "time_needed"),
    # A neighbour that had asked for its permit is released, and is sent again after a pause.
    [({}, None), ({"overlap": "wait", "max_concurrent": 9}, "5s")],
)
def test_the_inline_worker_runs_each_alone(options, time_needed, monkeypatch):
    def recall(pool, original=InlinePool.recall):
        batches.append(original(pool))
        return batches[-1]

    batches = []
    monkeypatch.setattr(InlinePool, "recall", recall)
    with ManualScheduler() as scheduler:
        scheduler.add_job("j", "echo", **options)
        made = [scheduler.enqueue("j", {"value": n}, after="1s") for n in range(6)]
        with scheduler.store.work() as tx:
            marked = runs.c.id.in_([run.id for run in made[1::2]])
            tx.change(runs.update().where(marked).values(alone=True))
        scheduler.advance("1s")
        assert [run.result(time_needed) for run in made] == list(range(6))
    with_lone = [batch for batch in batches if any(work.message.alone for work in batch)]
    assert [len(batch) for batch in with_lone] == [1, 1, 1]
