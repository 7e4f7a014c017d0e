"""What removing, renaming, exporting and checking cost, through the real commands."""

import subprocess
import sys
import time

from benchmarks import fillings
from benchmarks.ours import Deployment
from benchmarks.report import Row
from benchmarks.trial import PATIENCE_SECONDS
from dispatcher import Scheduler

TICKS_AROUND = 10


def rename(lab):
    """How late another job gets while one with 100,000 waiting runs is renamed or removed."""
    count = lab.scaled(100_000, least=3000)
    for store in lab.stores:
        entries = {verb: (_lateness, store, count, verb) for verb in ("Renaming", "Removing")}
        for verb, got in lab.take_turns(entries, once=entries).items():
            work = f"{verb} a job with {count:,} waiting runs, {store}"
            yield Row(f"{work}: another job's latest start", " s", got["late"], at_most=1)
            yield Row(f"{work}: the command", " s", got["seconds"])


def export(lab):
    """`export` and `plan --check` of 100,000 triggers, beside a tenth as many."""
    count = lab.scaled(100_000, least=1000)
    for store in lab.stores:
        entries = {size: (_export_and_check, store, size) for size in (count, count // 10)}
        many, few = lab.take_turns(entries, once=entries).values()
        for command in ("export", "plan --check"):
            work = f"`{command}` of {count:,} triggers, {store}"
            yield Row(work, " s", many[command], "a tenth as many", few[command], at_most=12)


def _timed(trial, database, *arguments, stdout=subprocess.DEVNULL):
    began = time.time()
    subprocess.run(
        [sys.executable, "-m", "dispatcher", *map(str, arguments)],
        env=trial.environment(DISPATCHER_DB=database.url),
        stdout=stdout,
        check=True,
        timeout=PATIENCE_SECONDS,
    )
    return time.time() - began


def _lateness(trial, store, count, verb):
    """The other job fires ten times a second, from before the command until after it."""
    ours = Deployment(trial, store, fillings.reminders, count)
    ours.start_scheduler()
    ours.start_workers(1, 2)
    with Scheduler(ours.database.url) as client:
        client.enqueue("clock").result(timeout="60s")
        client.add_trigger("tick", "clock", every="100ms", misfire="fire_all")
    trial.wait(lambda: ours.succeeded() > TICKS_AROUND, "the first fires")
    (file := trial.folder / "renamed.toml").write_text(
        '[jobs.renamed]\nhandler = "noop"\nrenamed_from = "noop"\n'
    )
    command = ("apply", file) if verb == "Renaming" else ("remove", "job", "noop", "--cancel-runs")
    began = time.time()
    seconds = _timed(trial, ours.database, *command)
    enough = int((time.time() - began) * 10) + 2 * TICKS_AROUND
    trial.wait(lambda: ours.succeeded() > enough, "the later fires")
    trial.expect(ours.runs("waiting"), 0, "runs left under the old key")
    trial.expect(ours.runs("waiting", "renamed"), count * (verb == "Renaming"), "renamed runs")
    latest = ours.database.value(
        "SELECT max(started_at - scheduled_for) FROM dispatcher_history "
        f"WHERE job = 'clock' AND scheduled_for >= {round(began * 1e6)}"
    )
    return {"late": latest / 1e6, "seconds": seconds}


def _export_and_check(trial, store, count):
    database = trial.database(store, fillings.triggers, count, 100)
    file = trial.folder / "exported.toml"
    with file.open("wb") as output:
        seconds = _timed(trial, database, "export", stdout=output)
    trial.expect(file.read_text().count("[triggers."), count, "exported triggers")
    return {"export": seconds, "plan --check": _timed(trial, database, "plan", file, "--check")}
