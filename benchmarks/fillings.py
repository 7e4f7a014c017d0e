"""Big stores, quickly: the API writes a few model rows, and SQL multiplies them."""

import time

from benchmarks import handlers
from benchmarks.workload import JOB_DATA, cron_expressions, move_due_times, trigger_data
from dispatcher import Scheduler
from dispatcher.engine.services.admit_runs import AdmitRuns
from dispatcher.store.ids import id_floor
from dispatcher.testing import ManualScheduler

LIMITED_QUEUE = "limited"
OUTSIDE_QUEUE = "outside"
DAY_MICROS = 86_400_000_000
TIMES = ("scheduled_for", "created_at", "queued_at", "started_at", "finished_at")
# These changes make each copy of a delayed run due a microsecond after the one before.
EACH_LATER = {name: f"{name} + i" for name in ("scheduled_for", "next_action_at")}


def jobs(database):
    with Scheduler(database.url) as scheduler:
        for name in ("noop", "async_noop", "nap", "async_nap", "clock", "note_start"):
            scheduler.add_job(name, name)


def triggers(database, due, expressions, idle=0):
    """Cron triggers of one job: `due` for `make_due` to move, and `idle` that never fire."""
    jobs(database)
    models = {
        f"model/{i}": {"job": "noop", "cron": cron}
        for i, cron in enumerate(cron_expressions(expressions))
    }
    with Scheduler(database.url) as scheduler:
        scheduler.apply({"triggers": models})
    for group, count in (("idle", idle), ("due", due)):
        if count:
            model = f"key = 'model/' || (i % {expressions})"
            names = {"key": f"'{group}/' || i", "group_name": f"'{group}'"}
            database.multiply("dispatcher_triggers", count, model, **names)
    with Scheduler(database.url) as scheduler:
        scheduler.remove_trigger("model/*")


def publishing_triggers(database, due):
    """Triggers of a job that publishes JSON. The job has data, and each trigger adds its own."""
    job = {"publish": {"routing_key": OUTSIDE_QUEUE}, "data": JOB_DATA}
    trigger = {"job": "publish", "cron": cron_expressions(1)[0]}
    every = {f"due/{i}": trigger | {"data": trigger_data(i)} for i in range(due)}
    with Scheduler(database.url) as scheduler:
        scheduler.apply({"jobs": {"publish": job}, "triggers": every})
    database.analyze("dispatcher_triggers")


def make_due(database, count, gap=0):
    """Move the next fires of the "due" triggers to very soon, `gap` seconds apart."""

    def update(due):
        at = f"{round(due * 1e6)} + CAST(substr(key, 5) AS bigint) * {round(gap * 1e6)}"
        return (
            f"UPDATE dispatcher_triggers SET next_fire_at = {at}, wake_at = {at} "
            "WHERE group_name = 'due'"
        )

    return move_due_times(database, update, lead=0.4 + count / 30_000)


def beside_finished(database, due, count):
    """The triggers' own history, from yesterday."""
    model = _finished_run(database)
    triggers(database, due, 1)
    fires = {"trigger": f"'due/' || (i % {due})", "origin": "'trigger'"}
    _multiply_run(database, "history", model, count, **fires, **_times_from_yesterday())


def reminders(database, count):
    """Delayed runs of "noop", each with a key of its own."""
    jobs(database)
    with Scheduler(database.url) as scheduler:
        model = scheduler.enqueue("noop", {"order": 1}, after="30d", key="model").id
    _multiply_run(database, "live_runs", model, count, key="'order-' || i", **EACH_LATER)


def beside_delayed(database, due, count):
    triggers(database, due, 1)
    with Scheduler(database.url) as scheduler:
        model = scheduler.enqueue("noop", after="1d").id
    _multiply_run(database, "live_runs", model, count, **EACH_LATER)


def beside_waiting(database, due, count):
    """No worker serves the limited job, so its first run holds back all the others."""
    triggers(database, due, 1)
    with Scheduler(database.url) as scheduler:
        scheduler.add_job("limited", "noop", overlap="wait", queue=LIMITED_QUEUE)
        scheduler.enqueue_many("limited", [{}] * count)
        admit = AdmitRuns(scheduler.store)
        while not admit.step():  # Until all are in the limit queue, which is not timed.
            pass
    database.analyze("dispatcher_live_runs")


def idle_lanes(database, count):
    """Lanes of the job "laned", each of which has had one run."""
    model = _finished_run(database)
    database.execute("DELETE FROM dispatcher_tallies")
    jobs(database)
    lanes = {"job": "'laned'", "lane": "'idle' || i", "state": "'cancelled'"}
    _multiply_run(database, "history", model, count, **lanes, **_times_from_yesterday())


def _finished_run(database):
    with ManualScheduler(database.url) as scheduler:
        run = scheduler.enqueue(handlers.noop)
        scheduler.run_due()
    # That scheduler's clock was not ours.
    database.execute("DELETE FROM dispatcher_nodes")
    database.execute("UPDATE dispatcher_meta SET marker_at = 0")
    return run.id


def _yesterday():
    return time.time_ns() // 1000 - DAY_MICROS


def _times_from_yesterday():
    return dict.fromkeys(TIMES, f"{_yesterday()} + i * 1000")


def _multiply_run(database, table, model, count, **changes):
    ids = f"'{id_floor(_yesterday())}8000-' || (100000000000 + i)"
    database.multiply(f"dispatcher_{table}", count, f"id = '{model}'", id=ids, **changes)
    database.execute(f"DELETE FROM dispatcher_{table} WHERE id = '{model}'")
