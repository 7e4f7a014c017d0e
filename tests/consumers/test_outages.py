"""The broker goes away, loses things, or takes messages back."""

import contextlib

import pytest

from consumers.worker import Worker, coordinator, heartbeats, report_sender, reporting
from consumers.worker.report_connection import ReportConnection
from dispatcher.broker import failover, open_broker
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.broker.interface import BrokerUnavailable, Queue, Unsent
from dispatcher.common.values import pack
from dispatcher.protocol.topology import Namespace
from tests.consumers.scripted_scheduler import ScriptedScheduler
from tests.support.in_process import delete_queue
from tests.support.servers import PrivateRabbit
from tests.support.waiting import wait_until


class Switchable:
    """A broker as one worker sees it."""

    address = "amqp://switchable"

    def __init__(self, broker: InProcessBroker):
        self.is_up = True
        self.times_left = 0
        self._broker = broker
        self._links = []

    def connect(self, name):
        if not self.is_up:
            raise BrokerUnavailable("can't reach the broker")
        self._links.append(self._broker.connect(name))
        return self._links[-1]

    def leave_node(self):
        self.times_left += 1

    def go_down(self):
        self.is_up = False
        for link in self._links:
            link.close()


@pytest.fixture
def switch(broker):
    return Switchable(broker)


def test_a_worker_waits_for_its_broker_and_says_so(scheduler, start_worker, switch, caplog):
    switch.go_down()
    worker = start_worker(broker=switch, wait=False)
    wait_until(lambda: "can't reach the broker; trying again" in caplog.text)
    assert worker.is_live
    assert not worker.is_ready
    switch.is_up = True
    scheduler.round_trip()


def test_running_jobs_and_unsent_results_survive_and_are_not_started_again(
    scheduler, start_worker, switch, folder, monkeypatch
):
    monkeypatch.setattr(coordinator, "ANNOUNCE_AFTER_SECONDS", 60)
    worker = start_worker(broker=switch, concurrency=3)
    ends_meanwhile = scheduler.send("hold", {**folder.data, "until": "early"})
    runs_on = scheduler.send("hold", folder.data)
    folder.wait_for_start(ends_meanwhile)
    folder.wait_for_start(runs_on)
    switch.go_down()
    folder.open("early")
    wait_until(lambda: not worker.is_ready and worker._coordinator.busy == 1)
    assert scheduler.status().ready == 2
    switch.is_up = True
    scheduler.round_trip()
    folder.open()
    scheduler.results([ends_meanwhile, runs_on])
    worker.stop()
    assert scheduler.story(ends_meanwhile) == scheduler.story(runs_on) == ["succeeded"]
    assert len(folder.starts(ends_meanwhile)) == len(folder.starts(runs_on)) == 1
    assert scheduler.status().ready == 0
    assert [beat.worker for beat in scheduler.heartbeats if beat.hello] == [worker.id] * 2


def test_a_timeout_holds_while_the_broker_is_away(scheduler, start_worker, switch, folder):
    worker = start_worker(broker=switch)
    folder.wait_for_start(job := scheduler.send("obey", folder.data, timeout=0.5))
    switch.go_down()
    wait_until(lambda: worker._coordinator.busy == 0)
    switch.is_up = True
    assert scheduler.result(job).outcome == "timed_out"


def test_a_fresh_copy_of_a_reported_attempt_runs_again(scheduler, start_worker, folder):
    worker = start_worker()
    scheduler.result(job := scheduler.send("tally", folder.data))
    wait_until(lambda: not worker._held_tasks.by_delivery)
    scheduler.publish(job)
    wait_until(lambda: len(scheduler.about(job, "result")) == 2)


def test_deleted_queues_are_declared_again(scheduler, start_worker):
    start_worker()
    delete_queue(scheduler.broker, scheduler.namespace.jobs("default"))
    delete_queue(scheduler.broker, wait_until(lambda: scheduler.inbox))
    wait_until(scheduler.status)
    wait_until(lambda: sum(beat.hello for beat in scheduler.heartbeats) == 2)
    scheduler.round_trip()


def test_a_worker_hears_commands_again_after_their_exchange_and_its_inbox_go(
    scheduler, start_worker
):
    start_worker()
    inbox, state = wait_until(lambda: scheduler.inbox), scheduler.broker._state
    del state.exchanges[scheduler.namespace.commands]
    delete_queue(scheduler.broker, inbox)
    wait_until(lambda: sum(beat.hello for beat in scheduler.heartbeats) == 2)
    assert [name for name in state.queues if ".workers." in name] == [inbox]


def test_a_lingering_inbox_delays_nothing(scheduler, start_worker, switch):
    start_worker(broker=switch)
    old_inbox = wait_until(lambda: scheduler.inbox)
    switch.go_down()
    old_link = scheduler.broker.connect("the link that the broker still believes in")
    old_link.declare_queue(Queue(old_inbox, exclusive=True))
    switch.is_up = True
    wait_until(lambda: scheduler.inbox != old_inbox)
    job = scheduler.send("echo", needs_permit=True)
    scheduler.command("grant", scheduler.report(job, "started"))
    assert scheduler.result(job).outcome == "succeeded"


