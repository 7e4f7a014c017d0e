"""What the commands say about sources, drift and removals."""

from pathlib import Path

from dispatcher.store.authors import Author, acting_as
from tests.cli.support import invoke, out, refusal

JOB = '[jobs."ops/{}"]\nhandler = "cli.echo"\n'


def write(text, source="shop"):
    Path("shop.toml").write_text(f'source = "{source}"\n{text}')


def test_check_fails_on_drift_and_says_whose_it_is(engine):
    assert "no changes" in out("plan", "schedule.toml", "--check")
    with acting_as(Author("ann", "HTTP from 10.0.0.1")):
        engine.add_job("echo", "cli.echo", retries=9)
    result = invoke("plan", "schedule.toml", "--check")
    assert result.exit_code == 1
    assert "changed outside the file by ann (HTTP from 10.0.0.1)" in result.stdout


def test_a_dropped_key_is_named_and_counts_as_drift():
    write(JOB.format("a") + JOB.format("b"))
    out("apply", "shop.toml")
    write(JOB.format("a"))
    assert "job ops/b is no longer in the file" in out("apply", "shop.toml")
    assert invoke("plan", "shop.toml", "--check").exit_code == 1


def test_taking_over_needs_its_flag():
    write(JOB.format("a"))
    out("apply", "shop.toml")
    write(JOB.format("a"), source="mail")
    assert "--take-over" in refusal("apply", "shop.toml")
    assert "source: " in out("plan", "shop.toml", "--take-over")
    assert "changed job ops/a" in out("apply", "shop.toml", "--take-over")


def test_pruning_counts_the_runs_first():
    write(JOB.format("a"))
    out("apply", "shop.toml")
    out("enqueue", "ops/a", "--after", "1d")
    write(JOB.format("b"))
    assert "remove job ops/a, cancelling 1 run" in out("plan", "shop.toml", "--prune")
    assert "1 unfinished run;" in refusal("apply", "shop.toml", "--prune")
    assert "cancelling 1 run" in out("apply", "shop.toml", "--prune", "--cancel-runs")


def test_removing_by_selector_counts_and_asks_at_a_terminal(engine, monkeypatch):
    engine.enqueue("ops/dump", after="1d")
    count = "1 job and 1 trigger, cancelling 1 run"
    assert f"That would remove {count}." in out("remove", "job", "ops/*", "--dry-run")
    assert "--cancel-runs" in refusal("remove", "job", "ops/*")
    monkeypatch.setattr("typer.testing._NamedTextIOWrapper.isatty", lambda _: True, raising=False)
    declined = invoke("remove", "job", "ops/*", "--cancel-runs", input="n\n")
    assert f"Remove {count}?" in declined.stderr
    assert engine.jobs("ops/*")
    assert f"Removed {count}." in invoke("remove", "job", "ops/*", "--cancel-runs", "--yes").stderr


def test_an_export_shows_no_drift(engine):
    Path("exported.toml").write_text(out("export"))
    assert "no changes, 5 unchanged" in out("plan", "exported.toml", "--check")


def test_an_export_masks_secrets_only_at_a_terminal_and_then_cannot_be_applied(engine, monkeypatch):
    data = {"url": "amqp://app:hunter2@db/shop", "password": "hunter2", "rows": 7}
    engine.add_job("reset-password", "cli.echo", data=data)
    engine.add_job("lookalike", "cli.echo", data={"$masked": 1})
    Path("real.toml").write_text(out("export"))
    assert Path("real.toml").read_text().count("hunter2") == 2
    assert "no changes" in out("plan", "real.toml", "--check")

    monkeypatch.setattr("typer.testing._NamedTextIOWrapper.isatty", lambda _: True)
    shown = invoke("export")

    assert "hunter2" not in shown.stdout
    assert "amqp://app:***@db/shop" in shown.stdout
    assert "rows = 7" in shown.stdout
    assert "Secrets are masked" in shown.stderr
    Path("copied.toml").write_text(shown.stdout)
    assert "dispatcher export > FILE" in refusal("apply", "copied.toml")
    assert "no changes" in out("plan", "real.toml", "--check")


def test_a_queue_that_nothing_uses_is_pointed_out(engine):
    engine.add_job("resize", "cli.echo", queue="video")
    queues = "".join(f'[queues.{name}]\nahead = "all"\n' for name in ("video", "mail", "mial"))
    write(f'{JOB.format("send")}queue = "mail"\n{queues}')

    for printed in (
        out("plan", "shop.toml"),
        out("plan", "shop.toml", "--db", "absent.db").replace("queue 'video'", ""),
        out("apply", "shop.toml"),
        invoke("apply", "shop.toml", "--json").stderr,
    ):
        assert printed.count("uses the queue '") == 1
        assert "uses the queue 'mial', so its settings have no effect; did you mean" in printed
