"""Large messages and results stay within bounds, and a broker's alarm does not stop the work."""

import contextlib
import threading

import pytest

from consumers import handler
from consumers.worker import Worker, intake, permits, report_sender, reporting
from consumers.worker.prefetch import AHEAD_BYTES, QUICK_STREAK, WIDEST
from consumers.worker.report_connection import ReportConnection
from dispatcher.broker import open_broker
from dispatcher.broker.interface import Unsent
from dispatcher.protocol.topology import Namespace
from tests.consumers.conftest import on_both_brokers
from tests.consumers.scripted_scheduler import ScriptedScheduler
from tests.support.servers import PrivateRabbit
from tests.support.waiting import wait_until

MEGABYTE = "x" * 1_000_000


@on_both_brokers
def test_large_messages_after_quick_small_ones_are_not_all_kept(
    scheduler, start_worker, monkeypatch
):
    def take(self, task, now, original=intake.Intake.take):
        original(self, task, now)
        tasks = worker._held_tasks.by_delivery.values()
        held.append(sum(len(each.body) for each in tasks))

    @handler(name="weigh")
    def weigh(text):
        calls.append(len(text))
        go_on.wait(30)

    held, calls, go_on = [], [], threading.Event()
    monkeypatch.setattr(intake.Intake, "take", take)
    worker = start_worker()
    scheduler.results(scheduler.publish(*(scheduler.job("echo") for _ in range(3 * QUICK_STREAK))))
    assert worker._coordinator._prefetch.count > WIDEST / 4
    jobs = scheduler.publish(*(scheduler.job("weigh", {"text": MEGABYTE}) for _ in range(40)))
    wait_until(lambda: worker.stats.given_back)
    go_on.set()
    scheduler.results(jobs)
    assert len(calls) == 40
    assert max(held) < AHEAD_BYTES + 3 * len(MEGABYTE)


def test_messages_parked_for_permits_are_bounded_in_bytes(scheduler, start_worker, monkeypatch):
    monkeypatch.setattr(permits, "AHEAD_BYTES", 3 * len(MEGABYTE))
    start_worker(concurrency=1)
    jobs = [scheduler.send("echo", {"value": MEGABYTE}, needs_permit=True) for _ in range(6)]
    wait_until(lambda: all(scheduler.story(job) for job in jobs))
    stories = sorted(scheduler.story(job)[0] for job in jobs)
    assert stories == ["parked"] * 3 + ["released"] * 2 + ["started"]


def test_no_job_begins_while_too_many_results_wait_for_a_silent_broker(
    scheduler, start_worker, monkeypatch
):
    def send(connection, messages, timeout, send=ReportConnection.send):
        if is_silent.is_set():
            return [Unsent("unknown", "no answer")] * len(messages)
        return send(connection, messages, timeout)

    @handler(name="produce")
    def produce(context):
        calls.append(context.run_id)
        context.wait("0.02s")
        return MEGABYTE

    calls, is_silent = [], threading.Event()
    monkeypatch.setattr(ReportConnection, "send", send)
    monkeypatch.setattr(reporting, "MAX_UNSETTLED_BYTES", 3 * len(MEGABYTE))
    worker = start_worker(concurrency=1)
    scheduler.results(scheduler.publish(*(scheduler.job("echo") for _ in range(3 * QUICK_STREAK))))
    is_silent.set()
    jobs = scheduler.publish(*(scheduler.job("produce") for _ in range(40)))
    wait_until(lambda: worker.stats.given_back)
    assert len(calls) < 20
    # Only an alarm or a refusal leads to early acks.
    assert not any(task.is_covered for task in worker._held_tasks.by_delivery.copy().values())
    is_silent.clear()
    scheduler.results(jobs)
    assert len(calls) == 40


@pytest.mark.parametrize("name", ["tally", "unknown"])
@pytest.mark.parametrize(
    "unsent", [Unsent("unknown", "an alarm", by_alarm=True), Unsent("refused", "a nack")]
)
def test_a_worker_whose_reports_are_turned_away_stops_taking_jobs_and_drops_nothing(
    scheduler, start_worker, folder, monkeypatch, caplog, unsent, name
):
    def send(connection, messages, timeout, send=ReportConnection.send):
        if is_turning_away.is_set():
            connection.alarm = unsent if unsent.by_alarm else None
            return [unsent] * len(messages)
        return send(connection, messages, timeout)

    is_turning_away = threading.Event()
    monkeypatch.setattr(ReportConnection, "send", send)
    monkeypatch.setattr(report_sender, "STRANDED_AFTER_SECONDS", 0)
    monkeypatch.setattr(report_sender, "RETIRED_AFTER_SECONDS", 0)
    monkeypatch.setattr(reporting, "MAX_STRANDED_REPORTS", 10)
    worker = start_worker(concurrency=1)
    is_turning_away.set()
    jobs = [scheduler.job(name, folder.data) for _ in range(50)]
    # Another thread cancels the consumer, and any number of these may arrive before it does.
    scheduler.publish(*jobs[:20])
    wait_until(lambda: "taking no more jobs" in caplog.text and not scheduler.status().consumers)
    scheduler.publish(*jobs[20:])
    assert scheduler.status().ready >= 30

    is_turning_away.clear()
    worker._heartbeats.send_soon()
    ending, starts = ("succeeded", 1) if name == "tally" else ("unhandled", 0)
    wait_until(lambda: all(ending in scheduler.story(job) for job in jobs))
    assert [len(folder.starts(job)) for job in jobs] == [starts] * len(jobs)


def test_a_worker_drains_its_queue_during_an_alarm_and_reports_afterwards(
    folder, namespace, monkeypatch
):
    monkeypatch.setattr(report_sender, "CONFIRM_SECONDS", 2)
    with PrivateRabbit() as rabbit, contextlib.ExitStack() as stack:
        scheduler = ScriptedScheduler(open_broker(rabbit.url), Namespace(namespace))
        stack.callback(scheduler.close)
        scheduler.greeting = None
        jobs = scheduler.publish(*(scheduler.job("tally", folder.data) for _ in range(300)))
        rabbit.ctl("set_vm_memory_high_watermark", "0")
        # The worker's publishing link gives up and is opened again during the alarm.
        broker = open_broker(f"{rabbit.url}?blocked_connection_timeout=3")
        worker = Worker(broker, scheduler.namespace, pool="thread", concurrency=2)
        worker.start()
        stack.callback(worker.stop, wait=False)

        wait_until(lambda: all(folder.starts(job) for job in jobs), 60)
        assert len(scheduler.reports) < len(jobs) / 2
        rabbit.ctl("set_vm_memory_high_watermark", "0.4")
        scheduler.results(jobs)
        worker.stop()
        assert [len(folder.starts(job)) for job in jobs] == [1] * len(jobs)
        assert scheduler.status().ready == 0
