"""Heartbeats and reports that arrived while another transaction had the run locked.

The run's own lease could not be renewed then, so `RecoverRuns` looks here before it ends one.
"""

from collections.abc import Collection

from sqlalchemy import select

from dispatcher.store.database.sql import BulkInsert, among
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.schema import renewals

_NOTE = BulkInsert(renewals, ("id", "heard_at"), lambda new: {"heard_at": new.heard_at})
_HEARD = select(renewals).where(among(renewals.c.id, "ids"))


def note(tx: Transaction, run_ids: Collection[str]) -> None:
    tx.change_each(_NOTE, [(run_id, tx.now) for run_id in sorted(run_ids)])


def heard_at(tx: Transaction, run_ids: Collection[str]) -> dict[str, int]:
    return dict(tx.tuples(_HEARD, ids=list(run_ids)))
