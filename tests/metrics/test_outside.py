"""Trouble with other people's queues is a finding, a metric and an alert."""

import subprocess

import pytest
import yaml

from dispatcher.broker.interface import Message, Queue
from dispatcher.metrics import scheduler_registry
from dispatcher.testing import ManualScheduler
from tests.metrics.test_monitoring import ROOT


@pytest.fixture
def scheduler(db_url):
    with ManualScheduler(db_url, strict_routing=True) as manual:
        yield manual


def label(pair):
    return f"{pair[0]}={pair[1]!r}"


def assert_alerts(scheduler, folder, names, firing):
    """Have promtool evaluate the shipped rules over 20 minutes of the present metrics."""
    series = [
        {
            "series": sample.name + "{" + ",".join(map(label, sample.labels.items())) + "}",
            "values": f"{float(sample.value)}x20",
        }
        for family in scheduler_registry(scheduler).collect()
        for sample in family.samples
    ]
    chosen = f'count by (alertname) (ALERTS{{alertstate="firing", alertname=~"{"|".join(names)}"}})'
    expected = [{"labels": f'{{alertname="{name}"}}', "value": n} for name, n in firing.items()]
    check = {"expr": chosen, "eval_time": "20m", "exp_samples": expected}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    file = folder / "rules_test.yml"
    file.write_text(yaml.dump({"rule_files": [str(ROOT / "compose/alerts.yml")], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_kind_of_trouble_is_reported(scheduler, tmp_path):
    link = scheduler.broker.connect("theirs")
    for name in ("a", "b", "orders", "asked"):
        link.declare_queue(Queue(name))
    link.consume("asked", 100, lambda _: None)
    for name in ("a", "b", "nowhere"):
        scheduler.add_job(f"to-{name}", publish={"routing_key": name})
    scheduler.add_job("ask", publish={"routing_key": "asked", "replies": True}, timeout="5s")
    scheduler.add_feed("orders", "to-a")
    firing = {
        "DispatcherQueueHasNoConsumer": 2,
        "DispatcherRunsAreUnroutable": 1,
        "DispatcherRepliesTimedOut": 1,
        "DispatcherConsumerIsBehind": 1,
        "DispatcherFeedIsDown": 1,
        "DispatcherDeadLetters": 1,
    }
    scheduler.advance("10s")
    assert_alerts(scheduler, tmp_path, firing, {})

    scheduler.add_feed("missing", "to-a")
    link.publish([Message("", "orders", b"junk", {})] * 3)()
    for job in ("to-a", "to-b", "to-nowhere", "ask", "ask", "ask"):
        scheduler.enqueue(job)
    scheduler.run_due()
    slow = [each for each in scheduler.published if each.routing_key == "asked"][1]
    for _ in range(4):
        scheduler.advance("3s")
        scheduler.reply(slow, status="progress")
    assert_alerts(scheduler, tmp_path, firing, firing)
    found = " ".join(each.message for each in scheduler.doctor() if each.level != "ok")
    for words in (
        "'a', which job 'to-a' publishes to, has no consumer, and holds 1 message",
        "'b', which job 'to-b' publishes to, has no consumer",
        "'to-nowhere' are unroutable",
        "1 run of job 'ask' got no reply",
        "The consumer of job 'ask' is behind",
        "Feed 'missing' takes in no messages",
        "'orders' has left 3 dead letters",
    ):
        assert words in found
