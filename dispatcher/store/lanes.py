"""Notes on lanes: when to serve one next, its rate's next turn, and until when it is held back.

Anyone may add a note, which never waits for a lock. Whoever serves a lane replaces its notes with
one, or with none, so an idle lane leaves nothing behind. Shared limits and batches are served in
the same way, as the lanes of two names that no job can have.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sqlalchemy import Text, select

from dispatcher.store.database.per_row import PerRow
from dispatcher.store.database.sql import BulkInsert, TryLock, among, columns_of, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.fronts import Front
from dispatcher.store.ids import id_floor, new_id
from dispatcher.store.run_row import Lane
from dispatcher.store.runs import LIMIT
from dispatcher.store.schema import lanes

SHARED_LIMITS = "*limit"
BATCHES = "*batch"


@dataclass(slots=True)
class Note:
    job: str
    lane: str
    wake_at: int | None = None
    rate_next_at: int | None = None
    held_until: int | None = None


_INSERT = BulkInsert(lanes, tuple(lanes.c.keys()))


def add(tx: Transaction, notes: Iterable[Note]) -> None:
    rows = [
        (new_id(tx.now), note.job, note.lane, note.wake_at, note.rate_next_at, note.held_until)
        for note in notes
    ]
    tx.change_each(_INSERT, rows)


WAKE_FRONT = Front(lanes.c.wake_at)
_DUE = (
    select(lanes.c.job, lanes.c.lane)
    .where(lanes.c.wake_at <= param("now"), WAKE_FRONT.above_floor)
    .order_by(lanes.c.wake_at)
    .limit(LIMIT)
)


def due(tx: Transaction, limit: int) -> list[Lane]:
    found = tx.tuples(_DUE, now=tx.now, limit=limit, floor=WAKE_FRONT.floor(tx))
    return list(dict.fromkeys(found))


_REFUSED = PerRow(
    {"name": Text()}, lambda row: select(row.name.label("name")).where(~TryLock(row.name))
)
LANE = columns_of(lanes, "job", "lane")
_NOTES = PerRow(
    LANE, lambda row: select(lanes).where(lanes.c.job == row.job, lanes.c.lane == row.lane)
)
_DELETE = lanes.delete().where(among(lanes.c.id, "ids"))


def take(tx: Transaction, wanted: Collection[Lane]) -> dict[Lane, Note]:
    """Lock the lanes that nobody is serving, and take their notes out, as one for each lane."""
    # All of a job's lanes share a lock, as PostgreSQL has room for only so many.
    names = {
        (job, lane): f"dispatcher {tx.store_id} lane {job} {lane if job == SHARED_LIMITS else ''}"
        for job, lane in wanted
    }
    refused = () if tx.excludes_writers else _REFUSED(tx, list(zip(set(names.values()))))
    locked_elsewhere = {row.name for row in refused}
    taken = {lane: Note(*lane) for lane, name in names.items() if name not in locked_elsewhere}
    if found := _NOTES(tx, list(taken)):
        tx.change(_DELETE, ids=[row.id for row in found])
    for row in found:
        note = taken[row.job, row.lane]
        note.rate_next_at = max(note.rate_next_at or 0, row.rate_next_at or 0) or None
        if row.held_until is not None and row.held_until > max(tx.now, note.held_until or 0):
            note.held_until = row.held_until
    return taken


IS_HELD = lanes.c.held_until > param("now")
_HOLDS = PerRow(
    LANE,
    lambda row: select(lanes.c.job, lanes.c.lane, lanes.c.held_until).where(
        lanes.c.job == row.job, lanes.c.lane == row.lane, lanes.c.held_until.is_not(None)
    ),
)


def holds(tx: Transaction, wanted: Iterable[Lane]) -> dict[Lane, int]:
    """Return until when each of these lanes is held back, if it is."""
    found = sorted(_HOLDS(tx, list(set(wanted))), key=lambda row: row.held_until)
    return {(job, lane): until for job, lane, until in found if until > tx.now}


# A handler may ask for any hold, and a rate may be slow. A note's id says when it was made.
_RESET_FUTURE = (
    lanes.update()
    .where(lanes.c.id > param("made_after", Text))
    .where(lanes.c.wake_at > param("now"))
    .values(wake_at=param("now"), held_until=None)
)


def reset_future_timers(tx: Transaction, horizon: int) -> None:
    """Wake the lanes whose notes were made while the clock was ahead."""
    tx.change(_RESET_FUTURE, made_after=id_floor(horizon), now=tx.now)
