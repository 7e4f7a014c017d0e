"""Finds the jobs or triggers that match a search: a key's start, "group/*" or "tag:name"."""

from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from typing import Any

from dispatcher.common.keys import DEFAULT_GROUP, Selector, parse_key, parse_name
from dispatcher.operations import lookups
from dispatcher.operations.records import JobRecord
from dispatcher.scheduler import Scheduler
from dispatcher.store import triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import dashboard, definitions
from dispatcher.store.store import Store
from dispatcher.store.triggers import TriggerRow
from dispatcher.web.limited_scheduler import LimitedScheduler, in_pages

PAGE_SIZE = 50


def _key_start(search: str) -> str | None:
    if not (search := search.strip()) or search.startswith("tag:") or search.endswith("/*"):
        return None
    return parse_name(search, "the search").removeprefix(f"{DEFAULT_GROUP}/").rstrip("*")


def _within_selector(
    listing: Callable[..., list[Any]], search: str, after: str | None
) -> list[Any]:
    start = _key_start(search)
    pages = in_pages(partial(listing, None if start else search.strip() or None), after or None)
    found = (each for each in chain.from_iterable(pages) if each.key.startswith(start or ""))
    return list(islice(found, PAGE_SIZE + 1))


def trigger_rows(
    scheduler: Scheduler, store: Store, search: str, after: str | None
) -> list[TriggerRow]:
    """Return a page of matching triggers, with one extra if more follow."""
    is_limited = isinstance(scheduler, LimitedScheduler)
    found = _within_selector(scheduler.triggers, search, after) if is_limited else None
    with store.read() as tx:
        if found is None:
            return _trigger_rows(tx, search, after)
        return sorted(triggers.get(tx, [each.key for each in found]), key=lambda row: row.key)


def jobs(scheduler: Scheduler, search: str, after: str | None) -> list[JobRecord]:
    if isinstance(scheduler, LimitedScheduler):
        return _within_selector(scheduler.jobs, search, after)
    with scheduler.store.read() as tx:
        return _jobs(tx, search, after)


def _trigger_rows(tx: Transaction, search: str, after: str | None) -> list[TriggerRow]:
    after = parse_key(after, "after") if after else None
    if (start := _key_start(search)) is not None:
        keys = dashboard.keys_starting(tx, "trigger", start, after, PAGE_SIZE + 1)
        return sorted(triggers.get(tx, keys), key=lambda row: row.key)
    selector = Selector.parse(search) if search.strip() else None
    return definitions.page_of_triggers(tx, selector, after, PAGE_SIZE + 1, None)


def _jobs(tx: Transaction, search: str, after: str | None) -> list[JobRecord]:
    after = parse_key(after, "after") if after else None
    if (start := _key_start(search)) is not None:
        keys = dashboard.keys_starting(tx, "job", start, after, PAGE_SIZE + 1)
        return [job for key in keys for job in lookups.jobs(tx, key, None, None)]
    return lookups.jobs(tx, search.strip() or None, after, PAGE_SIZE + 1)
