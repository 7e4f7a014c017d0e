"""Finds what keeps PostgreSQL from removing dead rows. No query's text is read."""

from typing import NamedTuple

from sqlalchemy import text

from dispatcher.store.database.transaction import Transaction


class Holder(NamedTuple):
    """`kind` is connection, standby, slot or prepared. `name` is a pid, for the first two."""

    kind: str
    name: str
    application: str | None
    user: str | None
    database: str | None
    # Only a role with pg_read_all_stats sees when other roles' transactions began.
    seconds: int | None
    # This many transactions have begun since the oldest one that it holds on to.
    transactions: int


# A snapshot holds back only its own database, but a transaction that has written holds back all.
# VACUUM's own snapshot holds back nothing.
_QUERIES = {
    "pg_stat_activity": """
        SELECT CASE WHEN datid IS NULL THEN 'standby' ELSE 'connection' END, pid::text,
            application_name, usename::text, datname::text,
            extract(epoch FROM clock_timestamp() - xact_start)::bigint,
            greatest(age(backend_xmin), age(backend_xid))
        FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND usename IS NOT NULL
            AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
            AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL
                AND coalesce(datname = current_database(), true))""",
    "pg_replication_slots": """
        SELECT 'slot', slot_name::text, NULL, NULL, database::text, NULL, age(xmin)
        FROM pg_replication_slots WHERE xmin IS NOT NULL""",
    "pg_prepared_xacts": """
        SELECT 'prepared', gid, NULL, owner::text, database::text,
            extract(epoch FROM clock_timestamp() - prepared)::bigint, age(transaction)
        FROM pg_prepared_xacts""",
}


def _may_read(tx: Transaction, view: str) -> bool:
    return bool(tx.scalar(text(f"SELECT has_table_privilege('pg_catalog.{view}', 'SELECT')")))


def holders(tx: Transaction) -> list[Holder] | None:
    """List those that this role may see, oldest first. On SQLite, return None."""
    if tx.dialect.name != "postgresql":
        return None
    allowed = (text(query) for view, query in _QUERIES.items() if _may_read(tx, view))
    found = (Holder(*row) for query in allowed for row in tx.tuples(query))
    return sorted(found, key=lambda holder: -holder.transactions)
