"""Making, listing and steering runs."""

import json
import os
import pty
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.support import DISPATCHER, invoke, objects, out, refusal


def only_run(*arguments):
    [run] = objects("runs", *arguments)
    return run


def failed_run(engine, message="no luck"):
    run = engine.enqueue("broken", {"message": message})
    engine.run_due()
    return run


def test_enqueue_prints_the_id_alone_and_keeps_its_options(engine):
    options = ["--data", '{"value": 7}', "--at", "2040-01-31 09:00", "--timezone", "Asia/Tokyo"]
    run_id = out("enqueue", "echo", *options, "--key", "order-7", "--priority", "5").strip()
    run = only_run(run_id)
    assert (run["data"], run["key"], run["priority"]) == ({"value": 7}, "order-7", 5)
    assert (run["state"], run["scheduled_for"]) == ("waiting", "2040-01-31T00:00:00Z")
    assert objects("enqueue", "echo", "--key", "order-7")[0]["id"] == run_id
    assert only_run("--key", "order-7")["id"] == run_id


def test_enqueue_says_what_became_of_a_call_whose_key_had_a_run(engine):
    call = ["enqueue", "echo", "--key", "k", "--data", '{"value": 1}']
    first = out(*call, "--queue", "mail", "--expires", "1h", "--meta", '{"user": 7}').strip()
    assert "No new run was made" in invoke(*call).stderr
    assert objects(*call)[0]["created"] is False
    with engine.workers_away():
        engine.run_due()
        assert f"once run {first}" in invoke(*call, "--on-duplicate", "replace").stderr
        assert only_run("--job", "echo", "--key", "k")["reason"] == "successor"
        assert "Asked to stop" in out("cancel", "--job", "echo", "--key", "k")
    assert (only_run(first)["queue"], only_run(first)["meta"]) == ("mail", {"user": 7})
    assert "--meta is not valid JSON" in refusal(*call, "--meta", "{")


def test_enqueue_after_counts_from_now(engine):
    [run] = objects("enqueue", "echo", "--after", "2h")
    due, made = (datetime.fromisoformat(run[name]) for name in ("scheduled_for", "created_at"))
    assert due - made == timedelta(hours=2)


def test_fire_merges_data_from_standard_input(engine):
    run = only_run(out("fire", "ops/dump", "--data", "-", input='{"naïve": true}').strip())
    assert (run["origin"], run["data"]) == ("fire", {"value": "dumped", "naïve": True})


def test_a_wait_that_times_out_fails_and_leaves_the_run(engine):
    result = invoke("fire", "echo", "--timeout", "10ms")
    assert result.exit_code == 1
    assert "is still pending after 10ms" in result.stderr
    assert only_run()["state"] == "pending"


def test_json_has_every_run_and_range(engine):
    engine.advance("1d")
    engine.outage("3d")
    engine.run_due()
    runs = sorted(objects("runs", "--limit", "0"), key=lambda run: run["scheduled_for"])
    assert [(run["scheduled_for"], run["until"], run["state"], run["reason"]) for run in runs] == [
        ("2026-03-03T04:30:00Z", None, "succeeded", None),
        ("2026-03-04T04:30:00Z", "2026-03-05T04:30:00Z", "skipped", "misfire"),
        ("2026-03-06T04:30:00Z", None, "succeeded", None),
    ]
    wanted = {"job": "ops/dump", "trigger": "ops/nightly", "attempt": 1, "result": "dumped"}
    assert runs[0].items() >= (wanted | {"error": None}).items()
    assert "skipped    until 2026-03-05 04:30:00, misfire" in out("runs")


def test_filters(engine):
    engine.advance("3d")
    failed = failed_run(engine)
    assert only_run("--state", "FAILED")["id"] == failed.id
    assert len(objects("runs", "--state", "failed,succeeded")) == 4
    assert len(objects("runs", "--job", "ops/*")) == 3
    assert len(objects("runs", "--trigger", "ops/nightly", "--since", "2026-03-04")) == 2
    assert len(objects("runs", "--until", "2026-03-03")) == 1
    assert len(objects("runs", "--until", "2026-03-03", "--timezone", "America/New_York")) == 2
    recent = out("fire", "echo").strip()
    assert only_run("--since", "1h")["id"] == recent
    assert invoke("runs", "--state", "running").stderr == "No runs match.\n"


def test_every_page_is_listed_once(engine):
    made = sorted(run.id for run in engine.enqueue_many("echo", [{}] * 2000))
    assert sorted(run["id"] for run in objects("runs", "--limit", "0")) == made
    assert len(objects("runs", "--limit", "1001")) == 1001
    assert len(out("runs", "--limit", "0").splitlines()) == 2001
    assert "newest 20; --limit 0" in invoke("runs").stderr


