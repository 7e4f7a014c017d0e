"""Reads no more of a run than its waiter needs. A whole row takes twice as long to plan."""

from collections.abc import Collection
from itertools import starmap
from typing import NamedTuple

from sqlalchemy import select, union_all

from dispatcher.store.database.sql import among
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.runs import select_rows
from dispatcher.store.schema import history, runs


class Outcome(NamedTuple):
    id: str
    state: str
    finished_at: int | None
    reason: str | None
    detail: str | None
    error: str | None
    result: bytes | None


# One statement sees a run exactly once, even while it moves from one table to the other.
_BY_ID = union_all(
    *(
        select(*select_rows(table).selected_columns[Outcome._fields]).where(
            among(table.c.id, "ids")
        )
        for table in (runs, history)
    )
)


def read(tx: Transaction, ids: Collection[str]) -> list[Outcome]:
    return list(starmap(Outcome, tx.tuples(_BY_ID, ids=list(ids))))
