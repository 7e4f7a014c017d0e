"""A scheduler's Prometheus metrics.

Counters and the histogram count what this process committed, so they add up across schedulers.
Gauges are read from the store at each scrape, so every scheduler gives the same ones.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dispatcher.common.errors import StoreRefused, StoreUnavailable
from dispatcher.common.events import Event
from dispatcher.common.keys import DEFAULT_GROUP, Selector, group_of
from dispatcher.common.times import SECOND, to_micros
from dispatcher.definitions.limit import stored_limit
from dispatcher.diagnosis.job_queues import NamedQueues
from dispatcher.diagnosis.limit_checks import undefined_limits
from dispatcher.diagnosis.queues import BACKLOG_CAP, backlog_in
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.lifecycle import expected_jobs
from dispatcher.metrics.outside_gauges import outside_gauges
from dispatcher.process.health_server import metrics_registry
from dispatcher.process.metrics import OTHER, Histogram, counter, gauge
from dispatcher.scheduler import Scheduler
from dispatcher.store import lanes, timers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.named_options import limits
from dispatcher.store.queries import definitions, health, limit_use, selected

log = logging.getLogger("dispatcher")

LATENESS_BUCKETS = (0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0)
MOST_HISTOGRAMS = 100
MOST_JOB_LABELS = 200
MOST_GROUP_LABELS = 200
MOST_LIMIT_LABELS = 200
MONITORED = Selector("tag", "monitored")
PUBLISHED = "(publish)"

_OUTCOMES = ("succeeded", "failed", "retrying", "cancelled", "delivered")
_SKIPS = ("misfire", "overlap", "paused", "calendar", "vetoed", "expired")
_SET_ASIDE_CAP = 1000
_HELD_CAP = 10_000


def scheduler_registry(scheduler: Scheduler) -> Any:
    """Return a registry that counts from now on, or None without the `metrics` extra."""
    if (registry := metrics_registry()) is not None:
        counters = _EventCounters(scheduler)
        # The gauges come first, as they tell the counters which groups there are.
        registry.register(_StoreGauges(scheduler, counters.add_groups))
        registry.register(counters)
    return registry


class _EventCounters:
    def __init__(self, scheduler: Scheduler) -> None:
        # Every series starts at zero, or `increase()` would miss its first event.
        self._outcomes = dict.fromkeys(_OUTCOMES, 0)
        self._skips = dict.fromkeys(_SKIPS, 0)
        self._failures = {DEFAULT_GROUP: 0, OTHER: 0}
        self._lateness = Histogram(LATENESS_BUCKETS, MOST_HISTOGRAMS)
        self._listener = scheduler.listen(self._count, ["run", "trigger.misfired"])

    def add_groups(self, groups: Iterable[str]) -> None:
        for group in groups:
            if len(self._failures) <= MOST_GROUP_LABELS:
                self._failures.setdefault(group, 0)

    def _count(self, event: Event) -> None:
        action = event.kind.partition(".")[2]
        if action == "failed":
            self.add_groups([group := group_of(event.job or "")])
            self._failures[group if group in self._failures else OTHER] += 1
        if action in self._outcomes:
            self._outcomes[action] += 1
        elif action in ("skipped", "misfired") and event.reason in self._skips:
            self._skips[event.reason] += 1
        if action in ("started", "delivered") and event.lateness is not None:
            self._lateness.observe(event.queue or PUBLISHED, event.lateness.total_seconds())

    def collect(self) -> Iterator[Any]:
        yield counter("runs", "Runs that ended, and retries.", self._outcomes, "outcome")
        yield counter(
            "failures", "Runs that failed, by their job's group.", self._failures, "group"
        )
        yield counter("skips", "Skipped fires, or ranges of them.", self._skips, "reason")
        yield self._lateness.collect(
            "lateness_seconds", "From due to started, first attempts.", "queue"
        )
        yield counter("uncounted_events", "Events that came too fast.", self._listener.dropped)


class _StoreGauges:
    def __init__(self, scheduler: Scheduler, on_groups: Callable[[list[str]], object]) -> None:
        self._store = scheduler.store
        self._on_groups = on_groups
        self._named = NamedQueues()

    def collect(self) -> Iterator[Any]:
        try:
            with self._store.read() as tx:
                gauges = list(_gauges(Snapshot(tx), self._named.read(tx)))
                self._on_groups(selected.groups(tx, "job", MOST_GROUP_LABELS))
        except (StoreUnavailable, StoreRefused) as error:
            log.warning("metrics cannot read the store: %s", error)
            gauges = []
        yield gauge("store_up", "1 if the store answered this scrape.", bool(gauges))
        yield from gauges


def _gauges(snapshot: Snapshot, named_queues: set[str]) -> Iterator[Any]:
    tx, queues = snapshot.tx, backlog_in(snapshot, BACKLOG_CAP, named_queues)
    firing = sum(not node.standby for node in snapshot.schedulers)
    overdue = max(0, tx.now - (timers.earliest(tx).trigger or tx.now)) / SECOND
    aside = len(health.triggers_set_aside(tx, _SET_ASIDE_CAP))
    ages = {q.queue: (tx.now - to_micros(q.oldest)) / SECOND if q.oldest else 0 for q in queues}
    yield gauge("schedulers", "Live schedulers that are not in standby.", firing)
    yield gauge(
        "broker_up", "1 if a live scheduler can use the broker.", snapshot.collects_heartbeats
    )
    yield gauge("overdue_seconds", "How long the most overdue trigger has been due.", overdue)
    yield gauge("triggers_set_aside", "Triggers that cannot be worked on.", aside)
    yield gauge(
        "backlog_runs", "Due, unstarted runs.", {q.queue: q.unstarted for q in queues}, "queue"
    )
    yield gauge(
        "backlog_age_seconds", "How long the oldest unstarted run has waited.", ages, "queue"
    )
    yield gauge("running_runs", "Running runs.", {q.queue: q.running for q in queues}, "queue")
    yield gauge(
        "queue_workers", "Workers that take runs.", {q.queue: q.workers for q in queues}, "queue"
    )
    successes = expected_jobs.last_successes(tx, _labelled_jobs(tx))
    yield gauge(
        "last_success_timestamp_seconds",
        "When the job's newest successful run ended; 0 if it has never had one.",
        {job: at / SECOND for job, at in successes.items()},
        # Prometheus keeps the label "job" for the scrape's target.
        "job_key",
    )
    meaning = "How far past its expect_every the job is."
    yield gauge("job_overdue_seconds", meaning, _overdue_jobs(tx), "job_key", "group")
    yield from _limit_gauges(tx)
    yield from outside_gauges(snapshot)


def _limit_gauges(tx: Transaction) -> Iterator[Any]:
    held = {
        "failure": len(limit_use.held_by_failures(tx, _HELD_CAP)),
        "hold": sum(job != lanes.SHARED_LIMITS for job, _ in limit_use.holds(tx, _HELD_CAP)),
    }
    yield gauge("held_lanes", "Lanes held by a failed run or by Retry(hold=True).", held, "cause")
    undefined = len(undefined_limits(tx))
    yield gauge("undefined_limits", "Shared limits that jobs name, and nobody defined.", undefined)
    shared = {row.key: stored_limit(row.options) for row in limits.every(tx, MOST_LIMIT_LABELS)}
    holds = lanes.holds(tx, [(lanes.SHARED_LIMITS, name) for name in shared])
    places = {name: each.max_concurrent for name, each in shared.items() if each.max_concurrent}
    taken = {name: limit_use.taken(tx, name) for name in shared}
    waiting = {name: limit_use.waiting(tx, name) for name in shared}
    left = {n: (holds.get((lanes.SHARED_LIMITS, n), tx.now) - tx.now) / SECOND for n in shared}
    yield gauge("limit_places", "A shared limit's max_concurrent.", places, "limit")
    yield gauge("limit_places_taken", "Runs that a shared limit has let go.", taken, "limit")
    yield gauge("limit_waiting_runs", "Runs that wait for a shared limit.", waiting, "limit")
    yield gauge("limit_hold_seconds", "What is left of a hold on a shared limit.", left, "limit")


def _labelled_jobs(tx: Transaction) -> list[str]:
    tagged = [row.key for row in definitions.page_of_jobs(tx, MONITORED, None, MOST_JOB_LABELS)]
    first = [key for key, _ in health.packed_job_options(tx, MOST_JOB_LABELS)]
    return list(dict.fromkeys(tagged + first))[:MOST_JOB_LABELS]


def _overdue_jobs(tx: Transaction) -> dict[tuple[str, str], float]:
    """The most overdue jobs come first. Those past the bound share one series for each group."""
    found: dict[tuple[str, str], float] = {}
    expected = expected_jobs.expected(tx, expected_jobs.keys(tx))
    for each in sorted(expected, key=lambda each: (min(each.deadline, tx.now), each.job)):
        labels = each.job, group_of(each.job)
        if len(found) >= MOST_JOB_LABELS:
            labels = OTHER, labels[1]
        if len(found) >= MOST_JOB_LABELS + MOST_GROUP_LABELS and labels not in found:
            labels = OTHER, OTHER
        found.setdefault(labels, max(0, tx.now - each.deadline) / SECOND)
    return found
