"""Keeps the front of an index cheap to find while another connection holds an old snapshot.

PostgreSQL can then remove no dead row, so each look at the front would step over every entry that
was made since the snapshot began. While that lasts, statements start from a floor: a time before
which the index holds nothing live. `TrackFronts` moves the floors. At other times there are none.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Select,
    func,
    literal_column,
    or_,
    select,
    text,
)

from dispatcher.store.database.sql import Bulk, param
from dispatcher.store.database.transaction import Transaction

NO_FLOOR = -(2**62)

# The values of the columns that come before the time in an index, such as a queue and a priority.
Part = tuple[Any, ...]


class Front:
    """An index that is in the order of `time` within each part. Each part has a floor of its own.

    `rows` are conditions that share the floors, since an entry may move from one to another.
    """

    def __init__(self, time: Column[int], *rows: ColumnElement[bool], by: Sequence[Any] = ()):
        self.above_floor = time >= param("floor")
        self._time, self._rows, self._order = time, rows or (time.is_not(None),), by
        self._by = [getattr(each, "element", each) for each in by]
        types = {"floor": BigInteger(), **{each.name: each.type for each in self._by}}
        self._firsts = Bulk(types, self._select_firsts)
        self._search = (
            select(*self._by, func.min(time))
            .where(or_(*self._rows), self.above_floor)
            .group_by(*self._by)
        )
        self._found: WeakKeyDictionary[Transaction, dict[Part, int]] = WeakKeyDictionary()

    def floor(self, tx: Transaction, *part: Any) -> int:
        """Return the value for `above_floor`. A part that is new is tracked from now on."""
        return NO_FLOOR if tx.floors is None else tx.floors[self].setdefault(part, NO_FLOOR)

    def firsts(self, tx: Transaction) -> dict[Part, int]:
        """Return the first time in each tracked part, as of the transaction's first call."""
        assert tx.floors is not None
        if tx not in self._found:
            self._found[tx] = self.firsts_above(tx, tx.floors[self].copy())
        return self._found[tx]

    def firsts_above(self, tx: Transaction, floors: dict[Part, int]) -> dict[Part, int]:
        found = tx.select_each(self._firsts, [(floor, *part) for part, floor in floors.items()])
        return {tuple(part): first for *part, first in found if first is not None}

    def search(self, tx: Transaction, floor: int) -> dict[Part, int]:
        """Like `firsts_above`, for every part that there is. It may pass over the whole index."""
        found = tx.tuples(self._search, floor=floor)
        return {tuple(part): first for *part, first in found if first is not None}

    def _select_firsts(self, row: Any) -> Select[Any]:
        given = [row[each.name] for each in self._by]
        same = [column == value for column, value in zip(self._by, given, strict=True)]
        # The queue of publish jobs is NULL, and no index can serve IS NOT DISTINCT FROM.
        matches = [same, [self._by[0].is_(None), given[0].is_(None), *same[1:]]] if same else [[]]
        firsts = (
            select(self._time)
            .where(rows, *match, self._time >= row.floor)
            .order_by(*self._order, self._time)
            .limit(literal_column("1"))
            .correlate_except(self._time.table)
            .scalar_subquery()
            for rows in self._rows
            for match in matches
        )
        return select(*given, func.least(*firsts)).select_from(row.floor.table)


# Every user may read these. They cover sessions, standbys with feedback, and replication slots.
_HORIZON = select(
    text(
        "pg_snapshot_xmax(pg_current_snapshot())::text::bigint, greatest("
        "(SELECT max(age(backend_xmin)) FROM pg_stat_activity"
        " WHERE (datname = current_database() OR datname IS NULL)"
        " AND backend_type IS DISTINCT FROM 'autovacuum worker'),"
        " (SELECT max(age(xmin)) FROM pg_replication_slots), 0)"
    )
)


def transaction_ids(tx: Transaction) -> tuple[int, int]:
    """Return the id of the first transaction that some snapshot cannot see, and the next id."""
    [(newest, age)] = tx.tuples(_HORIZON)
    return newest - age, newest
