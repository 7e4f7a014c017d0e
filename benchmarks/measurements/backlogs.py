"""How soon an urgent run and a pause take effect, when a long backlog keeps every worker busy."""

import time

from benchmarks import fillings
from benchmarks.deployment import Deployment
from dispatcher import Scheduler

WORKERS, SLOTS = 2, 2
# This is long enough for the window, and the workers' prefetch, to grow to their full size.
WARM_UP_RUNS = 400
QUIET_SECONDS = 3


def urgent_run_and_pause(trial, store, count):
    """The backlog is of 50 ms jobs. A pause has acted when the last of them has started."""
    ours = Deployment(trial, store, fillings.jobs)
    ours.enqueue("nap", count)
    ours.start_scheduler()
    ours.start_workers(WORKERS, SLOTS)
    trial.wait(lambda: ours.succeeded() >= WARM_UP_RUNS, "the workers to get going")
    with Scheduler(ours.database.url) as client:
        called = time.time()
        urgent = client.enqueue("clock", priority=9).result(timeout="120s") - called
        enough = ours.succeeded() + WARM_UP_RUNS // 2
        trial.wait(lambda: ours.succeeded() >= enough, "the window to fill again")
        called = time.time()
        client.pause("nap")
    before, done = None, ours.succeeded()
    while done != before:
        time.sleep(QUIET_SECONDS)
        before, done = done, ours.succeeded()
    if done > count:
        trial.fail("the backlog ran out before the pause took effect")
    last_start = ours.database.value("SELECT max(started_at) FROM dispatcher_history") / 1e6
    return {"urgent": urgent, "pause": last_start - called}
