"""Dispatcher's side of the comparisons. A peer's function of the same name does the same work."""

import contextlib
import os
import subprocess
import sys
import time

from benchmarks import fillings
from benchmarks.databases import POSTGRES
from benchmarks.deployment import JOBS, Deployment
from benchmarks.measurements import everyday
from benchmarks.shared_jobs import first_began_at
from benchmarks.trial import PATIENCE_SECONDS, apart, cpu_seconds, peak_megabytes
from benchmarks.workload import QUORUM, cron_expressions
from dispatcher import Scheduler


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


def publishing_burst(trial, store, count):
    trial.declare(fillings.OUTSIDE_QUEUE, QUORUM)
    ours = Deployment(trial, store, fillings.publishing_triggers, count)
    ours.start_scheduler()
    due = fillings.make_due(ours.database, count)
    return {"rate": trial.filling_rate(fillings.OUTSIDE_QUEUE, count, due)}


def serve(trial, count):
    ours = Deployment(trial, POSTGRES, fillings.jobs)
    ours.start_scheduler()
    ours.start_workers(1, concurrency=2)
    return ours.database.url, lambda: ours.succeeded() == count


@contextlib.asynccontextmanager
async def client(url):
    async def enqueue(job, **arguments):
        run = scheduler.enqueue(job, arguments)

        async def result():
            run.result(timeout="60s")

        return result

    with Scheduler(url) as scheduler:
        yield enqueue


def first_call(trial):
    code = "import dispatcher; dispatcher.Scheduler().enqueue('noop')"
    url = trial.database(POSTGRES, fillings.jobs).url
    return everyday.program(trial, "-c", code, DISPATCHER_DB=url)


def noops(trial, count, pool, slots):
    ours = Deployment(trial, POSTGRES, fillings.jobs)
    job = "async_noop" if pool == "async" else "noop"
    ours.enqueue(job, count)
    ours.start_scheduler()
    ours.launch_worker(pool, slots)
    figures = everyday.draining_rate(trial, count, lambda: ours.succeeded() >= count)
    trial.expect(ours.runs("succeeded", job), count, "succeeded runs")
    return figures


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


def idle(trial, store, seconds):
    """A scheduler's share of a core, with a worker beside it and nothing to do."""
    ours = Deployment(trial, store, fillings.jobs)
    scheduler = ours.start_scheduler()
    ours.start_workers(1, concurrency=2)
    ours.enqueue("noop", 1)
    ours.wait_for_results("noop", 1)
    time.sleep(1)
    used = cpu_seconds(scheduler)
    time.sleep(seconds)
    return {"share": (cpu_seconds(scheduler) - used) / seconds * 100}


def apply(trial, store, count):
    """The whole command, on a terminal so that it draws its progress bar."""
    database = trial.database(store, fillings.jobs)
    crons = cron_expressions(1000)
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
