"""The backlog: pending runs that wait to be published. The queue None stands for publish jobs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Integer, Text, case, func, literal_column, select, text

from dispatcher.store.database.sql import among, constant, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.fronts import Front
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.runs import (
    BY_JOB_INDEX,
    LIMIT,
    PAYLOAD,
    SELECT_RUNS,
    SENT,
    claiming,
    in_state,
    load,
)
from dispatcher.store.schema import runs
from dispatcher.store.turns import Turns

# A batch is cut at this much data, so that large runs cost no more memory than small ones.
BATCH_BYTES = 8 * 1024 * 1024
# This allows for the rest of a job message, and its properties.
MESSAGE_OVERHEAD = 1024
SMALL_BYTES = 8 * 1024

IS_READY = in_state(State.PENDING) & runs.c.sent_at.is_(None) & runs.c.next_action_at.is_(None)
IN_QUEUE = runs.c.queue == param("queue", Text)
MESSAGE_BYTES = (
    func.length(runs.c.data)
    + func.coalesce(func.length(runs.c.previous), 0)
    + text(str(MESSAGE_OVERHEAD))
)

_IN_ORDER = (runs.c.queue, runs.c.priority.desc(), runs.c.ready_at, runs.c.turn)
READY_FRONT = Front(runs.c.ready_at, IS_READY, by=_IN_ORDER[:2])
# This is the front of the runs that have left the backlog, and have not started.
SENT_FRONT = Front(
    runs.c.sent_at,
    *(SENT & in_state(state) for state in (State.PENDING, State.QUEUED)),
    by=[runs.c.queue],
)

_QUEUES = select(runs.c.queue).where(IS_READY).order_by(runs.c.queue).limit(1)
_ANY_PUBLISH_JOB = _QUEUES.where(runs.c.queue.is_(None))
_NEXT_QUEUE = _QUEUES.where(runs.c.queue > param("after", Text))
_LAST_QUEUE = _NEXT_QUEUE.order_by(None).order_by(runs.c.queue.desc())
_ENDS = select(
    _ANY_PUBLISH_JOB.with_only_columns(runs.c.priority).scalar_subquery(),
    _NEXT_QUEUE.scalar_subquery(),
    _LAST_QUEUE.scalar_subquery(),
)
# A small payload comes with its run, which saves a statement. A large one may not fit the batch.
_IS_SMALL = literal_column(str(SMALL_BYTES), Integer) >= MESSAGE_BYTES
_WITH_SIZE = SELECT_RUNS.add_columns(
    *(case((_IS_SMALL, runs.c[name])) for name in PAYLOAD), MESSAGE_BYTES
)
_READY = _WITH_SIZE.where(IS_READY).order_by(*_IN_ORDER).limit(LIMIT)
_CLAIM = claiming(_READY.where(IN_QUEUE))
_CLAIM_PUBLISH_JOBS = claiming(_READY.where(runs.c.queue.is_(None)))
_ONE_PRIORITY = (runs.c.priority == param("priority", Integer), READY_FRONT.above_floor)
_CLAIM_ONE_PRIORITY = {each: each.where(*_ONE_PRIORITY) for each in (_CLAIM, _CLAIM_PUBLISH_JOBS)}
_SKIPPABLE = claiming(
    SELECT_RUNS.where(IS_READY, runs.c.misfire == constant("skip"), IN_QUEUE).limit(LIMIT)
)


def priorities(tx: Transaction, queue: str | None) -> list[tuple[int, int]]:
    """Given floors, return each priority in a backlog with its first `ready_at`, highest first."""
    firsts = READY_FRONT.firsts(tx).items()
    return sorted(((part[1], at) for part, at in firsts if part[0] == queue), reverse=True)


def has_publish_jobs(tx: Transaction) -> bool:
    if tx.floors:
        return bool(priorities(tx, None))
    return bool(tx.tuples(_ANY_PUBLISH_JOB))


def queues(tx: Transaction) -> Iterator[str | None]:
    """Yield each queue that has a backlog."""
    if tx.floors:
        yield from dict.fromkeys(part[0] for part in READY_FRONT.firsts(tx))
        return
    [(publish_job, queue, last)] = tx.tuples(_ENDS, after="")
    if publish_job is not None:
        yield None
    while queue:
        yield queue
        queue = queue != last and tx.scalar(_NEXT_QUEUE, after=queue)


def claim(
    tx: Transaction, queue: str | None, limit: int, room: int, in_turns: bool = False
) -> tuple[list[RunRow], int]:
    """Lock the front of a queue's backlog, up to `room` bytes. Return the runs and their size.

    A run that has no `data` is yet to have its payload loaded.
    """
    claimed, total = [], 0
    found = _lock_in_turns(tx, queue, limit) if in_turns and queue else []
    for *columns, data, size in found or _lock_front(tx, queue, limit):
        if total + size > room:
            break
        claimed.append(run := RunRow(*columns))
        run.data = data or b""
        total += size
    return claimed, total


_TURNS = Turns(IS_READY, runs.c.queue)
_LOCKED = _WITH_SIZE.where(among(runs.c.id, "ids"))


def _lock_in_turns(tx: Transaction, queue: str, limit: int) -> list[tuple[Any, ...]]:
    """Return nothing if all of the highest priority is one lane's, so that there are no turns."""
    shares = _TURNS.shares(tx, queue, limit)
    ids = _TURNS.claim(tx, shares) if len(shares) > 1 or limit == 1 else []
    return tx.tuples(_LOCKED, ids=ids) if ids else []