def test_a_worker_keeps_its_node_when_some_queue_refuses_heartbeats(
    scheduler, start_worker, switch, monkeypatch
):
    def send(connection, messages, timeout, send=ReportConnection.send):
        outcomes = send(connection, messages, timeout)
        return [Unsent("refused", "a queue is full")] if messages[0].exchange else outcomes

    monkeypatch.setattr(ReportConnection, "send", send)
    monkeypatch.setattr(failover, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(heartbeats, "LONGEST_INTERVAL", 0.05)
    start_worker(broker=switch)
    wait_until(lambda: len(scheduler.heartbeats) > 3)
    assert switch.times_left == 0


def test_a_missing_reports_queue_stalls_nothing_and_loses_nothing(
    scheduler, start_worker, monkeypatch
):
    monkeypatch.setattr(report_sender, "STRANDED_AFTER_SECONDS", 0.1)
    absent = ScriptedScheduler(scheduler.broker, scheduler.namespace, "other", is_declared=False)
    start_worker()
    jobs = absent.publish(*(absent.job("echo") for _ in range(300)))
    scheduler.round_trip()
    absent.listen()
    absent.results(jobs)


def test_a_stopping_worker_waits_for_a_missing_reports_queue(scheduler, start_worker, monkeypatch):
    def has_drained(self, original=coordinator.Coordinator._has_drained):
        answers.append((self._subscriptions.is_settled and not self._events, original(self)))
        return answers[-1][1]

    answers = []
    monkeypatch.setattr(coordinator.Coordinator, "_has_drained", has_drained)
    monkeypatch.setattr(report_sender, "STRANDED_AFTER_SECONDS", 0)
    absent = ScriptedScheduler(scheduler.broker, scheduler.namespace, "other", is_declared=False)
    worker = start_worker(concurrency=1)
    job = absent.send("echo")
    scheduler.round_trip()
    worker._coordinator.drain()
    wait_until(lambda: answers.count((True, False)) > 5, what="it to wait with nothing else to do")
    absent.listen()
    assert absent.result(job).outcome == "succeeded"
    assert worker.wait(30)


def test_a_retired_store_holds_up_the_others_only_until_its_reports_are_dropped(
    scheduler, start_worker, monkeypatch, caplog
):
    monkeypatch.setattr(report_sender, "STRANDED_AFTER_SECONDS", 0)
    monkeypatch.setattr(reporting, "MAX_STRANDED_REPORTS", 10)
    absent = ScriptedScheduler(scheduler.broker, scheduler.namespace, "other", is_declared=False)
    worker = start_worker(concurrency=1)
    absent.publish(*(absent.job("echo") for _ in range(50)))
    wait_until(lambda: "taking no more jobs" in caplog.text)
    assert 10 <= len(worker._held_tasks.by_delivery) < 25
    monkeypatch.setattr(report_sender, "RETIRED_AFTER_SECONDS", 0)
    scheduler.round_trip()
    wait_until(lambda: not worker._held_tasks.by_delivery)


def test_a_kept_report_does_not_keep_its_jobs_data(scheduler, start_worker, monkeypatch):
    monkeypatch.setattr(report_sender, "STRANDED_AFTER_SECONDS", 0)
    absent = ScriptedScheduler(scheduler.broker, scheduler.namespace, "other", is_declared=False)
    worker = start_worker(concurrency=1)
    job = absent.job("unknown", {"text": "x" * 100_000}, previous=pack({"result": "x" * 100_000}))
    absent.publish(job)
    scheduler.round_trip()
    [kept] = [
        task
        for task in worker._held_tasks.by_delivery.copy().values()
        if task.message.run_id == job.run_id
    ]
    assert len(kept.body) + len(repr(kept.message)) < 1_000


def test_on_rabbitmq_jobs_outlive_an_ack_timeout_a_crash_and_a_new_disk(folder, namespace):
    with PrivateRabbit(consumer_timeout=0.4) as rabbit, contextlib.ExitStack() as stack:
        scheduler = ScriptedScheduler(open_broker(rabbit.url), Namespace(namespace))
        stack.callback(scheduler.close)
        worker = Worker(scheduler.broker, scheduler.namespace, pool="thread", concurrency=4)
        worker.start()
        stack.callback(worker.stop, wait=False)

        # The broker takes this back before the second at which the worker would ack it.
        first = scheduler.send("hold", {**folder.data, "until": "first"})
        second = scheduler.send("hold", folder.data)
        scheduler.report(first, "started")
        scheduler.report(second, "started")

        rabbit.kill()
        folder.open("first")
        wait_until(lambda: not worker.is_ready)
        rabbit.start()
        scheduler.connect()
        assert scheduler.result(first).outcome == "succeeded"
        scheduler.round_trip()

        rabbit.erase()
        folder.open()
        rabbit.start()
        scheduler.connect()
        assert scheduler.result(second).outcome == "succeeded"
        scheduler.round_trip()
        assert len(folder.starts(first)) == len(folder.starts(second)) == 1
