"""Counts of finished runs for each minute and queue, which the dashboard's charts show."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import select

from dispatcher.common.times import SECOND
from dispatcher.store.database.sql import BulkInsert, Greatest, among, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.schema import attempts, tallies

MINUTE = 60 * SECOND

_SUMMED = ("succeeded", "failed", "lateness_total_ms")
_ADD = BulkInsert(
    tallies,
    tuple(tallies.c.keys()),
    lambda new: {
        **{name: tallies.c[name] + new[name] for name in _SUMMED},
        "lateness_max_ms": Greatest(tallies.c.lateness_max_ms, new.lateness_max_ms),
    },
)
_FIRST_STARTS = select(attempts.c.run_id, attempts.c.started_at).where(
    among(attempts.c.run_id, "ids"), attempts.c.attempt == 1
)
_SINCE = select(tallies).where(tallies.c.minute >= param("since")).order_by(tallies.c.minute)


def lateness(run: RunRow, first_start: int | None = None) -> int:
    """How long after it was due a run's first attempt began. Only that attempt has it in `run`."""
    began = first_start if run.attempt > 1 else run.started_at or run.queued_at
    if began is None:
        return 0
    due = run.scheduled_for if run.origin == "trigger" else max(run.scheduled_for, run.created_at)
    return max(0, began - due)


def add(tx: Transaction, finished: Iterable[RunRow]) -> None:
    finished = list(finished)
    retried = [run.id for run in finished if run.attempt > 1]
    first_starts = dict(tx.tuples(_FIRST_STARTS, ids=retried)) if retried else {}
    counts: dict[str, list[int]] = {}
    for run in finished:
        count = counts.setdefault(run.queue or "", [0, 0, 0, 0])
        late = lateness(run, first_starts.get(run.id)) // 1000
        count[run.state == State.FAILED] += 1
        count[2] += late
        count[3] = max(count[3], late)
    minute = tx.now - tx.now % MINUTE
    tx.change_each(_ADD, [(minute, queue, *count) for queue, count in sorted(counts.items())])


def since(tx: Transaction, instant: int) -> list[Any]:
    return tx.rows(_SINCE, since=instant)
