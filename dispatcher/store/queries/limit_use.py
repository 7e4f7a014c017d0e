"""What lanes and shared limits hold back. No query reads more than a stated number of rows."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, Text, func, literal_column, select, text

from dispatcher.store.database.sql import param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import State
from dispatcher.store.runs import in_state
from dispatcher.store.schema import HAS_SHARED_PLACE, runs

MOST_COUNTED = 100_000

_ONE: Any = literal_column("1")


def _count(rows: Select[Any], name: str) -> Any:
    capped = rows.limit(literal_column(str(MOST_COUNTED))).subquery()
    return select(func.count()).select_from(capped).scalar_subquery().label(name)


_OF_LIMIT = select(_ONE).select_from(runs).where(runs.c.shared_limit == param("name", Text))
_USE = select(
    _count(_OF_LIMIT.where(text(HAS_SHARED_PLACE)), "taken"),
    _count(_OF_LIMIT.where(in_state(State.WAITING)), "waiting"),
)


def of_shared_limits(tx: Transaction, names: Sequence[str]) -> dict[str, Any]:
    """Count the places that are `taken`, and the runs that are `waiting` for one."""
    return {name: tx.rows(_USE, name=name)[0] for name in names}
