"""What logs, Sentry and traces are told, with a real scheduler deciding what is final."""

import json
import logging
import subprocess
import sys

import pytest

from consumers import handler
from dispatcher.common.values import pack
from dispatcher.protocol.messages import Report
from dispatcher.testing import ManualScheduler

APPLICATION = """
import json, logging.config, os, time
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from consumers import Abort, handler

class ToFile(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with open("events", "a") as file:
                print(json.dumps(event), file=file)

sentry_sdk.init(
    "http://key@127.0.0.1:9/1",
    transport=ToFile,
    auto_enabling_integrations=False,
    integrations=[LoggingIntegration(event_level=logging.ERROR)] if os.environ["LOGS"] else [],
)
logging.config.dictConfig({"version": 1})

@handler(retries=1, backoff="1ms")
def fail():
    sentry_sdk.set_tag("tenant", "acme")
    raise ValueError("redis://app:" + os.environ["SECRET"] + "@cache")

@handler
async def fail_async():
    raise KeyError("order")

@handler(retries=5)
def abort():
    raise Abort("closed")

@handler(timeout="50ms")
def slow(context):
    context.wait("60s")

@handler(recover=False)
def crash():
    os._exit(3)

@handler(retries=1, backoff="1ms")
def recover(context):
    assert context.is_last_attempt
"""

DRIVER = """
import json, sys
from consumers.worker import Worker
from dispatcher import Scheduler
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.process.logs import configure_logging
from dispatcher.protocol.topology import Namespace

configure_logging("info", True)
pool, broker = sys.argv[1], InProcessBroker()
worker = Worker(broker, Namespace("dispatcher"), pool=pool, concurrency=1, modules=["shop"])
worker.start()
import shop
handlers = [shop.fail, shop.fail_async, shop.abort, shop.slow, shop.recover]
handlers += [shop.crash] if pool == "process" else []
with Scheduler("memory", broker) as scheduler:
    runs = {each.name: scheduler.enqueue(each) for each in handlers}
    scheduler.start()
    for run in runs.values():
        try:
            run.result("100s")
        except Exception as error:
            assert type(error).__name__ == "RunFailed", error
    worker.stop()
print(json.dumps({name: run.id for name, run in runs.items()}))
"""


def run_python(source, *arguments, **options):
    command = [sys.executable, "-c", source, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(("pool", "events_from_logs"), [("process", ""), ("async", "yes")])
def test_each_final_failure_is_one_error_and_one_event(
    tmp_path, monkeypatch, pool, events_from_logs
):
    (tmp_path / "shop.py").write_text(APPLICATION)
    monkeypatch.setenv("LOGS", events_from_logs)
    monkeypatch.setenv("SECRET", "hunter2")
    done = run_python(DRIVER, pool, cwd=tmp_path)
    ids = json.loads(done.stdout)
    kinds = {
        "fail": "ValueError",
        "fail_async": "KeyError",
        "abort": "Abort",
        "slow": "RunTimedOut",
    }
    kinds |= {"crash": "RunLost"} if pool == "process" else {}
    expected = sorted((ids[f"shop.{name}"], kind) for name, kind in kinds.items())

    sent = (tmp_path / "events").read_text()
    events = [json.loads(line) for line in sent.splitlines()]
    found = [(each["tags"]["run_id"], each["exception"]["values"][-1]["type"]) for each in events]
    assert sorted(found) == expected
    assert [each["tags"]["job"] for each in events if "tenant" in each["tags"]] == ["shop.fail"]

    lines = [json.loads(line) for line in done.stderr.splitlines()]
    errors = [line["run_id"] for line in lines if line["level"] == "error"]
    assert sorted(errors) == [run_id for run_id, _ in expected]
    assert ids["shop.recover"] in {
        each.get("run_id") for each in lines if each["level"] == "warning"
    }
    assert "hunter2" not in done.stderr + sent


def test_a_run_that_is_handed_back_again_and_again_uses_no_retry_and_no_loss():
    seen = []

    def execute(message, delivery, state):
        seen.append((message.retries_left, message.losses_left, message.recovering))
        report = Report("result", message.run_id, message.attempt, delivery, outcome="crashed")
        report.handed_back = message.attempt <= 5
        if message.attempt == 7:
            report.outcome, report.result = "succeeded", pack("done")
        return report

    with ManualScheduler(execute=execute) as scheduler:
        scheduler.add_job("long", "echo", retries=2)
        assert (run := scheduler.enqueue("long")).result() == "done"
        assert [each.outcome for each in run.record().attempts] == [*["handed_back"] * 5, "lost"]
    assert seen == [(2, 3, False), *[(2, 3, True)] * 5, (2, 2, True)]


TRACED = """
import json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from consumers import handler
from dispatcher.testing import ManualScheduler

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

@handler(name="mail")
async def mail():
    raise OSError("smtp://app:hunter" + "2@mail")

with ManualScheduler() as scheduler:
    run = scheduler.enqueue(mail)
    scheduler.run_due()
print(json.dumps([run.id, *(json.loads(span.to_json()) for span in exporter.get_finished_spans())]))
"""


def test_spans_follow_the_conventions_for_messaging():
    output = run_python(TRACED).stdout
    run_id, send, process = json.loads(output)
    for span, operation, kind in ((send, "send", "PRODUCER"), (process, "process", "CONSUMER")):
        assert (span["name"], span["kind"]) == (f"{operation} mail", f"SpanKind.{kind}")
        expected = {
            "messaging.system": "dispatcher",
            "messaging.operation.type": operation,
            "messaging.destination.name": "mail",
            "messaging.message.id": run_id,
        }
        assert span["attributes"].items() >= expected.items()
    producer = send["context"]["span_id"]
    assert process["parent_id"] == process["links"][0]["context"]["span_id"] == producer
    assert process["attributes"]["error.type"] == "OSError"
    assert process["status"] == {"status_code": "ERROR", "description": "smtp://app:***@mail"}
    assert "hunter2" not in output


def test_any_log_format_shows_the_run_and_none_of_alembics_steps(caplog, tmp_path):
    caplog.set_level(logging.INFO)
    with ManualScheduler(tmp_path / "new.db") as scheduler:
        run = scheduler.enqueue(handler(lambda: None, name="logged"))
        scheduler.run_due()
    assert f"[logged {run.id}] succeeded after 0.000 s" in caplog.messages
    assert "alembic" not in caplog.text
    assert logging.getLogger("alembic").isEnabledFor(logging.INFO)
