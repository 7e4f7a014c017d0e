"""Commands that change many things say how many, and can be asked first."""

import pytest

from tests.cli.support import invoke, objects, out, refusal


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr("typer.testing._NamedTextIOWrapper.isatty", lambda _: True)


def test_cancelling_by_filter_counts_first(engine):
    runs = [engine.enqueue(job, after="36000d") for job in ("echo", "echo", "ops/dump")]
    assert "add --yes to cancel 2 runs of echo" in refusal("cancel", "--job", "echo")
    assert out("cancel", "--all", "--dry-run").splitlines() == [
        "Matched 3 runs of 2 jobs (2 of echo, 1 of ops/dump).",
        "Would cancel 3 runs.",
    ]
    for mistake in ([], [runs[0].id, "--all"], [runs[0].id, "--dry-run"], ["--key", "", "-y"]):
        refusal("cancel", *mistake)
    assert engine.runs(state="cancelled") == []
    assert objects("cancel", "--job", "echo", "--yes")[0]["cancelled"] == 2
    assert out("cancel", "--job", "echo") == "No unfinished run matches.\n"
    assert "Not due yet: 1 run." in out("retry", runs[0].id)
    assert out("retry", runs[1].id, "--now") == "Retrying 1 run.\n"


def test_a_terminal_is_asked(engine, terminal):
    engine.enqueue("broken")
    engine.run_due()
    for command, state in (("retry", "failed"), ("cancel", "pending")):
        declined = invoke(command, "--job", "broken", input="n\n")
        assert declined.exit_code and f"{command.title()} 1 run" in declined.stderr
        assert len(engine.runs(state=state)) == 1
        out(command, "--job", "broken", input="y\n")
        assert engine.runs(state=state) == []


def test_retry_says_what_it_passed_over(engine):
    engine.enqueue("broken", key="k")
    engine.enqueue("broken")
    engine.run_due()
    engine.enqueue("broken", key="k", after="1h")
    assert out("retry", "--finished-since", "2026-03-01", "--dry-run").splitlines() == [
        "Would retry 1 run.",
        "Passed over 1 run: another run of the job has the same key.",
    ]
    assert "Passed over 1 run" in invoke("retry", "--all", "--json").stderr


def test_pausing_says_how_many_and_resuming_asks_which(engine):
    assert "'Ops/*' matches nothing now; did you mean 'ops/*'?" in out("pause", "Ops/*")
    assert "job *: would be paused; it matches 3 jobs" in out("pause", "*", "--dry-run")
    out("pause", "echo", "--reason", "incident")
    out("pause", "echo", "--reason", "deploy")
    assert "paused (incident); paused (deploy)" in out("jobs", "echo")
    assert "'incident', 'deploy'; lift one with --reason" in refusal("resume", "echo")
    assert out("resume", "echo", "--reason", "deploy").splitlines() == [
        "job echo: resumed (deploy)",
        "Still held by job echo, paused (incident); resume that to go on.",
    ]


def test_backfilling_what_is_missing(engine):
    engine.advance("1d")
    engine.pause("ops/*", duration="1d")
    engine.advance("2d")
    command = "backfill", "ops/nightly", "--from", "2026-03-02", "--to", "2026-03-04", "--missing"
    assert out(*command, "--dry-run") == "Would make 1 run.\n"
    assert out(*command, "--yes") == "Made 1 run of ops/dump.\n"
    assert "missed no fires" in invoke(*command).stderr


def test_pauses_are_listed(engine):
    assert "Nothing is paused" in invoke("pauses").stderr
    engine.pause("tag:nightly", reason="disk swap")
    assert out("pauses").splitlines()[1].split("  ")[:2] == ["tag:nightly", "1 job"]
    assert [each["reason"] for each in objects("pauses")] == ["disk swap"]
