"""Jobs in, reports out."""

import time

from consumers import handler
from consumers.worker.report_sender import ReportSender
from dispatcher.common.values import unpack
from dispatcher.protocol import codec
from dispatcher.protocol.messages import Held, Reports
from tests.consumers.conftest import in_both_pools, on_both_brokers
from tests.support.waiting import wait_until


@on_both_brokers
@in_both_pools
def test_every_job_of_a_burst_runs_once(scheduler, start_worker, pool):
    jobs = scheduler.publish(*(scheduler.job("echo", {"value": n}) for n in range(1500)))
    worker = start_worker(pool=pool)
    assert [unpack(each.result) for each in scheduler.results(jobs)] == list(range(1500))
    worker.stop()
    assert worker.failure is None
    assert scheduler.status().ready == 0
    assert sum(report.type == "result" for report in scheduler.reports) == 1500
    sent = [message for decoded, message in scheduler.messages if isinstance(decoded, Reports)]
    assert len(sent) < 1500, "reports should travel together"
    assert all(m.properties["delivery_mode"] == 2 for m in sent)
    assert not any("correlation_id" in m.properties for m in sent)


@in_both_pools
def test_large_values_travel_in_messages_of_bounded_size(scheduler, start_worker, pool):
    value = bytes(range(256)) * 3900
    jobs = scheduler.publish(*(scheduler.job("echo", {"value": value}) for _ in range(12)))
    start_worker(pool=pool, concurrency=4)
    assert all(unpack(each.result) == value for each in scheduler.results(jobs))
    assert max(len(message.body) for _, message in scheduler.messages) < 2**21


@on_both_brokers
def test_a_long_job_is_announced_then_acked_and_kept_by_heartbeats(scheduler, start_worker, folder):
    worker = start_worker()
    job = scheduler.send("hold", folder.data, lease=3)
    started = scheduler.report(job, "started")
    held = Held(job.run_id, 1, started.delivery)
    wait_until(lambda: sum(held in beat.held for beat in scheduler.heartbeats) >= 2)
    beat, message = next(each for each in scheduler.messages[::-1] if hasattr(each[0], "held"))
    assert (beat.worker, beat.busy, beat.concurrency) == (worker.id, 1, 2)
    assert beat.queues == ["default"]
    assert "hold" in beat.handlers
    assert message.properties["expiration"] == "10000"

    worker.stop(wait=False)
    start_worker()
    scheduler.round_trip()
    assert len(folder.starts(job)) == 1, "the message was acked, so the broker has no copy"


@on_both_brokers
def test_a_message_is_not_acked_before_its_result_is_confirmed(
    scheduler, start_worker, folder, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(ReportSender, "add", lambda self, entries: None)
        worker = start_worker()
        job = scheduler.send("tally", folder.data, lease=3)
        folder.wait_for_start(job)
        wait_until(lambda: any(beat.held and not beat.busy for beat in scheduler.heartbeats))
        worker.stop(wait=False)
    start_worker()
    scheduler.result(job)
    assert scheduler.story(job) == ["started", "succeeded"], "a redelivery is announced first"
    assert len(folder.starts(job)) == 2


@on_both_brokers
def test_malformed_messages_become_dead_letters_and_work_goes_on(scheduler, start_worker):
    start_worker()
    scheduler.publish_bodies([b"not msgpack", b""])
    scheduler.publish_bodies([codec.encode_job(scheduler.job("echo"))], reply_to=None)
    scheduler.round_trip()
    wait_until(lambda: scheduler.link.queue_status(scheduler.namespace.dead_letters).ready == 3)


@in_both_pools
def test_a_job_for_a_missing_handler_is_handed_back_without_taking_a_permit(
    scheduler, start_worker, pool
):
    worker = start_worker(pool=pool, concurrency=1)
    job = scheduler.send("jobs.new_in_this_release", needs_permit=True)
    assert "jobs.new_in_this_release" in scheduler.report(job, "unhandled").error
    worker.stop()
    assert scheduler.story(job) == ["unhandled"]
    assert scheduler.status().ready == 0


@on_both_brokers
def test_workers_that_stop_amid_quick_jobs_repeat_none(scheduler, start_worker):
    @handler(name="uneven")
    def uneven(number):
        time.sleep(number % 4 / 1000)
        ran.append(number)

    ran = []
    scheduler.publish(*(scheduler.job("uneven", {"number": n}) for n in range(6000)))
    for _ in range(8):
        enough = len(ran) + 300
        worker = start_worker(concurrency=8)
        wait_until(lambda enough=enough: len(ran) >= min(enough, 6000))
        worker.stop()
    assert len(ran) == len(set(ran))

    # A job that was announced and not begun is acked, for the scheduler to publish again.
    def released():
        return sum(report.type == "released" for report in scheduler.reports)

    wait_until(lambda: len(ran) + released() + scheduler.status().ready == 6000)


def test_queues_and_handlers_can_be_added_to_a_running_worker(scheduler, start_worker):
    worker = start_worker(queues=())
    handler(lambda: "late", name="late")
    worker.add_queue("mail")
    wait_until(lambda: scheduler.status("mail"))
    assert unpack(scheduler.result(scheduler.send("late", queue="mail")).result) == "late"


@on_both_brokers
def test_a_graceful_stop_finishes_running_jobs_and_returns_the_rest(
    scheduler, start_worker, folder
):
    scheduler.namespace.declare_jobs(scheduler.link, "other")
    worker = start_worker(concurrency=1, queues=["default", "other"])

    @handler(name="stop_worker")
    def stop_worker():
        scheduler.publish(waiting, queue="other")
        wait_until(lambda: len(worker._held_tasks.by_delivery) == 2 or scheduler.about(waiting))
        worker.stop()
        scheduler.report(waiting, "returned")

    waiting = scheduler.job("tally", folder.data)
    running = scheduler.send("stop_worker")
    assert worker.wait(30)
    assert scheduler.result(running).outcome == "succeeded"
    assert folder.starts(waiting) == []
    wait_until(lambda: scheduler.status("other").ready == 1)
    last = wait_until(lambda: [beat for beat in scheduler.heartbeats if beat.leaving])
    assert last[0].held == []


def test_a_dead_thread_stops_the_whole_worker(scheduler, start_worker, monkeypatch):
    worker = start_worker()
    monkeypatch.setattr(ReportSender, "_send", lambda *_: 1 / 0)
    scheduler.send("echo")
    assert worker.wait(30)
    assert isinstance(worker.failure, ZeroDivisionError)
    assert not worker.is_live
    assert not worker.is_ready
    wait_until(lambda: scheduler.status().ready == 1)
