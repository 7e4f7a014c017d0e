"""The store records which database it is in. A copy still holds the record of its original."""

import os

from sqlalchemy import Text, func, literal_column, select, text

from dispatcher.store.database.sql import param
from dispatcher.store.database.sqlite import SqliteDatabase
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.schema import meta
from dispatcher.store.store import Store

_RECORDED = select(meta.c.database_id)
_RECORD = meta.update().values(database_id=param("identity", Text))
_OIDS = select(
    literal_column("(SELECT oid FROM pg_database WHERE datname = current_database())::text", Text),
    literal_column("tableoid::text", Text),
).select_from(meta)
_MAY_READ_SERVER_ID = select(
    func.has_function_privilege(text("'pg_control_system()'"), text("'EXECUTE'"))
)
_SERVER_ID = select(literal_column("(pg_control_system()).system_identifier::text", Text))


def is_at_home(store: Store) -> bool | None:
    """Whether the store is in the database that it has on record, or None if it has none."""
    with store.read() as tx:
        recorded = tx.scalar(_RECORDED)
        return None if recorded is None else bool(recorded == _identity(store, tx))


def record_home(store: Store) -> None:
    with store.work() as tx:
        tx.change(_RECORD, identity=_identity(store, tx))


def _identity(store: Store, tx: Transaction) -> str:
    """A dump or a copied file has another identity. A replica or a disk image has the same."""
    if isinstance(store.database, SqliteDatabase):
        return str(os.stat(store.database.address).st_ino)
    server = tx.scalar(_SERVER_ID) if tx.scalar(_MAY_READ_SERVER_ID) else ""
    return " ".join((server, *tx.tuples(_OIDS)[0]))
