"""Read runs by their ids, whether they are finished or not."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import union_all

from dispatcher.store.database.sql import among
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import RunRow
from dispatcher.store.runs import load, select_rows
from dispatcher.store.schema import history, runs


def _by_id(with_payload: bool) -> Any:
    # One statement sees a run exactly once, even while it moves from one table to the other.
    parts = (select_rows(t, with_payload).where(among(t.c.id, "ids")) for t in (runs, history))
    return union_all(*parts)


_WHOLE, _PROGRESS = _by_id(True), _by_id(False)


def whole_run(tx: Transaction, run_id: str) -> RunRow | None:
    return next(iter(load(tx, _WHOLE, ids=[run_id])), None)


def runs_by_id(tx: Transaction, ids: Sequence[str]) -> list[RunRow]:
    return load(tx, _PROGRESS, ids=list(ids))
