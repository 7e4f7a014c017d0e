"""`expect_every`, a job's last success, and the labels and alerts that reach a team."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from dispatcher.metrics import collectors, scheduler_registry
from tests.metrics.test_monitoring import samples
from tests.support.manual_scheduler import scheduler  # noqa: F401
from tests.support.run_history import at


def problems(manual):
    return [f.message for f in manual.doctor() if (f.check, f.level) == ("expected", "problem")]


def test_a_job_that_stops_succeeding_is_a_finding_a_metric_and_one_event(scheduler):  # noqa: F811
    registry, heard = scheduler_registry(scheduler), []
    scheduler.listen(heard.append, "job.overdue", match="ops/*")

    def overdue_after(duration):
        scheduler.advance(duration)
        return samples(registry)["job_overdue_seconds", "ops/dump", "ops"] / 3600, len(heard)

    scheduler.add_job("ops/dump", "fail", expect_every="26h", retention="1h")
    assert (overdue_after("25h"), problems(scheduler)) == ((0, 0), [])
    scheduler.enqueue("ops/dump")
    assert overdue_after("2h") == (1, 1)
    assert problems(scheduler) == [
        "Job 'ops/dump' is expected to succeed every 1d 2h, and has not in 1d 3h."
    ]
    # The run that succeeds last was made first.
    scheduler.enqueue("ops/dump", {"until_attempt": 1}, after="30m")
    scheduler.enqueue("ops/dump", {"until_attempt": 1})
    assert (overdue_after("26h 15m"), problems(scheduler)) == ((0, 1), [])
    assert overdue_after("75m") == (1, 2)
    assert "last did 1d 3h ago" in problems(scheduler)[0]


def test_a_last_success_outlives_its_run(scheduler):  # noqa: F811
    registry = scheduler_registry(scheduler)
    scheduler.add_job("monthly", "note", retention="30d")
    scheduler.enqueue("monthly", after="1h")
    scheduler.advance("31d")
    assert scheduler.runs() == []
    assert samples(registry)["last_success_timestamp_seconds", "monthly"] == at("1h").timestamp()
    scheduler.add_job("monthly", "note", expect_every="20d")
    assert "last did 30d 23h ago" in problems(scheduler)[0]
    scheduler.add_job("report", "note", expect_every="20d", renamed_from="monthly")
    assert "last did 30d 23h ago" in problems(scheduler)[0]


def test_labels_by_group_start_at_zero_and_are_bounded(manual_scheduler, monkeypatch):
    monkeypatch.setattr(collectors, "MOST_GROUP_LABELS", 3)
    monkeypatch.setattr(collectors, "MOST_JOB_LABELS", 1)
    registry = scheduler_registry(manual_scheduler)

    def series(name):
        return {key[1:]: value for key, value in samples(registry).items() if key[0] == name}

    for group in "abcdef":
        manual_scheduler.add_job(f"{group}/j", "fail", expect_every="1h")
    assert series("failures_total")["a",] == 0
    for group in "aaef":
        manual_scheduler.enqueue(f"{group}/j")
    manual_scheduler.advance("61m")
    assert series("failures_total") == {("default",): 0, ("a",): 2, ("b",): 0, ("(other)",): 2}
    rest = [("(other)", group) for group in (*"bcd", "(other)")]
    assert series("job_overdue_seconds") == dict.fromkeys([("a/j", "a"), *rest], 60)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_alerts_carry_the_group(tmp_path):
    given = {
        'failures_total{group="ops"}': "0x20 1x10",
        'failures_total{group="new"}': "_x20 1x10",
        'failures_total{group="quiet"}': "4x31",
        'job_overdue_seconds{job_key="ops/dump",group="ops"}': "0x20 60x10",
        'job_overdue_seconds{job_key="ops/well",group="ops"}': "0x31",
    }

    def firing(alert, *groups):
        expr = f'count by (group) (ALERTS{{alertname="{alert}"}})'
        found = [{"labels": f'{{group="{group}"}}', "value": 1} for group in groups]
        return {"expr": expr, "eval_time": "25m", "exp_samples": found}

    test = {
        "interval": "1m",
        "input_series": [{"series": f"dispatcher_{s}", "values": v} for s, v in given.items()],
        "promql_expr_test": [
            firing("DispatcherRunsFailed", "ops", "new"),
            firing("DispatcherJobHasNotSucceeded", "ops"),
        ],
    }
    rules = Path(__file__).parents[2] / "compose/alerts.yml"
    (file := tmp_path / "test.yml").write_text(
        yaml.dump({"rule_files": [str(rules)], "tests": [test]})
    )
    done = subprocess.run(
        ["promtool", "test", "rules", file], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
