"""Dispatcher's measurements: `dispatcher run` and `dispatcher worker`, with default settings.

Commits are fully synced, publishes are confirmed, queues are quorum queues, and history is kept.
"""

import contextlib
import os
import random
import statistics
import subprocess
import sys
import time

from benchmarks import fillings
from benchmarks.async_nap import first_began_at
from benchmarks.trial import PATIENCE_SECONDS, apart, cpu_seconds, cron_times, peak_megabytes
from dispatcher import Scheduler
from dispatcher.protocol.topology import DEFAULT_QUEUE, JOB_DELIVERY_LIMIT, Namespace

NAMESPACE = Namespace("dispatcher")
JOBS = NAMESPACE.jobs(DEFAULT_QUEUE)


class Deployment:
    """A filled store, and our processes around it."""

    def __init__(self, trial, store, *filling, ahead="window"):
        self._trial = trial
        self.database = trial.database(store, *filling)
        self._settings = {"DISPATCHER_DB": self.database.url, "DISPATCHER_BROKER": trial.broker_url}
        trial.declare(JOBS, dict(NAMESPACE.durable_queue(JOBS, JOB_DELIVERY_LIMIT).arguments))
        trial.delete_later(NAMESPACE.jobs(fillings.LIMITED_QUEUE))
        store_id = self.database.value("SELECT store_id FROM dispatcher_meta")
        trial.delete_later(NAMESPACE.reports(store_id))
        with Scheduler(self.database.url) as scheduler:
            scheduler.apply({"queues": {DEFAULT_QUEUE: {"ahead": ahead}}})

    def launch(self, *arguments):
        return self._trial.python("dispatcher", *arguments, **self._settings)

    def start_scheduler(self):
        process = self.launch("run")
        live = "SELECT count(*) FROM dispatcher_nodes WHERE kind = 'scheduler' AND NOT stopped"
        self._trial.wait(lambda: self.database.value(live), "the scheduler to start")
        return process

    def launch_worker(self, pool, concurrency):
        return self.launch(
            "worker", "benchmarks.handlers", "--pool", pool, "--concurrency", concurrency
        )

    def start_workers(self, count, concurrency):
        workers = [self.launch_worker("process", concurrency) for _ in range(count)]
        self._trial.wait_for_consumers(JOBS, count)
        return workers

    def enqueue(self, job, count):
        with Scheduler(self.database.url) as scheduler:
            scheduler.enqueue_many(job, [{}] * count)

    def runs(self, state, job="noop"):
        table = "history" if state == "succeeded" else "live_runs"
        # The last condition lets an index find the queued runs.
        return self.database.value(
            f"SELECT count(*) FROM dispatcher_{table} WHERE job = '{job}' AND state = '{state}'"
            + (" AND sent_at IS NOT NULL" if state == "queued" else "")
        )

    def succeeded(self):
        # The tallies commit with the results, and are far cheaper to watch.
        return int(
            self.database.value("SELECT coalesce(sum(succeeded), 0) FROM dispatcher_tallies")
        )

    def wait_until_queued(self, count):
        self._trial.wait(lambda: self.runs("queued") == count, f"{count} queued runs")

    def wait_for_results(self, job, count, since=None):
        done = self._trial.wait(lambda: self.succeeded() >= count, "results", since)
        self._trial.expect(self.runs("succeeded", job), count, "succeeded runs")
        return done


def burst(trial, store, count, detail, filling=fillings.triggers):
    """`detail` is the filling's second argument: by default, the number of expressions."""
    ours = Deployment(trial, store, filling, count, detail, ahead="all")
    scheduler = ours.start_scheduler()
    due = fillings.make_due(ours.database, count)
    commits = ours.database.commits()
    rate = trial.filling_rate(JOBS, count, due)
    ours.wait_until_queued(count)
    return {
        "rate": rate,
        "seconds": count / rate,
        "commits": (ours.database.commits() - commits) / count,
        "memory": peak_megabytes(scheduler),
    }


def drain(trial, store, count, pool, concurrency):
    """The scheduler is stopped meanwhile: results wait in the broker, as Celery's do."""
    ours = Deployment(trial, store, fillings.jobs, ahead="all")
    ours.enqueue("noop", count)
    scheduler = ours.start_scheduler()
    ours.wait_until_queued(count)
    trial.stop(scheduler)
    ours.launch_worker(pool, concurrency)
    rate = trial.draining_rate(JOBS, count)
    ours.launch("run")
    ours.wait_for_results("noop", count)
    return {"rate": rate}


