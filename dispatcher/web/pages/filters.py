"""Finds the jobs or triggers that match a search: a key's start, "group/*" or "tag:name"."""

from dispatcher.common.keys import DEFAULT_GROUP, Kind, parse_key, parse_name
from dispatcher.operations import lookups
from dispatcher.operations.records import JobRecord
from dispatcher.scheduler import Scheduler
from dispatcher.store import triggers
from dispatcher.store.queries import dashboard
from dispatcher.store.store import Store
from dispatcher.store.triggers import TriggerRow
from dispatcher.web.limited_scheduler import LimitedScheduler

PAGE_SIZE = 50


def _key_start(search: str) -> str | None:
    if not (search := search.strip()) or search.startswith("tag:") or search.endswith("/*"):
        return None
    return parse_name(search, "the search").removeprefix(f"{DEFAULT_GROUP}/").rstrip("*")


def _keys_starting(scheduler: Scheduler, kind: Kind, start: str, after: str | None) -> list[str]:
    after = parse_key(after, "after") if after else None
    if isinstance(scheduler, LimitedScheduler):
        return scheduler.reach.keys_starting(kind, start, after, PAGE_SIZE + 1)
    with scheduler.store.read() as tx:
        return dashboard.keys_starting(tx, kind, start, after, PAGE_SIZE + 1)


def trigger_rows(
    scheduler: Scheduler, store: Store, search: str, after: str | None
) -> list[TriggerRow]:
    """Return a page of matching triggers, with one extra if more follow."""
    if (start := _key_start(search)) is not None:
        keys = _keys_starting(scheduler, "trigger", start, after)
    else:
        found = scheduler.triggers(search.strip() or None, after=after or None, limit=PAGE_SIZE + 1)
        keys = [each.key for each in found]
    with store.read() as tx:
        return sorted(triggers.get(tx, keys), key=lambda row: row.key)


def jobs(scheduler: Scheduler, store: Store, search: str, after: str | None) -> list[JobRecord]:
    if (start := _key_start(search)) is None:
        return scheduler.jobs(search.strip() or None, after=after or None, limit=PAGE_SIZE + 1)
    keys = _keys_starting(scheduler, "job", start, after)
    with store.read() as tx:
        return [job for key in keys for job in lookups.jobs(tx, key, None, None)]
