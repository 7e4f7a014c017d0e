"""Which scheduler reads each feed or delay, and the messages that it has lately stored.

Only one reads at a time, since a cancel must not overtake the message that it cancels.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Text, func, select

from dispatcher.common.times import SECOND
from dispatcher.common.values import pack, unpack
from dispatcher.store.database.sql import BulkInsert, among, bulk_update, constant, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import id_floor, new_id
from dispatcher.store.run_row import Origin
from dispatcher.store.runs import claiming, locking
from dispatcher.store.schema import Key, readers, runs, seen_messages

LEASE = 6 * SECOND


class ReaderRow(NamedTuple):
    key: str
    reader: str
    renewed_at: int
    # It has stopped reading until its job's backlog is shorter.
    is_full: bool
    problem: str | None


_KEY, _READER = param("key", Text), param("reader", Text)
_ADD = BulkInsert(readers, ReaderRow._fields)
_HAS_LAPSED = func.abs(readers.c.renewed_at - param("now")) > param("lease")
_FREE = claiming(
    select(readers.c.key).where(
        among(readers.c.key, "keys"), (readers.c.reader == _READER) | _HAS_LAPSED
    )
)
_RENEW = bulk_update(readers, *ReaderRow._fields)
_HELD = locking(select(readers.c.key).where(readers.c.key == _KEY, readers.c.reader == _READER))
_RELEASE = readers.delete().where(readers.c.reader == _READER, ~among(readers.c.key, "kept"))
_LIVE = select(readers).where(~_HAS_LAPSED)


def claim(tx: Transaction, rows: Sequence[ReaderRow]) -> set[str]:
    """Take or renew these for their one reader. Return the keys that it has."""
    tx.change_each(_ADD, sorted(rows))
    values = {"reader": rows[0].reader, "now": tx.now, "lease": LEASE}
    ours = set(tx.column(_FREE, keys=[row.key for row in rows], **values))
    tx.change_each(_RENEW, [row for row in rows if row.key in ours])
    return ours


def hold(tx: Transaction, key: str, reader: str) -> bool:
    """Say whether it is still the reader. Nobody can take over until the transaction ends."""
    return bool(tx.tuples(_HELD, key=key, reader=reader))


def release(tx: Transaction, reader: str, kept: Collection[str] = ()) -> None:
    tx.change(_RELEASE, reader=reader, kept=list(kept))


def live(tx: Transaction) -> dict[str, ReaderRow]:
    return {row[0]: ReaderRow(*row) for row in tx.tuples(_LIVE, now=tx.now, lease=LEASE)}


_NOTE_SEEN = BulkInsert(seen_messages, ("key", "id", "digests"))
_SEEN = (
    select(seen_messages.c.digests).where(seen_messages.c.key == _KEY).order_by(seen_messages.c.id)
)
_FORGET = seen_messages.delete().where(
    seen_messages.c.key == _KEY, seen_messages.c.id < param("floor", Key)
)


def note_seen(tx: Transaction, key: str, entries: Sequence[Any]) -> None:
    tx.change_each(_NOTE_SEEN, [(key, new_id(tx.now), pack(entries))])


def seen(tx: Transaction, key: str) -> Iterator[Any]:
    """Yield the entries of `note_seen`, oldest first."""
    for packed in tx.column(_SEEN, key=key):
        yield from unpack(packed)


def forget_seen(tx: Transaction, key: str, before: int) -> None:
    tx.change(_FORGET, key=key, floor=id_floor(before))


_FED_ELSEWHERE = select(runs.c.id, runs.c.meta).where(
    among(runs.c.key, "keys"),
    unindexed(runs.c.job) != param("job", Text),
    runs.c.origin == constant(Origin.FEED),
)


def fed_to_other_jobs(tx: Transaction, feed: str, job: str, keys: Collection[str]) -> list[str]:
    """Find the unfinished runs with these keys that a feed made when it had another job."""
    found = tx.tuples(_FED_ELSEWHERE, keys=list(keys), job=job) if keys else ()
    return [run_id for run_id, meta in found if unpack(meta).get("feed") == feed]
