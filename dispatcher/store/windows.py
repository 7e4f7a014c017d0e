"""What each job queue has been sent that no worker has started, and how fast its workers go."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import Boolean, Select, Text, func, literal_column, select

from dispatcher.common.times import SECOND
from dispatcher.store.backlog import IN_QUEUE, IS_READY, MESSAGE_BYTES, SENT_FRONT, priorities
from dispatcher.store.database.sql import BulkInsert, Greatest, TryLock, any_row, constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import State
from dispatcher.store.runs import LIMIT, SENT, in_state
from dispatcher.store.schema import paces, queues, runs

# A queue is sent as many runs as its workers take in this time. An urgent run waits as long.
AHEAD = 3 * SECOND // 2
# The count of runs taken fades, so it is stored in thousandths.
_SCALE = 1000


class Window(NamedTuple):
    """`runs` and `size` count what has been sent and not started. `pace` is in runs per `AHEAD`."""

    is_locked: bool
    is_unlimited: bool
    has_backlog: bool
    runs: int
    size: int
    pace: int


def _faded(now: Any) -> Any:
    """A count that fades like this settles at the number of runs that are taken in `AHEAD`."""
    ahead: Any = literal_column(str(AHEAD), paces.c.taken.type)
    return paces.c.taken * Greatest(ahead - func.abs(now - paces.c.taken_at), 0) // ahead


_SENT_TO_QUEUE = (SENT, IN_QUEUE, SENT_FRONT.above_floor)


def _window(*lock: Any) -> Select[Any]:
    unlimited = any_row(queues.c.key == param("queue", Text), queues.c.ahead == constant("all"))
    return select(
        *lock,
        unlimited,
        select(runs.c.queue)
        .where(IS_READY, IN_QUEUE, param("has_no_floors", Boolean))
        .order_by(runs.c.queue)
        .limit(1)
        .correlate(None)
        .scalar_subquery(),
        func.count(),
        func.sum(MESSAGE_BYTES),
        select(_faded(param("now"))).where(paces.c.queue == param("queue", Text)).scalar_subquery(),
    ).where(
        in_state(State.PENDING, State.QUEUED),
        SENT,
        # With no window, this matches no queue, so that no row is read.
        runs.c.queue == select(param("queue", Text)).where(~unlimited).scalar_subquery(),
        SENT_FRONT.above_floor,
    )


_READ = _window(literal_column("1"))
_LOCK = _window(TryLock(param("lock", Text)))
_ADD = BulkInsert(
    paces,
    tuple(paces.c.keys()),
    lambda new: {"taken": _faded(new.taken_at) + new.taken, "taken_at": new.taken_at},
)


def read(tx: Transaction, queue: str, lock: bool = False) -> Window:
    """With `lock`, also try to become the one transaction that may fill this queue's window."""
    name = f"dispatcher {tx.store_id} window {queue}"
    values = {"queue": queue, "floor": SENT_FRONT.floor(tx, queue), "has_no_floors": not tx.floors}
    [found] = tx.tuples(_LOCK if lock else _READ, lock=name, now=tx.now, **values)
    locked, unlimited, backlog, count, size, taken = found
    backlog = priorities(tx, queue) if tx.floors else backlog
    pace = int(taken or 0) // _SCALE
    return Window(bool(locked), bool(unlimited), bool(backlog), count, int(size or 0), pace)


def add_taken(tx: Transaction, by_queue: Mapping[str, int]) -> None:
    rows = [(queue, count * _SCALE, tx.now) for queue, count in sorted(by_queue.items())]
    tx.change_each(_ADD, rows)


_QUEUED = select(runs).where(in_state(State.QUEUED), *_SENT_TO_QUEUE)
_COUNT_QUEUED = _QUEUED.with_only_columns(func.count(runs.c.sent_at))
_OLDEST = (
    _QUEUED.with_only_columns(
        *(runs.c[name] for name in ("job", "trigger", "priority", "ready_at", "sent_at")),
        ((runs.c.origin == constant("trigger")) & (runs.c.attempt == 1)).label("is_first_fire"),
        runs.c.own_queue,
        runs.c.lane,
    )
    .order_by(runs.c.sent_at)
    .limit(LIMIT)
    .subquery()
)
_KINDS = [
    _OLDEST.c[name] for name in ("job", "trigger", "is_first_fire", "priority", "own_queue", "lane")
]
_CONTENTS = select(
    *_KINDS,
    func.min(_OLDEST.c.ready_at).label("ready_at"),
    func.min(_OLDEST.c.sent_at).label("sent_at"),
).group_by(*_KINDS)
_WITH_CANCELS = (
    select(runs.c.queue, func.max(runs.c.id))
    .where(runs.c.cancel.is_not(None), runs.c.state.concat("") == constant(State.QUEUED))
    .group_by(runs.c.queue)
)


def count_queued(tx: Transaction, queue: str) -> int:
    return int(tx.scalar(_COUNT_QUEUED, queue=queue, floor=SENT_FRONT.floor(tx, queue)))


def contents(tx: Transaction, queue: str, limit: int) -> list[Any]:
    """Sum up a queue's oldest runs: the first `ready_at` and `sent_at` for each kind of run."""
    return tx.rows(_CONTENTS, queue=queue, limit=limit, floor=SENT_FRONT.floor(tx, queue))


def queues_with_cancels(tx: Transaction) -> dict[str | None, str]:
    """Return each queue that holds runs which should be cancelled, with the id of the newest."""
    return dict(tx.tuples(_WITH_CANCELS))
