"""The check for whatever keeps PostgreSQL from removing the rows that finished runs leave."""

from collections.abc import Iterator

from dispatcher.common.times import SECOND
from dispatcher.diagnosis.results import Finding
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import counted, span
from dispatcher.store.queries import old_snapshots
from dispatcher.store.queries.old_snapshots import Holder

LONG_SECONDS = 60
# This is the measure where PostgreSQL gives no time.
MANY_TRANSACTIONS = 10_000


def check(snapshot: Snapshot) -> Iterator[Finding]:
    if (holders := old_snapshots.holders(snapshot.tx)) is None:
        return
    found = [_finding(holder) for holder in holders if _is_old(holder)]
    yield from found or [Finding("snapshots", "ok", "No old snapshot or transaction is in sight.")]


def _is_old(holder: Holder) -> bool:
    if holder.seconds is None:
        return holder.transactions >= MANY_TRANSACTIONS
    return holder.seconds >= LONG_SECONDS


def _finding(holder: Holder) -> Finding:
    name = holder.name
    subject, advice = {
        "connection": (
            f"Connection {name} has held a snapshot or a transaction open",
            f"Let it finish, or end it with `SELECT pg_terminate_backend({name})`. "
            "Setting idle_in_transaction_session_timeout ends forgotten transactions.",
        ),
        "standby": (
            f"The standby on connection {name} has held a snapshot",
            "End the long query on that standby, or turn off its hot_standby_feedback.",
        ),
        "slot": (
            f"Replication slot {name!r} has held a snapshot",
            "End the long query on its standby. If the standby is gone for good, "
            f"run `SELECT pg_drop_replication_slot('{name}')`.",
        ),
        "prepared": (
            f"Prepared transaction {name!r} has been open",
            "Have its owner end it, with COMMIT PREPARED or ROLLBACK PREPARED.",
        ),
    }[holder.kind]
    age = counted(holder.transactions, "transaction")
    if holder.seconds is not None:
        age = f"{span(holder.seconds * SECOND)} and {age}"
    known = ((field, getattr(holder, field)) for field in ("application", "user", "database"))
    whose = ", ".join(f"{field} {value!r}" for field, value in known if value)
    message = (
        f"{subject} for {age}{f' ({whose})' if whose else ''}. "
        "Until that ends, PostgreSQL keeps every dead row, and runs cost more."
    )
    return Finding("snapshots", "warning", message, advice)