def coroutines(trial, store, count, slots):
    """The backlog is in the store, and the scheduler publishes it as the worker makes room."""
    ours = Deployment(trial, store, fillings.jobs)
    ours.enqueue("async_nap", count)
    scheduler = ours.start_scheduler()
    worker = ours.launch_worker("async", slots)
    began = first_began_at(trial)
    before = cpu_seconds(worker), cpu_seconds(scheduler)
    done = ours.wait_for_results("async_nap", count, began)
    return {
        "rate": count / (done - began),
        "memory": peak_megabytes(worker),
        "worker's µs": (cpu_seconds(worker) - before[0]) / count * 1e6,
        "scheduler's µs": (cpu_seconds(scheduler) - before[1]) / count * 1e6,
    }


def results(trial, store, count):
    ours = Deployment(trial, store, fillings.triggers, count, 1)
    ours.start_scheduler()
    ours.start_workers(1, concurrency=2)
    due = fillings.make_due(ours.database, count)
    return {"rate": count / (ours.wait_for_results("noop", count, due) - due)}


def lateness(trial, store, count, gap, stored):
    ours = Deployment(trial, store, fillings.triggers, count, 1000, stored, ahead="all")
    ours.start_scheduler()
    return trial.lateness(JOBS, count, fillings.make_due(ours.database, count, gap), gap)


def startup(trial, store, count, stored):
    """From the command until the first overdue fire is in the broker."""
    ours = Deployment(trial, store, fillings.triggers, count, 1000, stored, ahead="all")
    time.sleep(max(0, fillings.make_due(ours.database, count) - time.time()))
    began = time.time()
    scheduler = ours.launch("run")
    seconds = trial.wait(lambda: trial.depth(JOBS), "the first fire") - began
    ours.wait_until_queued(count)
    return {"seconds": seconds, "memory": peak_megabytes(scheduler)}


def enqueue(trial, store, count, idle_seconds):
    ours = Deployment(trial, store, fillings.jobs)
    scheduler = ours.start_scheduler()
    ours.start_workers(1, concurrency=2)
    calls, chance = [], random.Random(0)
    with Scheduler(ours.database.url) as client:
        client.enqueue("clock").result(timeout="60s")
        for _ in range(count):
            # At uneven gaps, so as not to fall in step with the scheduler's polling.
            time.sleep(chance.uniform(0.03, 0.07))
            calls.append((time.time(), client.enqueue("clock")))
        delays = [(run.result(timeout="60s") - called) * 1000 for called, run in calls]
    used = cpu_seconds(scheduler)
    time.sleep(idle_seconds)
    idle = (cpu_seconds(scheduler) - used) / idle_seconds * 100
    return {"median": statistics.median(delays), "idle": idle}


def apply(trial, store, count):
    """The whole command, on a terminal so that it draws its progress bar."""
    database = trial.database(store, fillings.jobs)
    crons = ["{} {} {} * * ?".format(*fields) for fields in cron_times(1000)]
    tables = (f'[triggers.t{i}]\njob = "noop"\ncron = "{crons[i % 1000]}"\n' for i in range(count))
    file = trial.folder / "schedule.toml"
    file.write_text("".join(tables))
    screen, terminal = os.openpty()
    trial.callback(os.close, screen)
    command = ["timeout", str(PATIENCE_SECONDS), sys.executable, "-m", "dispatcher", "apply", file]
    environment = trial.environment(DISPATCHER_DB=database.url, TERM="xterm")
    began, shown = time.time(), b""
    with subprocess.Popen(command, env=environment, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # How a terminal says that its program has ended.
            while text := os.read(screen, 65536):
                shown = (shown + text)[-2000:]
    seconds = time.time() - began
    if process.returncode:
        trial.fail(f"apply failed: {shown.decode(errors='replace')}")
    trial.expect(database.value("SELECT count(*) FROM dispatcher_triggers"), count, "triggers")
    return {"rate": count / seconds}


def enqueue_many(trial, store, count):
    database = trial.database(store, fillings.jobs)
    seconds = apart(_time_enqueue_many, database.url, count)
    trial.expect(database.value("SELECT count(*) FROM dispatcher_live_runs"), count, "runs")
    return {"rate": count / seconds}


def _time_enqueue_many(url, count):
    with Scheduler(url) as scheduler:
        began = time.time()
        scheduler.enqueue_many("noop", [{"number": i} for i in range(count)])
        return time.time() - began


def workers(trial, store, count, jobs_each):
    """Each worker is a `dispatcher worker` with one slot. The rate is that of one of them."""
    ours = Deployment(trial, store, fillings.jobs)
    ours.start_scheduler()
    ours.start_workers(count, concurrency=1)
    ours.enqueue("nap", count * jobs_each)
    began = time.time()
    return {"rate": jobs_each / (ours.wait_for_results("nap", count * jobs_each) - began)}
