"""What removing, renaming, exporting and checking cost, through the real commands."""

import subprocess
import time

from benchmarks import fillings
from benchmarks.deployment import Deployment
from dispatcher import Scheduler

TICKS_AROUND = 10


def _timed(trial, database, *arguments, stdout=subprocess.DEVNULL):
    command = ("-m", "dispatcher", *arguments)
    return trial.time_python(*command, stdout=stdout, DISPATCHER_DB=database.url)


def lateness_during(trial, store, count, verb):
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


def export_and_check(trial, store, count):
    database = trial.database(store, fillings.triggers, count, 100)
    file = trial.folder / "exported.toml"
    with file.open("wb") as output:
        seconds = _timed(trial, database, "export", stdout=output)
    trial.expect(file.read_text().count("[triggers."), count, "exported triggers")
    return {"export": seconds, "plan --check": _timed(trial, database, "plan", file, "--check")}
