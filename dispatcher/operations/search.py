"""Searches runs by any filter within a time, and says how far it looked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from operator import attrgetter
from time import perf_counter

from dispatcher.common.times import from_micros
from dispatcher.operations import lookups
from dispatcher.operations.records import RunRecord
from dispatcher.store.ids import id_time
from dispatcher.store.queries.matching_runs import Match, Scan
from dispatcher.store.queries.run_filter import RunFilter
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.store import Store

# A scan ends with the step in which its time runs out.
QUICK_SECONDS = 0.02
THOROUGH_SECONDS = 0.7


@dataclass(frozen=True, slots=True)
class FoundRuns:
    """One page of runs. `next` is null on the last page."""

    items: list[RunRecord]
    next: str | None = None
    # If they were counted, this many runs match.
    total: int | None = None
    # If the search ran out of time, it has not looked at runs that were made before this.
    looked_back_to: datetime | None = None


def scanned(
    store: Store, wanted: RunFilter, below: str | None, goes_on: Callable[[int, float], bool]
) -> tuple[list[Match], str]:
    """Return the matches, and the id that was reached, which is empty at the end.

    `goes_on` is given how many have been found, and how many seconds have passed.
    """
    began = perf_counter()
    with store.read() as tx:
        scan = Scan(lookups.under_present_name(tx, wanted), below)
        found = scan.step(tx)
    while scan.floor and goes_on(len(found), perf_counter() - began):
        # Between steps, others can have the connection.
        with store.read() as tx:
            found += scan.step(tx)
    return found, scan.floor


def made_at(floor: str) -> datetime | None:
    return from_micros(id_time(floor)) if floor else None


def find_runs(
    store: Store,
    wanted: RunFilter,
    after: str | None,
    limit: int,
    seconds_to_find: float = THOROUGH_SECONDS,
    seconds_to_count: float | None = None,
) -> FoundRuns:
    """Find a page. Only the first has a total, and only if there is time to count."""
    counting = 0 if after or seconds_to_count is None else seconds_to_count
    has_total = not after and seconds_to_count is not None
    if not wanted.needs_scan:
        with store.read() as tx:
            listed = lookups.runs(tx, wanted, after, limit + 1)
        if len(listed) <= limit:
            return FoundRuns(listed, None, len(listed) if has_total else None)
        page = FoundRuns(listed[:limit], listed[limit - 1].position)
        if not has_total:
            return page
        found, floor = scanned(store, wanted, None, lambda _, seconds: seconds < counting)
        return replace(page, total=max(len(found), len(listed)), looked_back_to=made_at(floor))

    def goes_on(count: int, seconds: float) -> bool:
        return seconds < counting or (count <= limit and seconds < seconds_to_find)

    position = lookups.parse_position(after)
    found, floor = scanned(store, wanted, position and position[1], goes_on)
    with store.read() as tx:
        rows = runs_by_id(tx, [each.id for each in found[:limit]])
        items = lookups.run_records(tx, sorted(rows, key=attrgetter("id"), reverse=True))
    last = found[limit - 1].id if len(found) > limit else floor
    reached = made_at(floor) if has_total or len(found) <= limit else None
    return FoundRuns(
        items, f"0_{last}" if last else None, len(found) if has_total else None, reached
    )
