"""Batches and progress, on the command line and over HTTP."""

from contextlib import contextmanager

import httpx
import pytest

from dispatcher import Progress, RunRequest
from dispatcher.protocol.messages import RunProgress
from dispatcher.web import serve_in_background
from tests.cli.support import invoke, objects, out, refusal
from tests.engine.scripted_cluster import Scripted
from tests.web.reading import say_yes

TOKEN = "a-token-of-enough-length"
TEXT = "<b>[red]copying\x1b[2J"


@contextmanager
def client_of(scheduler):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with (
        serve_in_background(scheduler, port=0, token=TOKEN) as web,
        httpx.Client(base_url=web.address, headers=headers, trust_env=False, timeout=60) as client,
    ):
        yield client


def test_commands_read_retry_and_cancel_a_batch(engine):
    engine.add_job("laned", "cli.echo", per="value")
    members = [RunRequest(job="broken"), RunRequest({"value": 7}, after="1h", job="laned")]
    batch = engine.enqueue_batch(members, then=RunRequest(job="echo"))
    other = engine.enqueue("broken")
    engine.run_due()
    failed, delayed = (run.id for run in batch.runs())

    def listed(*options):
        return [run["id"] for run in objects("runs", *options)]

    assert listed("--batch", batch.id) == [delayed, failed]
    assert (listed("--lane", "7"), listed("--parent", batch.id)) == ([delayed], [batch.then.id])
    assert "1 of 2 (50%)" in out("runs", batch.id)
    assert batch.id in out("runs", delayed)
    assert objects("retry", "--batch", batch.id) == [{"id": failed}]
    assert "Cancelled 2 runs." in out("cancel", "--batch", batch.id)
    [shown] = objects("runs", batch.id)
    assert (shown["cancelled"], shown["finished"], shown["then"]) == (2, True, batch.then.id)
    for command in ("cancel", "retry"):
        assert "there is no batch" in refusal(command, "--batch", other.id)
    assert "give either a run" in refusal("cancel", other.id, "--batch", batch.id)


def test_a_batch_is_made_read_retried_and_cancelled_over_http(engine):
    body = {"job": "echo", "items": [{"after": "1h"}, {"job": "broken"}], "then": {"job": "echo"}}
    with client_of(engine) as client:
        for refused in (
            client.post("/api/enqueue-batch", json=body, headers={"Idempotency-Key": "k"}),
            client.post("/api/enqueue-batch", json={**body, "items": [{}, {"key": "k"}]}),
            client.post("/api/enqueue-batch", json={"items": [{}]}),
            client.get("/api/runs", params={"lane": "\0"}),
        ):
            assert refused.status_code == 422
        assert engine.runs() == []
        made = client.post("/api/enqueue-batch", json=body).json()
        other, batch = engine.enqueue("broken"), {"batch": made["id"]}
        engine.run_due()
        listed = client.get("/api/runs", params=batch).json()["items"]
        assert [run["id"] for run in listed] == made["ids"][::-1]
        assert client.post("/api/retry-failed", json=batch).json()["ids"] == made["ids"][1:]
        engine.run_due()
        assert f'name="batch" value="{made["id"]}"' in client.get("/runs", params=batch).text
        question = client.get("/ask/runs", params={"action": "retry", **batch}).text
        assert say_yes(client, question, "retry") == "Retrying 1 run of broken."
        assert other.record().state == "failed"
        assert client.post("/api/cancel", json=batch).json() == {"outcome": "cancelled"}
        shown = client.get(f"/api/batches/{made['id']}").json()
        assert (shown["cancelled"], shown["finished"], shown["then"]) == (2, True, made["then"])
        assert client.get(f"/api/batches/{other.id}").status_code == 404
        for run_id in (made["ids"][0], made["then"]):
            assert f"/batches/{made['id']}" in client.get(f"/runs/{run_id}").text


@pytest.fixture
def cluster():
    cluster = Scripted("dispatcher.db", retries=1, backoff="1s")
    [cluster.run] = cluster.enqueue_and_start()
    cluster.worker["progress"] = [RunProgress(cluster.run.id, 1, 1500, 6000, TEXT)]
    cluster.pass_seconds(2)
    yield cluster
    cluster.api.shutdown()


def test_progress_is_shown_as_text_while_its_attempt_runs(cluster):
    run = cluster.run
    assert run.record().progress == Progress(1500, 6000, TEXT)
    for shown in (out("runs"), out("runs", run.id)):
        assert "1,500 of 6,000 (25%), <b>[red]copying" in shown
        assert "\x1b" not in shown
    with client_of(cluster.api) as client:
        [listed] = client.get("/api/runs").json()["items"]
        assert listed["progress"] == {"done": 1500, "total": 6000, "text": TEXT}
        assert "(25%), &lt;b&gt;[red]copying" in client.get(f"/runs/{run.id}").text
    cluster.a_worker_finishes(0, "failed")
    cluster.reports_and_answers_flow()
    cluster.pass_seconds(2)
    cluster.take_all()
    assert (run.record().state, run.record().progress) == ("running", None)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_wait_draws_a_bar_only_in_a_terminal(cluster, monkeypatch, is_terminal):
    monkeypatch.setattr("dispatcher.Scheduler.enqueue", lambda *_, **__: cluster.run)
    monkeypatch.setattr("rich.console.Console.is_terminal", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    result = invoke("enqueue", "j", "--timeout", "10ms")
    assert ("━" in result.stderr, "<b>[red]copying" in result.stderr) == (is_terminal,) * 2
    assert (result.stdout, "\x1b[2J" in result.stderr) == ("", False)
