"""Other projects' own workers and parsers, unmodified."""

import json
import subprocess
import sys
import tomllib
from contextlib import closing
from datetime import UTC, datetime

import pytest
from cloudevents.core.bindings.rabbitmq import RabbitMQMessage, from_rabbitmq_event

from dispatcher.broker import open_broker
from tests.interop.outside import DISPATCHER, ROOT, environment, in_state, nth
from tests.support.waiting import wait_until


def written(path):
    return wait_until(lambda: path.exists() and path.read_text(encoding="utf-8"), 90, path.name)


def test_a_celery_worker_runs_our_tasks_and_reports_back(
    scheduler, outside, processes, amqp_url, store_url, tmp_path, clock
):
    queue = outside.name("celery")
    command = [sys.executable, "-m", "celery", "-A", "tests.interop.celery_app", "worker"]
    options = ["--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    worker = processes.spawn([*command, *options, "-Q", queue], env=environment(AMQP_URL=amqp_url))
    processes.wait_for(worker, lambda: outside.consumers(queue), "the Celery worker")

    def call(task, data=None, replies=True, **more):
        publish = {"format": "celery", "routing_key": queue, "task": f"shop.{task}", **more}
        waiting = {"replies": True, "timeout": "5m"} if replies else {}
        scheduler.add_job(task, publish=publish, **waiting)
        return scheduler.enqueue(task, data)

    unanswered = call("write", {"text": "done"}, replies=False, args=[str(tmp_path / "out")])
    added = call("add", {"second": 3}, args=[2], headers={"tenant": "eu"})
    failed, flaky, quiet, unknown = map(call, ("fail", "flaky", "quiet", "unknown"))

    assert added.result("90s") == {"sum": 5, "id": added.id, "tenant": "eu"}
    assert flaky.result("90s") == 1
    assert flaky.record().attempt == 1
    assert quiet.result("90s") == "heard"
    failure = in_state(scheduler, failed, "failed")
    assert failure.error == "LookupError: no such order"
    assert "celery_app.py" in failure.attempts[0].traceback
    assert "NotRegistered" in in_state(scheduler, unknown, "failed").error
    assert written(tmp_path / "out") == "done"
    in_state(scheduler, unanswered, "delivered")
    assert call("next_day", {"day": datetime(2027, 1, 1, tzinfo=UTC)}).result("90s") == {
        "day": datetime(2027, 1, 2, tzinfo=UTC),
        "id": "00000000-0000-0000-0000-000000000001",
        "total": "1.50",
    }
    ignored = in_state(scheduler, call("ignored"), "queued")
    clock.skip(minutes=6)
    assert "raises Ignore or calls replace" in in_state(scheduler, ignored.id, "failed").error
    assert worker.poll() is None

    listing = subprocess.check_output(
        [DISPATCHER, "runs", "--json", "--limit", "0"], env=environment(DISPATCHER_DB=store_url)
    )
    listed = {run["id"]: run for run in map(json.loads, listing.splitlines())}
    assert (listed[added.id]["state"], listed[added.id]["result"]["sum"]) == ("succeeded", 5)
    assert (listed[failed.id]["state"], listed[failed.id]["error"]) == ("failed", failure.error)


def test_a_dramatiq_worker_runs_our_messages(scheduler, outside, processes, amqp_url, tmp_path):
    queue = outside.name("dramatiq")
    outside.name("dramatiq.DQ")
    outside.name("dramatiq.XQ")
    scheduler.add_job(
        "write", publish={"format": "dramatiq", "routing_key": queue, "task": "write"}
    )
    scheduler.add_job(
        "with-args",
        publish={
            "format": "dramatiq",
            "routing_key": queue,
            "task": "write",
            "args": [str(tmp_path / "first")],
        },
    )
    # The worker has yet to declare its queue, so this one has to wait for it.
    first = scheduler.enqueue("with-args", {"text": "Zoë {run_id}"})
    wait_until(lambda: first.record().reason == "unroutable")
    command = [sys.executable, "-m", "dramatiq", "tests.interop.dramatiq_app", "-p1", "-t1"]
    worker = processes.spawn(command, env=environment(AMQP_URL=amqp_url, QUEUE=queue))
    processes.wait_for(worker, lambda: outside.consumers(queue), "the Dramatiq worker")

    assert written(tmp_path / "first") == "Zoë {run_id}"
    in_state(scheduler, first, "delivered")
    # Its only thread has survived the first message.
    scheduler.enqueue("write", {"path": str(tmp_path / "second"), "text": "again"})
    assert written(tmp_path / "second") == "again"


NODE = ROOT / "examples" / "node-consumer"
JAVA = ROOT / "examples" / "java-consumer"
JARS = ":".join(f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "gson"))


