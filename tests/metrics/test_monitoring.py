"""The scheduler's metrics, the alert rules that use them, and trace context."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from consumers.worker import Worker
from dispatcher import Scheduler
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.diagnosis import job_queues, queues
from dispatcher.metrics import collectors, scheduler_registry
from dispatcher.protocol.topology import Namespace
from dispatcher.testing import ManualScheduler
from tests.diagnosis import handlers
from tests.diagnosis.support import HOURLY, at

ROOT = Path(__file__).parents[2]


@pytest.fixture
def scheduler(db_url):
    with ManualScheduler(db_url) as manual:
        yield manual


def samples(registry):
    return {
        (sample.name.removeprefix("dispatcher_"), *sample.labels.values()): sample.value
        for family in registry.collect()
        for sample in family.samples
    }


def test_metrics_follow_what_happens(scheduler):
    registry = scheduler_registry(scheduler)
    assert samples(registry)["runs_total", "failed"] == 0
    scheduler.schedule(handlers.work, HOURLY, key="sync")
    scheduler.enqueue(handlers.fail)
    scheduler.advance("1h")
    scheduler.outage("3h 10m")
    seen = samples(registry)
    assert (seen["schedulers",], seen["overdue_seconds",]) == (0, 2 * 3600 + 600)
    scheduler.run_due()
    with scheduler.workers_away():
        scheduler.advance("1h")
        seen = samples(registry)
    assert (seen["runs_total", "succeeded"], seen["runs_total", "failed"]) == (2, 1)
    assert seen["skips_total", "misfire"] == 1
    assert seen["lateness_seconds_bucket", "default", "300.0"] == 2
    assert seen["lateness_seconds_bucket", "default", "900.0"] == 3
    assert seen["lateness_seconds_sum", "default"] == 600
    assert (seen["backlog_runs", "default"], seen["backlog_age_seconds", "default"]) == (1, 600)
    assert (seen["queue_workers", "default"], seen["store_up",]) == (0, 1)
    assert seen["last_success_timestamp_seconds", "sync"] == at("4h 10m").timestamp()
    assert seen["last_success_timestamp_seconds", "diagnosis.fail"] == 0


def test_labels_are_bounded_and_tagged_jobs_come_first(manual_scheduler, monkeypatch):
    monkeypatch.setattr(queues, "MOST_QUEUES", 150)
    scheduler, count = manual_scheduler, collectors.MOST_JOB_LABELS + 10
    registry = scheduler_registry(scheduler)
    jobs = {f"j{n:03}": {"handler": "diagnosis.work", "queue": f"q{n}"} for n in range(count)}
    scheduler.apply({"jobs": jobs | {"z": {"handler": "diagnosis.work", "tags": ["monitored"]}}})
    for key in jobs:
        scheduler.enqueue(key)
    scheduler.run_due()
    seen = samples(registry)

    def labels(name):
        return {key[1]: value for key, value in seen.items() if key[0] == name}

    assert len(labels("last_success_timestamp_seconds")) == collectors.MOST_JOB_LABELS
    assert "z" in labels("last_success_timestamp_seconds")
    assert len(labels("backlog_runs")) == 150
    assert len(labels("lateness_seconds_count")) == collectors.MOST_HISTOGRAMS + 1
    assert sum(labels("lateness_seconds_count").values()) == count


def test_an_idle_queue_with_no_worker_is_zero_and_a_large_backlog_is_counted(scheduler):
    registry = scheduler_registry(scheduler)
    scheduler.add_job("render", handlers.work, queue="gpu")

    def gauges():
        seen = samples(registry)
        return [seen[name, "gpu"] for name in ("backlog_runs", "running_runs", "queue_workers")]

    with scheduler.workers_away():
        assert gauges() == [0, 0, 0]
        scheduler.enqueue_many("render", [{}] * 10_050)
        scheduler.run_due()
        assert gauges() == [10_050, 0, 0]


def test_runs_that_a_limit_holds_are_counted_apart_from_the_backlog(scheduler, monkeypatch):
    monkeypatch.setattr(collectors, "MOST_LIMIT_LABELS", 2)
    registry = scheduler_registry(scheduler)
    for name in ("api", "idle", "one too many"):
        scheduler.add_limit(name, max_concurrent=3)
    scheduler.add_job("shared", handlers.work, limit="api", queue="a")
    scheduler.add_job("lanes", handlers.for_tenant, per="tenant", overlap="wait", queue="b")
    with scheduler.workers_away():
        scheduler.enqueue_many("shared", [{}] * 20)
        scheduler.enqueue_many("lanes", [{"tenant": n % 12} for n in range(60)])
        scheduler.run_due()
        seen = samples(registry)
    assert (seen["backlog_runs", "a"], seen["backlog_runs", "b"]) == (3, 12)
    names = ("limit_places", "limit_places_taken", "limit_waiting_runs")
    assert [seen[name, "api"] for name in names] == [3, 3, 17]
    assert [key[1] for key in seen if key[0] == "limit_waiting_runs"] == ["api", "idle"]


def test_held_lanes_are_counted_by_cause(scheduler):
    registry = scheduler_registry(scheduler)
    scheduler.add_limit("api", rate_limit="9/s")
    scheduler.add_job("j", handlers.for_tenant, per="tenant", ordered=True)
    scheduler.add_job("k", handlers.for_tenant, limit="api")
    actions = ["fail", "fail", "hold", "return"]
    scheduler.enqueue_many("j", [{"tenant": n, "action": each} for n, each in enumerate(actions)])
    scheduler.enqueue("k", {"action": "hold"})
    scheduler.advance("1m")
    seen = samples(registry)
    assert (seen["held_lanes", "failure"], seen["held_lanes", "hold"]) == (2, 1)
    assert seen["limit_hold_seconds", "api"] == 3540


def test_idle_queues_are_learned_a_few_jobs_at_a_time(scheduler, monkeypatch):
    monkeypatch.setattr(job_queues, "JOBS_PER_READ", 2)
    registry = scheduler_registry(scheduler)
    for name in "abc":
        scheduler.add_job(name, handlers.work, queue=name)

    def scrape():
        return "".join(key[1] for key in samples(registry) if key[0] == "backlog_runs")

    assert [scrape() for _ in range(4)] == ["ab", "abc", "abc", "abc"]
    scheduler.remove_job("a", cancel_runs=True)
    assert [scrape() for _ in range(2)][-1] == "bc"


def test_a_scrape_answers_without_the_store(tmp_path):
    with Scheduler(tmp_path / "none.db", create=False) as scheduler:
        assert samples(scheduler_registry(scheduler))["store_up",] == 0


def test_without_the_extra_there_is_no_registry(manual_scheduler, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert scheduler_registry(manual_scheduler) is None


def test_alert_rules_and_the_manual_name_metrics_that_exist(manual_scheduler):
    registry = scheduler_registry(manual_scheduler)
    manual_scheduler.enqueue(handlers.work).result()
    manual_scheduler.add_limit("api", max_concurrent=1)
    # A gauge with labels has no sample until there is something to measure.
    gauges = [(f.name.removeprefix("dispatcher_"),) for f in registry.collect() if not f.samples]
    ours = {name for name, *_ in (*samples(registry), *gauges) if not name.startswith("process_")}
    worker = Worker(InProcessBroker(), Namespace("dispatcher"), pool="thread")
    exported = ours | {name for name, *_ in samples(worker.stats)}
    [group] = yaml.safe_load((ROOT / "compose/alerts.yml").read_text())["groups"]
    for rule in group["rules"]:
        named = set(re.findall(r"dispatcher_(\w+)", rule["expr"]))
        assert named and named <= exported, rule["alert"]
    manual = (ROOT / "docs/monitoring.md").read_text()
    for name in ours:
        assert "`" + re.sub("_(bucket|count|sum)$", "", name) in manual


TRACING = """
import asyncio
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from consumers import Context, handler
from dispatcher import Scheduler

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))

@handler
def look(context: Context):
    span = trace.get_current_span()
    if context.attempt == 1:
        raise RuntimeError("so that the context must outlive a retry")
    return f"{span.context.trace_id} {span.parent.span_id} {baggage.get_baggage('tenant')}"

with Scheduler("memory", "embedded") as scheduler:
    scheduler.add_job("look", look, retries=1, backoff="1ms")
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with trace.get_tracer("shop").start_as_current_span("checkout") as span:
        run = asyncio.run(scheduler.aenqueue("look"))
    context.detach(token)
    send, _ = spans.get_finished_spans()
    assert (send.name, send.parent.span_id) == ("send look", span.context.span_id)
    assert send.attributes["messaging.message.id"] == run.id
    scheduler.start()
    print(span.context.trace_id, send.context.span_id, "acme")
    print(run.result("40s"))
"""


def test_trace_context_goes_from_enqueue_to_the_handler(tmp_path):
    # In a process of its own, since a tracer provider can be set only once.
    (script := tmp_path / "shop.py").write_text(TRACING)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=55)
    assert done.returncode == 0, done.stderr
    at_enqueue, in_handler = done.stdout.splitlines()
    assert in_handler == at_enqueue
