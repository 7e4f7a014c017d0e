"""Lists the shared limits, and how they are being used."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dispatcher.common.times import from_micros
from dispatcher.definitions.limit import stored_limit
from dispatcher.store import definition_index, lanes
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.lanes import SHARED_LIMITS
from dispatcher.store.named_options import limits
from dispatcher.store.queries import limit_use


@dataclass(frozen=True, slots=True)
class LimitRecord:
    """A limit that jobs share."""

    name: str
    max_concurrent: int | None
    rate_limit: str | None
    # How many runs have its places, and how many wait for one. Counting stops at 100,000.
    taken: int
    waiting: int
    # Until then, `Retry(hold=True)` holds its runs back.
    held_until: datetime | None
    jobs: Sequence[str]
    source: str | None


def listed(tx: Transaction) -> list[LimitRecord]:
    rows = limits.every(tx)
    names, jobs = [row.key for row in rows], defaultdict(list)
    for name, job in sorted(definition_index.owners(tx, Relation.LIMITED_BY, names)):
        jobs[name].append(job)
    holds = lanes.holds(tx, [(SHARED_LIMITS, name) for name in names])
    held_until = {name: from_micros(until) for (_, name), until in holds.items()}
    return [
        LimitRecord(
            name,
            stored_limit(options).max_concurrent,
            stored_limit(options).rate_limit,
            limit_use.taken(tx, name),
            limit_use.waiting(tx, name),
            held_until.get(name),
            jobs[name],
            source,
        )
        for name, options, source in rows
    ]