def _lock_front(tx: Transaction, queue: str | None, limit: int) -> list[tuple[Any, ...]]:
    statement = _CLAIM_PUBLISH_JOBS if queue is None else _CLAIM
    if not tx.floors:
        return tx.tuples(statement, queue=queue, limit=limit)
    statement = _CLAIM_ONE_PRIORITY[statement]
    found: list[tuple[Any, ...]] = []
    for priority, floor in priorities(tx, queue):
        if left := limit - len(found):
            found += tx.tuples(statement, queue=queue, priority=priority, floor=floor, limit=left)
    return found


def claim_skippable(tx: Transaction, queue: str, limit: int) -> list[RunRow]:
    """Lock runs in a queue's backlog whose triggers would still skip them for being late."""
    return load(tx, _SKIPPABLE, queue=queue, limit=limit)


_FRONT = select(runs.c.priority, runs.c.ready_at).where(IS_READY, IN_QUEUE).order_by(*_IN_ORDER)
_FIRST = _FRONT.limit(1)
_BY_JOB = (
    select(runs.c.job, func.count())
    .where(IS_READY, IN_QUEUE, runs.c.own_queue.is_(None))
    .group_by(unindexed(runs.c.job), runs.c.job)
)
_MOVE = (
    runs.update()
    .where(
        runs.c.id.in_(
            claiming(
                select(runs.c.id).where(runs.c.job == param("job", Text), BY_JOB_INDEX, IS_READY)
            ).correlate(None)
        )
    )
    .where(runs.c.queue.is_distinct_from(param("queue", Text)), runs.c.own_queue.is_(None))
    .values(queue=param("queue", Text))
)


class NextUp(NamedTuple):
    priority: int
    ready_at: int


def first(tx: Transaction, queue: str) -> NextUp | None:
    """Describe the run that a queue will be sent next."""
    found = priorities(tx, queue) if tx.floors else tx.tuples(_FIRST, queue=queue)
    return NextUp(*found[0]) if found else None


def count_by_job(tx: Transaction, queue: str) -> dict[str, int]:
    """Count the runs that are here because of their job. This reads the queue's whole backlog."""
    return dict(tx.tuples(_BY_JOB, queue=queue))


def move(tx: Transaction, job: str, queue: str | None) -> None:
    """Put all of a job's backlog under another queue."""
    tx.change(_MOVE, job=job, queue=queue)


_PAYLOADS = select(*runs.c["id", *PAYLOAD]).where(among(runs.c.id, "ids"))


def load_payloads(tx: Transaction, rows: Sequence[RunRow]) -> None:
    by_id = {run.id: run for run in rows}
    for run_id, *payload in tx.tuples(_PAYLOADS, ids=list(by_id)) if rows else ():
        run = by_id[run_id]
        run.trace, run.previous, run.meta, run.filling, run.data = payload


# A fast worker can report before the mark, and another scheduler can take over an ended lease. The
# conditions keep this from overwriting what they wrote. They must not lead a planner to an index.
_MARK_QUEUED = (
    runs.update()
    .where(among(runs.c.id, "ids"), func.coalesce(runs.c.sent_at, 0) == param("sent_at"))
    .where(unindexed(runs.c.state) == constant(State.PENDING))
    .values(state=constant(State.QUEUED), queued_at=param("now"), reason=None, detail=None)
)


def mark_queued(tx: Transaction, ids: Sequence[str], sent_at: int) -> None:
    """Record that the broker has confirmed these runs into their job queues."""
    tx.change(_MARK_QUEUED, ids=list(ids), sent_at=sent_at, now=tx.now)