@pytest.fixture
def start_example(scheduler, outside, processes, amqp_url):
    """Apply an example's schedule file with a queue of this test's own, and start its consumer."""

    def start(folder, queue, *command):
        ours = outside.name(queue)
        file = tomllib.loads(
            (folder / "schedule.toml").read_text().replace(f'"{queue}"', f'"{ours}"')
        )
        consumer = processes.spawn([*command, ours], env=environment(AMQP_URL=amqp_url))
        processes.wait_for(consumer, lambda: outside.consumers(ours), "the consumer")
        scheduler.apply({"jobs": file["jobs"]})
        return ours

    return start


@pytest.fixture
def start_node(start_example):
    assert (NODE / "node_modules").is_dir(), f"run `npm ci` in {NODE}, or scripts/test"
    return lambda: start_example(NODE, "invoices", "node", NODE / "consumer.js")


def test_a_healthy_consumers_backlog_may_outlast_the_timeout(scheduler, start_node, processes):
    publish = {"routing_key": start_node(), "replies": True}
    data = {"amounts": [1], "pause_ms": 1000}
    scheduler.add_job("slow", publish=publish, data=data, timeout="5s", retries=2)
    runs = scheduler.enqueue_many("slow", [{}] * 20)
    assert [run.result("120s")["total"] for run in runs] == [1] * 20
    wait_until(lambda: processes.output().count("succeeded") >= 20)
    assert [run.record().attempt for run in runs] == [1] * 20


def test_cancelling_a_dropped_message_frees_its_job(scheduler, outside, start_node):
    channel = outside.channel()
    channel.queue_declare(queue := outside.name("invoices"), durable=True)
    publish = {"routing_key": queue, "replies": True}
    scheduler.add_job("one", publish=publish, data={"amounts": [2]}, timeout="6h", overlap="wait")
    dropped, following = scheduler.enqueue_many("one", [{}] * 2)
    in_state(scheduler, dropped, "queued")
    channel.queue_purge(queue)
    start_node()
    assert f"dispatcher cancel {dropped.id}" in wait_until(
        lambda: (told := scheduler.why(dropped)).outcome == "awaiting_reply" and told.advice
    )
    assert scheduler.cancel(dropped) == "cancelled"
    assert following.result("60s")["total"] == 2


def test_the_java_example_keeps_state_and_enqueues_follow_ups(scheduler, start_example):
    start_example(JAVA, "exports", "java", "-cp", JARS, JAVA / "Exporter.java")
    scheduler.enqueue("rows/export")
    wait_until(lambda: len(scheduler.runs(state="succeeded")) == 3, 90)
    assert [run.result for run in scheduler.runs()] == [50, 100, 100]
    assert scheduler.get_job("rows/export").state == {"cursor": 250}
    bad = scheduler.enqueue("rows/export", {"rows": "many"})
    assert "NumberFormatException" in in_state(scheduler, bad, "failed").error


def test_priorities_are_delivered_in_order(scheduler, outside):
    # Before 4.3, only a classic queue has more than two priorities.
    with closing(open_broker(outside.url).connect("test")) as link:
        is_new = tuple(map(int, link.server_version.split(".")[:2])) >= (4, 3)
    arguments = {"x-queue-type": "quorum"} if is_new else {"x-max-priority": 10}
    outside.channel().queue_declare(queue := outside.name("q"), durable=True, arguments=arguments)
    scheduler.add_job("ranked", publish={"routing_key": queue})
    for priority in (0, 1, 3, 9):
        in_state(scheduler, scheduler.enqueue("ranked", priority=priority), "delivered")
    nth(received := outside.consume(queue), 4)
    assert [each.properties["priority"] for each in received] == [9, 3, 1, 0]


def test_the_node_example_gets_a_job_and_reports_its_result(scheduler, start_node):
    start_node()
    run = scheduler.enqueue("invoices/total", at=datetime(2020, 1, 2, tzinfo=UTC))
    assert run.result("60s") == {"total": 163.5, "as_of": "2020-01-02T00:00:00Z"}
    bad = scheduler.enqueue("invoices/total", {"amounts": "many"})
    attempt = wait_until(lambda: bad.record().attempts)[0]
    assert attempt.error == "TypeError: amounts must be a list of numbers"
    assert "consumer.js" in attempt.traceback


def test_the_cloudevents_sdk_parses_our_event(scheduler, outside):
    received = outside.listen(queue := outside.name("events"))
    publish = {"type": "com.example.day.closed", "subject": "day/{scheduled_for}"}
    scheduler.add_job(
        "billing/clôture", publish={"format": "cloudevents", "routing_key": queue, **publish}
    )
    due = datetime(2020, 1, 2, tzinfo=UTC)
    run = scheduler.enqueue("billing/clôture", {"region": "eu"}, at=due)

    message = nth(received, 1)
    event = from_rabbitmq_event(
        RabbitMQMessage(message.headers, message.properties["content_type"], message.body)
    )
    assert (event.get_specversion(), event.get_id(), event.get_time()) == ("1.0", run.id, due)
    assert event.get_source() == "/dispatcher/jobs/billing/cl%C3%B4ture"
    assert event.get_type() == "com.example.day.closed"
    assert event.get_subject() == "day/2020-01-02T00:00:00Z"
    assert event.get_data() == {"region": "eu"}
