"""What lanes, limits and batches cost, with a scheduler and a worker running on PostgreSQL."""

import time

from benchmarks import fillings
from benchmarks.databases import POSTGRES
from benchmarks.deployment import Deployment
from benchmarks.trial import cpu_seconds
from dispatcher import RunRequest, Scheduler

# There are more slots than any limit here has places.
POOL, SLOTS = "thread", 16
IDLE_SECONDS = 2
QUIET_RUNS = 5


def _start(trial, *filling, **jobs):
    """Return the deployment, its scheduler and a client, once each part has done some work."""
    ours = Deployment(trial, POSTGRES, *(filling or [fillings.jobs]))
    client = trial.enter_context(Scheduler(ours.database.url))
    client.apply({"jobs": jobs})
    scheduler = ours.start_scheduler()
    ours.launch_worker(POOL, SLOTS)
    client.enqueue("clock").result(timeout="60s")
    return ours, scheduler, client


def _wait_for(trial, ours, job, count):
    # The run that `_start` waited for is counted too.
    done = trial.wait(lambda: ours.succeeded() > count, "results")
    trial.expect(ours.runs("succeeded", job), count, "succeeded runs")
    return done


def lanes(trial, count, lane_count, options, *filling):
    """The scheduler's processor time for each run, and then its share of a core when idle."""
    job = {"handler": "tenant_noop", "per": "tenant", **options}
    ours, scheduler, client = _start(trial, *filling, laned=job)
    before = cpu_seconds(scheduler)
    client.enqueue_many("laned", [{"tenant": f"t{i % lane_count}"} for i in range(count)])
    _wait_for(trial, ours, "laned", count)
    busy = cpu_seconds(scheduler)
    time.sleep(IDLE_SECONDS)
    return {
        "µs": (busy - before) / count * 1e6,
        "idle": (cpu_seconds(scheduler) - busy) / IDLE_SECONDS * 100,
        "rows": ours.database.value("SELECT count(*) FROM dispatcher_lanes"),
    }


def quiet_tenant(trial, count, options):
    """Seconds until its run starts: just after the backlog commits, and at worst after that."""
    job = {"handler": "tenant_clock", "per": "tenant", **options}
    ours, _, client = _start(trial, laned=job)
    client.enqueue_many("laned", [{"tenant": "busy"}] * count)
    waits = []
    for _ in range(1 + QUIET_RUNS):
        called = time.time()
        waits.append(client.enqueue("laned", {"tenant": "quiet"}).result(timeout="120s") - called)
    if ours.succeeded() > count:
        trial.fail("the backlog ran out before the quiet tenant's runs had started")
    return {"first": waits[0], "later": max(waits[1:])}


def limited(trial, count, places):
    job = {"handler": "noop", "overlap": "wait", "max_concurrent": places}
    ours, _, client = _start(trial, limited=job)
    client.enqueue_many("limited", [{}] * count)
    # The first runs are left out, as the scheduler compiles its statements for them.
    trial.wait(lambda: ours.succeeded() > 2 * places, "the first results")
    left, began = count + 1 - ours.succeeded(), time.time()
    return {"rate": left / (_wait_for(trial, ours, "limited", count) - began)}


def drain(trial, count, as_batch):
    """From the commit until the last result is stored, which for a batch is that of its `then`."""
    ours, _, client = _start(trial)
    requests = [RunRequest(job="noop")] * count
    if as_batch:
        client.enqueue_batch(requests, then=RunRequest(job="noop"))
    else:
        client.enqueue_many(requests)
    began = time.time()
    return {"seconds": _wait_for(trial, ours, "noop", count + as_batch) - began}
