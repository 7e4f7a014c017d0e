"""Short ways to read runs and skipped ranges in assertions."""

from datetime import timedelta

from dispatcher.common.times import parse_duration
from dispatcher.testing.scheduler import DEFAULT_START as START


def at(offset):
    return START + (parse_duration(offset) if offset else timedelta())


def history(scheduler, **filters):
    return sorted(scheduler.runs(limit=100_000, **filters), key=lambda r: (r.scheduled_for, r.id))


def ran(scheduler, **filters):
    return [run.scheduled_for for run in history(scheduler, state="succeeded", **filters)]


def skipped(scheduler, **filters):
    ranges = history(scheduler, state="skipped", **filters)
    return [(run.scheduled_for, run.until, run.reason) for run in ranges]
