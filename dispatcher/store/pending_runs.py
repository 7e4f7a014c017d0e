"""The queries that claim pending runs for publishing, and mark them once they are published."""

from collections.abc import Sequence

from sqlalchemy import func, select

from dispatcher.store.database.sql import among, constant, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, claiming, in_state
from dispatcher.store.schema import runs

# A batch is cut at this much data, so that large runs cost no more memory than small ones.
BATCH_BYTES = 8 * 1024 * 1024

_IS_DUE = in_state(State.PENDING) & (runs.c.next_action_at <= param("now"))
_FIRST_DUE = select(runs.c.next_action_at).where(_IS_DUE).order_by(runs.c.next_action_at).limit(1)
_DUE = claiming(
    SELECT_RUNS.add_columns(
        func.length(runs.c.data) + func.coalesce(func.length(runs.c.previous), 0)
    )
    .where(_IS_DUE)
    .order_by(runs.c.next_action_at, runs.c.priority.desc())
    .limit(LIMIT)
)
_PAYLOADS = select(runs.c.id, runs.c.trace, runs.c.previous, runs.c.data).where(
    among(runs.c.id, "ids")
)


def any_due(tx: Transaction) -> bool:
    return tx.scalar(_FIRST_DUE, now=tx.now) is not None


def claim_due(tx: Transaction, limit: int) -> list[RunRow]:
    """Lock pending runs whose time has come."""
    claimed, room = [], BATCH_BYTES
    for *columns, size in tx.tuples(_DUE, now=tx.now, limit=limit):
        claimed.append(RunRow(*columns))
        if (room := room - size) < 0:
            break
    return claimed


def load_payloads(tx: Transaction, rows: Sequence[RunRow]) -> None:
    by_id = {run.id: run for run in rows}
    for run_id, *payload in tx.tuples(_PAYLOADS, ids=list(by_id)):
        run = by_id[run_id]
        run.trace, run.previous, run.data = payload


# A fast worker can report before the mark, and another scheduler can take over an ended lease. The
# conditions keep this from overwriting what they wrote.
_MARK_QUEUED = (
    runs.update()
    .where(among(runs.c.id, "ids"), runs.c.sent_at == param("sent_at"))
    .where(unindexed(runs.c.state) == constant(State.PENDING))
    .values(
        state=constant(State.QUEUED),
        queued_at=param("now"),
        next_action_at=None,
        reason=None,
        detail=None,
    )
)


def mark_queued(tx: Transaction, ids: Sequence[str], sent_at: int) -> None:
    """Record that the broker has confirmed these runs into their job queues."""
    tx.change(_MARK_QUEUED, ids=list(ids), sent_at=sent_at, now=tx.now)