def test_a_closed_pipe_is_quiet(engine):
    engine.enqueue_many("echo", [{}] * 2000)
    command = [DISPATCHER, "runs", "--json", "--limit", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["job"] == "echo"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_any_result_is_valid_json(engine):
    when = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    engine.enqueue("echo", {"value": [b"\xff\x00", float("nan"), float("-inf"), when]})
    engine.run_due()
    assert only_run()["result"] == ["/wA=", "NaN", "-Infinity", "2026-01-02T03:04:05Z"]


def test_one_run_comes_with_its_data_and_traceback(engine):
    text = out("runs", failed_run(engine).id)
    assert 'Data:     {"message": "no luck"}' in text
    assert "Attempt 1: failed" in text
    assert "raise RuntimeError(message)" in text


def test_secrets_are_masked_for_people_and_not_for_programs(engine):
    data = {"value": {"apiKey": "hunter2", "db": "postgresql://app:hunter2@db/app"}}
    run = engine.enqueue("echo", data)
    failed = failed_run(engine, "cannot reach amqp://app:hunter2@mq")
    text = out("runs") + out("runs", run.id) + out("runs", failed.id)
    assert "hunter2" not in text
    assert "postgresql://app:***@db/app" in text
    assert only_run(run.id)["data"] == data


def test_users_text_stays_text(engine):
    engine.add_job("[bold]loud", "cli.fail")
    run = engine.enqueue("[bold]loud", {"message": "\x1b[2J\x9b\u202e[red]\rwiped"})
    engine.run_due()
    for text in (out("runs", color=True), out("runs", run.id, color=True)):
        assert "[bold]loud" in text
        assert r"\x1b[2J\x9b\u202e[red]\rwiped" in text
        assert not any(raw in text for raw in ("\x1b[2J", "\x9b", "\u202e", "\r"))


@pytest.mark.parametrize("job", ["a", "billing/send-the-monthly-statements-to-every-customer"])
def test_tables_fit_80_columns_with_whole_ids(engine, job):
    engine.add_job(job, "cli.fail")
    run = engine.enqueue(job, {"message": "a long story " * 20})
    engine.run_due()
    for listing in ("jobs", "triggers", "runs"):
        text = out(listing, env={"COLUMNS": "80"})
        assert max(map(len, text.splitlines())) <= 80
    assert {run.id, job, "failed"} <= set(text.split())
    assert len(out("runs").splitlines()) == 2


def test_backfill_shows_the_count_and_needs_a_yes(engine):
    line = ["backfill", "ops/nightly", "--from", "2026-01-01", "--to", "2026-01-09"]
    unasked = invoke(*line)
    assert unasked.exit_code == 1
    assert "6 fires, from Fri 2026-01-02 23:30:00 EST to Fri 2026-01-09" in unasked.stderr
    assert "add --yes" in unasked.stderr
    assert objects("runs") == []
    assert out(*line, "--yes") == "Made 6 runs of ops/dump.\n"
    days = sorted(run["scheduled_for"][8:10] for run in objects("runs"))
    assert days == ["03", "06", "07", "08", "09", "10"]


@pytest.mark.parametrize(("answer", "made"), [(b"y\n", 1), (b"\n", 0)])
def test_backfill_asks_at_a_terminal(engine, answer, made):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    line = [DISPATCHER, "backfill", "ops/nightly", "--from", "2026-01-02", "--to", "2026-01-02"]
    done = subprocess.run(line, stdin=terminal, capture_output=True, text=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert "Make 1 run?" in done.stderr
    assert (done.returncode, len(objects("runs"))) == (1 - made, made)


def test_cancel_says_which_case_applied(engine):
    engine.enqueue("echo", after="1h", key="later")
    assert out("cancel", "--key", "later") == "Cancelled: it will not run.\n"
    assert "no unfinished run has the key 'later'" in refusal("cancel", "--key", "later")
    assert out("cancel", failed_run(engine).id).startswith("Too late")
    with engine.workers_away():
        published = engine.enqueue("echo")
        engine.run_due()
        assert out("cancel", published.id).startswith("Asked to stop")
        assert objects("cancel", published.id)[0]["outcome"] == "requested"


def test_move(engine):
    run = engine.enqueue("echo", after="1h", key="later")
    assert "Tue 2040-01-31 09:00:00 UTC" in out("move", run.id, "--at", "2040-01-31T09:00Z")
    [moved] = objects("move", "--key", "later", "--at", "2041-01-01")
    assert moved["scheduled_for"] == "2041-01-01T00:00:00Z"


def test_retry_by_id_and_by_filter(engine):
    first, *_ = (failed_run(engine) for _ in range(3))
    assert objects("retry", first.id) == [{"id": first.id}]
    assert out("retry", "--job", "echo") == "No run that can be retried matches.\n"
    assert "give either" in refusal("retry")
    assert out("retry", "--job", "broken") == "Retrying 2 runs.\n"
    assert {(run["state"], run["attempt"]) for run in objects("runs")} == {("pending", 2)}


def test_pause_and_resume(engine):
    assert "(disk swap)" in out("pause", "ops/*", "--reason", "disk swap", "--for", "2h")
    assert objects("triggers")[0]["state"] == "paused"
    assert "disk swap" in out("jobs", "ops/dump")
    assert "Note: It is paused until" in out("next", "ops/nightly")
    assert "Still held by" in out("resume", "ops/nightly")
    assert "trigger ops/*: resumed" in out("resume", "ops/*")
    assert objects("triggers")[0]["state"] == "active"
    assert [each["kind"] for each in objects("pause", "ops/*", "--kind", "job")] == ["job"]
