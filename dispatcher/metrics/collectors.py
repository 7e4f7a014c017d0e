"""A scheduler's Prometheus metrics.

Counters and the histogram count what this process committed, so they add up across schedulers.
Gauges are read from the store at each scrape, so every scheduler gives the same ones.
"""

import logging
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from dispatcher.common.errors import StoreRefused, StoreUnavailable
from dispatcher.common.events import Event
from dispatcher.common.keys import Selector
from dispatcher.common.times import SECOND, to_micros
from dispatcher.diagnosis.queues import MOST_QUEUES, backlog_in
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.process.health_server import metrics_registry
from dispatcher.scheduler import Scheduler
from dispatcher.store import timers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import definitions, health, instants
from dispatcher.store.run_row import State

log = logging.getLogger("dispatcher")

LATENESS_BUCKETS = (0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0)
MOST_JOB_LABELS = 200
MONITORED = Selector("tag", "monitored")
OTHER = "(other)"
PUBLISHED = "(publish)"

_OUTCOMES = ("succeeded", "failed", "retrying", "cancelled", "delivered")
_SKIPS = ("misfire", "overlap", "paused", "calendar", "vetoed")
_SET_ASIDE_CAP = 1000


def scheduler_registry(scheduler: Scheduler) -> Any:
    """Return a registry that counts from now on, or None without the `metrics` extra."""
    if (registry := metrics_registry()) is not None:
        registry.register(_EventCounters(scheduler))
        registry.register(_StoreGauges(scheduler))
    return registry


class _Lateness:
    def __init__(self) -> None:
        self.buckets = [0] * (len(LATENESS_BUCKETS) + 1)
        self.seconds = 0.0


class _EventCounters:
    def __init__(self, scheduler: Scheduler) -> None:
        # Every series starts at zero, or `increase()` would miss its first event.
        self._outcomes = dict.fromkeys(_OUTCOMES, 0)
        self._skips = dict.fromkeys(_SKIPS, 0)
        self._lateness: dict[str, _Lateness] = {}
        self._listener = scheduler.listen(self._count, ["run", "trigger.misfired"])

    def _count(self, event: Event) -> None:
        action = event.kind.partition(".")[2]
        if action in self._outcomes:
            self._outcomes[action] += 1
        elif action in ("skipped", "misfired") and event.reason in self._skips:
            self._skips[event.reason] += 1
        if action in ("started", "delivered") and event.lateness is not None:
            queue = event.queue or PUBLISHED
            if queue not in self._lateness:
                queue = queue if len(self._lateness) < MOST_QUEUES else OTHER
                self._lateness.setdefault(queue, _Lateness())
            series, seconds = self._lateness[queue], event.lateness.total_seconds()
            series.buckets[bisect_left(LATENESS_BUCKETS, seconds)] += 1
            series.seconds += seconds

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        for name, meaning, label, counts in (
            ("runs", "Runs that ended, and retries.", "outcome", self._outcomes),
            ("skips", "Skipped fires, or ranges of them.", "reason", self._skips),
        ):
            family = CounterMetricFamily(f"dispatcher_{name}", meaning, labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family
        lateness = HistogramMetricFamily(
            "dispatcher_lateness_seconds", "From due to started, first attempts.", labels=["queue"]
        )
        bounds = [*map(str, LATENESS_BUCKETS), "+Inf"]
        for queue, series in self._lateness.copy().items():
            buckets = list(zip(bounds, accumulate(series.buckets.copy()), strict=True))
            lateness.add_metric([queue], buckets, series.seconds)
        yield lateness
        yield CounterMetricFamily(
            "dispatcher_uncounted_events", "Events that came too fast.", self._listener.dropped
        )


class _StoreGauges:
    def __init__(self, scheduler: Scheduler) -> None:
        self._store = scheduler.store

    def collect(self) -> Iterator[Any]:
        try:
            with self._store.read() as tx:
                gauges = list(_gauges(Snapshot(tx)))
        except (StoreUnavailable, StoreRefused) as error:
            log.warning("metrics cannot read the store: %s", error)
            gauges = []
        yield _gauge("store_up", "1 if the store answered this scrape.", bool(gauges))
        yield from gauges


def _gauge(name: str, meaning: str, value: float | dict[str, float], label: str = "queue") -> Any:
    from prometheus_client.core import GaugeMetricFamily

    if not isinstance(value, dict):
        return GaugeMetricFamily(f"dispatcher_{name}", meaning, value)
    family = GaugeMetricFamily(f"dispatcher_{name}", meaning, labels=[label])
    for key, each in value.items():
        family.add_metric([key], each)
    return family


def _gauges(snapshot: Snapshot) -> Iterator[Any]:
    tx, queues = snapshot.tx, backlog_in(snapshot)
    firing = sum(not node.standby for node in snapshot.schedulers)
    overdue = max(0, tx.now - (timers.earliest(tx).trigger or tx.now)) / SECOND
    aside = len(health.triggers_set_aside(tx, _SET_ASIDE_CAP))
    ages = {q.queue: (tx.now - to_micros(q.oldest)) / SECOND if q.oldest else 0 for q in queues}
    yield _gauge("schedulers", "Live schedulers that are not in standby.", firing)
    yield _gauge(
        "broker_up", "1 if a live scheduler can use the broker.", snapshot.collects_heartbeats
    )
    yield _gauge("overdue_seconds", "How long the most overdue trigger has been due.", overdue)
    yield _gauge("triggers_set_aside", "Triggers that cannot be worked on.", aside)
    yield _gauge("backlog_runs", "Due, unstarted runs.", {q.queue: q.unstarted for q in queues})
    yield _gauge("backlog_age_seconds", "How long the oldest unstarted run has waited.", ages)
    yield _gauge("queue_workers", "Live workers.", {q.queue: q.workers for q in queues})
    yield _gauge(
        "last_success_timestamp_seconds",
        "When the job's newest successful run ended; 0 if none is on record.",
        {job: _last_success(tx, job) / SECOND for job in _labelled_jobs(tx)},
        # Prometheus keeps the label "job" for the scrape's target.
        "job_key",
    )


def _labelled_jobs(tx: Transaction) -> list[str]:
    tagged = [row.key for row in definitions.page_of_jobs(tx, MONITORED, None, MOST_JOB_LABELS)]
    first = [key for key, _ in health.packed_job_options(tx, MOST_JOB_LABELS)]
    return list(dict.fromkeys(tagged + first))[:MOST_JOB_LABELS]


def _last_success(tx: Transaction, job: str) -> int:
    newest = [
        run
        for state in (State.SUCCEEDED, State.DELIVERED)
        for run in instants.made_before(tx, job, state, tx.now + 1, 1)
    ]
    return max((run.finished_at or 0 for run in newest), default=0)
