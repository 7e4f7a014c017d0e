"""A store with `dispatcher run` and `dispatcher worker` around it, on default settings.

Commits are fully synced, publishes are confirmed, queues are quorum queues, and history is kept.
"""

from benchmarks import fillings
from dispatcher import Scheduler
from dispatcher.protocol.topology import DEFAULT_QUEUE, JOB_DELIVERY_LIMIT, Namespace

NAMESPACE = Namespace("dispatcher")
JOBS = NAMESPACE.jobs(DEFAULT_QUEUE)


class Deployment:
    def __init__(self, trial, store, *filling, ahead="window"):
        self._trial = trial
        self.database = trial.database(store, *filling)
        self._settings = {"DISPATCHER_DB": self.database.url, "DISPATCHER_BROKER": trial.broker_url}
        trial.declare(JOBS, dict(NAMESPACE.durable_queue(JOBS, JOB_DELIVERY_LIMIT).arguments))
        trial.delete_later(NAMESPACE.jobs(fillings.LIMITED_QUEUE))
        store_id = self.database.value("SELECT store_id FROM dispatcher_meta")
        trial.delete_later(NAMESPACE.reports(store_id))
        trial.delete_later(NAMESPACE.results(store_id))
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
