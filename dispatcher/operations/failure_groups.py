"""Groups failed runs by their job and the pattern of their error."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from dispatcher.common.error_patterns import pattern_of
from dispatcher.common.keys import Selector
from dispatcher.common.times import from_micros
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import failures


@dataclass(slots=True)
class FailureGroup:
    """A job's runs whose errors have one pattern."""

    job: str
    pattern: str
    # This is the error that was seen last.
    error: str | None
    first_at: datetime
    last_at: datetime
    failed: int = 0
    holding_lanes: int = 0
    retrying: int = 0


def failure_groups(
    tx: Transaction, since: int, jobs: Selector | None, cap: int
) -> tuple[list[FailureGroup], bool]:
    """Return the groups, the latest first, and whether there are more runs than `cap`."""
    groups: dict[tuple[str, str], FailureGroup] = {}
    counts = Counter[bool]()
    rows = [(row, True) for row in failures.failed(tx, since, jobs, cap)]
    rows += [(row, False) for row in failures.retrying(tx, jobs, cap)]
    for row, has_ended in sorted(rows, key=lambda each: -each[0].last_at):
        if (group := groups.get(name := (row.job, pattern_of(row.error)))) is None:
            last_at = from_micros(row.last_at)
            group = groups[name] = FailureGroup(*name, row.error, last_at, last_at)
        group.first_at = min(group.first_at, from_micros(row.first_at))
        counts[has_ended] += row.runs
        group.failed += row.runs * has_ended
        group.retrying += row.runs * (not has_ended)
        group.holding_lanes += row.holding_lanes
    return list(groups.values()), cap in counts.values()
