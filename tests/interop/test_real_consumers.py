"""Other projects' own workers and parsers, unmodified."""

import json
import subprocess
import sys
from datetime import UTC, datetime

from cloudevents.core.bindings.rabbitmq import RabbitMQMessage, from_rabbitmq_event

from tests.interop.outside import DISPATCHER, ROOT, environment, in_state, nth
from tests.support.waiting import wait_until


def written(path):
    return wait_until(lambda: path.exists() and path.read_text(encoding="utf-8"), 90, path.name)


def test_a_celery_worker_runs_our_tasks_and_reports_back(
    scheduler, outside, processes, amqp_url, store_url, tmp_path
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

    assert written(tmp_path / "first") == f"Zoë {first.id}"
    in_state(scheduler, first, "delivered")
    # Its only thread has survived the first message.
    scheduler.enqueue("write", {"path": str(tmp_path / "second"), "text": "again"})
    assert written(tmp_path / "second") == "again"


def test_the_node_example_gets_a_job_and_reports_its_result(
    scheduler, outside, processes, amqp_url
):
    example, queue = ROOT / "examples" / "node-consumer", outside.name("invoices")
    assert (example / "node_modules").is_dir(), f"run `npm ci` in {example}, or scripts/test"
    consumer = processes.spawn(
        ["node", example / "consumer.js", queue], env=environment(AMQP_URL=amqp_url)
    )
    processes.wait_for(consumer, lambda: outside.consumers(queue), "the Node.js consumer")
    schedule = processes.folder / "schedule.toml"
    schedule.write_text((example / "schedule.toml").read_text().replace('"invoices"', f'"{queue}"'))
    scheduler.apply(schedule)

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
