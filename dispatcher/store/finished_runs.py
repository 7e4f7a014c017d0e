"""The history. A run moves there when it finishes, and moves back only if it is retried by hand."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from sqlalchemy import Select, Table, select

from dispatcher.common.errors import StoreBusy
from dispatcher.store.database.sql import (
    Bulk,
    BulkInsert,
    Greatest,
    LookedUp,
    among,
    any_row,
    bulk_update,
    columns_of,
    constant,
    param,
)
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.runs import FIELDS, LIMIT, PAYLOAD, claiming, load, locking, select_rows
from dispatcher.store.schema import history, runs, triggers

SELECT_HISTORY = select_rows(history)

# These never change, so a move copies them from row to row. They need not come through Python.
_FIXED = (*FIELDS[1 : FIELDS.index("misfire")], *PAYLOAD)
# These mean nothing once a run has finished.
_LEFT_OUT = ("misfire", "next_action_at", "stale_at", "unhandled_since", "lease", "delivery")


class _Move:
    def __init__(self, source: Table, target: Table, left_out: Sequence[str] = ()) -> None:
        def rows(row: Any) -> Select[Any]:
            fixed = (source.c[name] for name in _FIXED)
            return select(*row, *fixed).where(LookedUp(source.c.id, row.id))

        names = [name for name in FIELDS if name in target.c and name not in (*_FIXED, *left_out)]
        self._values = attrgetter(*names)
        self._insert = BulkInsert(target, tuple(names), source=rows, joins=True)
        moving = among(source.c.id, "ids")
        self._delete = source.delete().where(moving)
        self._make_extra = (
            source.update()
            .where(moving, ~any_row(target.c.id == source.c.id))
            .values(origin=constant(Origin.FIRE))
        )

    def __call__(self, tx: Transaction, rows: Sequence[RunRow]) -> None:
        if not rows:
            return
        values, ids = list(map(self._values, rows)), [row.id for row in rows]
        if tx.change_each(self._insert, values) < len(rows):
            # After a rename, two runs can have the same trigger, job and instant. Only one can
            # stand for that instant, so the other is kept as a fire by hand.
            tx.change(self._make_extra, ids=ids)
            tx.change_each(self._insert, values)
        tx.change(self._delete, ids=ids)


_FINISH = _Move(runs, history, _LEFT_OUT)
_REOPEN = _Move(history, runs)


def move_in(tx: Transaction, rows: Sequence[RunRow]) -> None:
    """Move runs that this transaction has locked and finished into the history."""
    _FINISH(tx, rows)


def reopen(tx: Transaction, rows: Sequence[RunRow]) -> None:
    """Move locked rows of the history back among the unfinished runs, as they now stand."""
    _REOPEN(tx, rows)


_NAMES = tuple(history.c.keys())
_INSERT = BulkInsert(history, _NAMES)
_BY_ID = SELECT_HISTORY.where(among(history.c.id, "ids"))
_LOCK = locking(_BY_ID.order_by(history.c.id))
_DELETE = history.delete().where(among(history.c.id, "ids"))


def insert(tx: Transaction, rows: Sequence[RunRow]) -> Sequence[RunRow]:
    """Insert rows that are finished from the first, and return those whose instant was free."""
    if tx.change_each(_INSERT, list(map(attrgetter(*_NAMES), rows))) == len(rows):
        return rows
    inserted = {run.id for run in read(tx, [row.id for row in rows])}
    return [row for row in rows if row.id in inserted]


def read(tx: Transaction, ids: Iterable[str]) -> list[RunRow]:
    ids = list(ids)
    return load(tx, _BY_ID, ids=ids) if ids else []


def lock(tx: Transaction, ids: Iterable[str]) -> list[RunRow]:
    return load(tx, _LOCK, ids=list(ids))


def delete(tx: Transaction, ids: list[str]) -> None:
    if ids:
        tx.change(_DELETE, ids=ids)


def _preceding(row: Any) -> Select[Any]:
    def earlier(table: Any) -> list[Any]:
        same = [table.c[name] == row[name] for name in ("trigger", "job")]
        is_fire = table.c.origin == constant(Origin.TRIGGER)
        return [is_fire, *same, table.c.scheduled_for < row.scheduled_for]

    other = history.alias("other")
    nearest = select(other.c.id).where(*earlier(other)).order_by(other.c.scheduled_for.desc())
    has_run_between = any_row(*earlier(runs), runs.c.scheduled_for > history.c.scheduled_for)
    return select(
        row.id.label("successor"), history.c.id, history.c.state, history.c.reason, history.c.detail
    ).where(
        history.c.id == nearest.limit(1).correlate_except(other).scalar_subquery(), ~has_run_between
    )


_PRECEDING = Bulk(columns_of(history, "id", "trigger", "job", "scheduled_for"), _preceding)
_EXTEND = Bulk(
    columns_of(history, "id", "until", "finished_at"),
    lambda row: (
        history.update()
        .where(LookedUp(history.c.id, row.id))
        .values(until=Greatest(history.c.until, row.until), finished_at=row.finished_at)
    ),
)


def fold_skipped(tx: Transaction, skipped: Sequence[RunRow]) -> None:
    """Merge each of these saved ranges into the one just before it, if their reasons match."""
    keys = [(row.id, row.trigger, row.job, row.scheduled_for) for row in skipped]
    before = {found.successor: found for found in tx.select_each(_PRECEDING, keys)}
    folded_into: dict[str, str] = {}
    ends: dict[str, int | None] = {}
    for row in sorted(skipped, key=attrgetter("scheduled_for")):
        earlier = before.get(row.id)
        if earlier and earlier[2:] == (State.SKIPPED, row.reason, row.detail):
            folded_into[row.id] = folded_into.get(earlier.id, earlier.id)
            ends[folded_into[row.id]] = row.until
    if tx.change_each(_EXTEND, [(each, until, tx.now) for each, until in ends.items()]) < len(ends):
        raise StoreBusy("a skipped range was pruned while another was joining it; try again")
    delete(tx, list(folded_into))


_RANGES_AHEAD = claiming(
    SELECT_HISTORY.join_from(history, triggers, history.c.trigger == triggers.c.key)
    .where(history.c.until > param("horizon"))
    # A clock may also be set back after an outage. Most instants between now and the cursor have
    # then run, and must stay behind it.
    .where(triggers.c.cursor_at - history.c.until < history.c.until - param("now"))
    .limit(LIMIT)
)
_SHORTEN = bulk_update(history, "id", "until", "finished_at")


def claim_ranges_ahead(tx: Transaction, horizon: int, limit: int) -> list[RunRow]:
    """Lock skipped ranges that end in the future, left by a clock that jumped and was put right."""
    return load(tx, _RANGES_AHEAD, horizon=horizon, now=tx.now, limit=limit)


def shorten_ranges(tx: Transaction, rows: Iterable[RunRow]) -> None:
    tx.change_each(_SHORTEN, [(row.id, row.until, tx.now) for row in rows])
