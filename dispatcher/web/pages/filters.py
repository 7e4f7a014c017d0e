"""Finds the jobs or triggers that match a search: a key's start, "group/*" or "tag:name"."""

from dispatcher.common.keys import DEFAULT_GROUP, Selector, parse_key, parse_name
from dispatcher.operations import lookups
from dispatcher.operations.records import JobRecord
from dispatcher.store import triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import dashboard, definitions
from dispatcher.store.triggers import TriggerRow

PAGE_SIZE = 50


def _key_start(search: str) -> str | None:
    if not (search := search.strip()) or search.startswith("tag:") or search.endswith("/*"):
        return None
    return parse_name(search, "the search").removeprefix(f"{DEFAULT_GROUP}/").rstrip("*")


def trigger_rows(tx: Transaction, search: str, after: str | None) -> list[TriggerRow]:
    """Return a page of matching triggers, with one extra if more follow."""
    after = parse_key(after, "after") if after else None
    if (start := _key_start(search)) is not None:
        keys = dashboard.keys_starting(tx, "trigger", start, after, PAGE_SIZE + 1)
        return sorted(triggers.get(tx, keys), key=lambda row: row.key)
    selector = Selector.parse(search) if search.strip() else None
    return definitions.page_of_triggers(tx, selector, after, PAGE_SIZE + 1, None)


def jobs(tx: Transaction, search: str, after: str | None) -> list[JobRecord]:
    after = parse_key(after, "after") if after else None
    if (start := _key_start(search)) is not None:
        keys = dashboard.keys_starting(tx, "job", start, after, PAGE_SIZE + 1)
        return [job for key in keys for job in lookups.jobs(tx, key, None, None)]
    return lookups.jobs(tx, search.strip() or None, after, PAGE_SIZE + 1)
