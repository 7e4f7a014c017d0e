"""What each unstarted run waits for. One condition both counts a cause's runs and lists them."""

from collections import Counter
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import and_, func, select

from dispatcher.common.keys import Selector
from dispatcher.common.times import SECOND
from dispatcher.store.backlog import IS_READY
from dispatcher.store.database.sql import LookedUp, constant, leading, opaque, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.limit_queues import IN_LANE_QUEUE
from dispatcher.store.queries.queue_counts import IS_SET_BACK
from dispatcher.store.queries.selected import of_jobs
from dispatcher.store.run_row import Reason, State
from dispatcher.store.runs import LIMIT, SENT, in_state
from dispatcher.store.schema import runs

# A working scheduler acts on a timer well within this time.
OVERDUE_AFTER = 10 * SECOND

Cause = Literal[
    "scheduler",
    "handler",
    "upgrade",
    "broker",
    "worker",
    "limit",
    "shared_limit",
    "hold",
    "pause",
    "retry",
    "earlier_run",
    "batch",
    "time",
]


class Stretch(NamedTuple):
    """A condition that picks part of an index, and the columns by which that part is sorted."""

    condition: Any
    order: tuple[Any, ...]


_WAITING, _TIMER = in_state(State.WAITING), runs.c.next_action_at
_IS_OVERDUE = param("now") - OVERDUE_AFTER >= _TIMER


def _for_reasons(*reasons: Reason) -> list[Stretch]:
    # PostgreSQL drops a condition that the index's own implies, and then reads the whole index.
    first_column = LookedUp(runs.c.state, select(constant(State.WAITING)).scalar_subquery())
    on_time = and_(_WAITING, first_column, ~opaque(_IS_OVERDUE))
    return [Stretch(on_time & (runs.c.reason == constant(r)), (_TIMER,)) for r in reasons]


def _sent(state: State) -> Stretch:
    return Stretch(SENT & in_state(state), (runs.c.queue, runs.c.sent_at))


_IS_DELAYED = leading(runs.c.reason, constant(Reason.DELAYED))
_BY_LIMIT = (runs.c.shared_limit, runs.c.priority.desc())

# The most urgent come first.
CAUSES: dict[Cause, list[Stretch]] = {
    "scheduler": [Stretch(_WAITING & _IS_OVERDUE, (_TIMER,))],
    "handler": _for_reasons(Reason.NO_HANDLER),
    "upgrade": _for_reasons(Reason.TOO_NEW),
    "broker": [Stretch(IS_SET_BACK, (_TIMER,))],
    "worker": [
        Stretch(IS_READY, (runs.c.queue, runs.c.priority.desc(), runs.c.ready_at)),
        _sent(State.PENDING),
        _sent(State.QUEUED),
    ],
    "limit": [Stretch(IN_LANE_QUEUE, (runs.c.job, runs.c.lane))],
    "shared_limit": [Stretch(_WAITING & runs.c.shared_limit.is_not(None), _BY_LIMIT)],
    "hold": _for_reasons(Reason.HELD),
    "pause": _for_reasons(Reason.PAUSED),
    "retry": _for_reasons(Reason.RETRY, Reason.WORKER_LOST),
    "earlier_run": _for_reasons(Reason.SUCCESSOR, Reason.BEHIND, Reason.OPEN_CALL),
    "batch": _for_reasons(Reason.BATCH),
    # These may be most of the table, so they must be read in order and never sorted.
    "time": [Stretch(_WAITING & ~opaque(_IS_OVERDUE) & _IS_DELAYED, (runs.c.reason, _TIMER))],
}


class Waiting(NamedTuple):
    cause: Cause
    by_job: Counter[str]
    # There are more than were counted.
    is_capped: bool


@lru_cache(maxsize=256)
def _counts(cause: Cause, jobs: Selector | None) -> list[Any]:
    rows = select(runs.c.job).limit(LIMIT)
    rows = rows.where(opaque(of_jobs(jobs, runs.c.job))) if jobs else rows
    parts = (rows.where(each).order_by(*order).subquery() for each, order in CAUSES[cause])
    return [select(part.c.job, func.count()).group_by(part.c.job) for part in parts]


def counted(tx: Transaction, cap: int, jobs: Selector | None = None) -> list[Waiting]:
    """Count each cause's runs by job, up to `cap` for each cause."""
    found = []
    for cause in CAUSES:
        by_job = Counter[str]()
        for query in _counts(cause, jobs):
            if room := cap - by_job.total():
                by_job.update(dict(tx.tuples(query, now=tx.now, limit=room)))
        if by_job:
            found.append(Waiting(cause, by_job, by_job.total() == cap))
    return found
