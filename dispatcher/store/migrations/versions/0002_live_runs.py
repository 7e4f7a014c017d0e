"""Unfinished runs get a table of their own, and the old table becomes the history."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_BACKLOG = "state = 'pending' AND sent_at IS NULL AND next_action_at IS NULL"
_COPIED = (
    'id, job, "trigger", origin, scheduled_for, created_at, priority, "key", parent, state, reason,'
    " detail, misfire, next_action_at, stale_at, attempt, failures, losses, sends, setbacks,"
    " unhandled_since, cancel, recovering, queue, lease, needs_permit, delivery, worker, error,"
    " trace, previous, data"
)
# A pending run keeps its timer. When that ends, a scheduler puts the run in its queue's backlog.
_DERIVED = {
    "admitted": "admitted OR state <> 'waiting'",
    "limited": "TRUE",
    "alone": "FALSE",
    "turn": "0",
    "ready_at": "coalesce(sent_at, next_action_at, created_at)",
    "sent_at": "CASE WHEN state IN ('queued', 'running') THEN coalesce(sent_at, created_at) END",
    "queued_at": "queued_at",
    "started_at": "CASE WHEN state = 'running' THEN started_at END",
}
_UNFINISHED = "state IN ('waiting', 'pending', 'queued', 'running')"


def _index(name: str, table: str, *columns: Any, where: str, unique: bool = False) -> None:
    op.create_index(
        f"dispatcher_{name}",
        f"dispatcher_{table}",
        list(columns),
        unique=unique,
        sqlite_where=sa.text(where),
        postgresql_where=sa.text(where),
    )


def _required(name: str, type_: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False)


def upgrade() -> None:
    # With no table of the old name, a program of the first release fails instead of writing a run
    # where no scheduler would look.
    op.rename_table("dispatcher_runs", "dispatcher_history")
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER INDEX dispatcher_runs_pkey RENAME TO dispatcher_history_pkey")
    _create_live_runs()
    op.execute(
        f"INSERT INTO dispatcher_live_runs ({_COPIED}, {', '.join(_DERIVED)}) "
        f"SELECT {_COPIED}, {', '.join(_DERIVED.values())} FROM dispatcher_history "
        f"WHERE {_UNFINISHED}"
    )
    for name in ("key", "timer", "line", "places", "held", "queued", "unstarted", "cancel"):
        op.drop_index(f"dispatcher_runs_{name}")
    op.execute(f"DELETE FROM dispatcher_history WHERE {_UNFINISHED}")
    op.drop_index("dispatcher_runs_state")
    _index("runs_unsuccessful", "history", "state", "id", where="state <> 'succeeded'")
    _index_live_runs()

    op.add_column("dispatcher_attempts", sa.Column("succeeded_at", sa.BigInteger()))
    op.add_column("dispatcher_nodes", sa.Column("lease_from", sa.BigInteger()))
    op.add_column("dispatcher_meta", sa.Column("database_id", sa.Text()))
    op.drop_table("dispatcher_renewals")
    op.create_table(
        "dispatcher_deferred_reports",
        sa.Column("id", Key, primary_key=True),
        _required("run_id", Key),
        _required("worker", sa.Text()),
        _required("inbox", sa.Text()),
        _required("tries", sa.Integer()),
        _required("retry_at", sa.BigInteger()),
        _required("report", sa.LargeBinary()),
    )
    op.create_index("dispatcher_deferred_reports_run", "dispatcher_deferred_reports", ["run_id"])
    op.create_table(
        "dispatcher_queues",
        sa.Column("key", Key, primary_key=True),
        sa.Column("ahead", sa.Text()),
        sa.Column("source", sa.Text()),
    )
    op.create_table(
        "dispatcher_paces",
        sa.Column("queue", Key, primary_key=True),
        _required("taken", sa.BigInteger()),
        _required("taken_at", sa.BigInteger()),
    )


def _create_live_runs() -> None:
    op.create_table(
        "dispatcher_live_runs",
        sa.Column("id", Key, primary_key=True),
        _required("job", Key),
        sa.Column("trigger", Key),
        _required("origin", sa.Text()),
        _required("scheduled_for", sa.BigInteger()),
        _required("created_at", sa.BigInteger()),
        _required("priority", sa.Integer()),
        sa.Column("key", Key),
        sa.Column("parent", Key),
        _required("state", Key),
        sa.Column("reason", sa.Text()),
        sa.Column("detail", sa.Text()),
        sa.Column("misfire", sa.Text()),
        sa.Column("next_action_at", sa.BigInteger()),
        sa.Column("stale_at", sa.BigInteger()),
        _required("admitted", sa.Boolean()),
        _required("limited", sa.Boolean()),
        _required("attempt", sa.Integer()),
        _required("failures", sa.Integer()),
        _required("losses", sa.Integer()),
        _required("sends", sa.Integer()),
        _required("setbacks", sa.Integer()),
        sa.Column("unhandled_since", sa.BigInteger()),
        sa.Column("cancel", sa.Text()),
        _required("recovering", sa.Boolean()),
        _required("alone", sa.Boolean()),
        sa.Column("queue", Key),
        sa.Column("lease", sa.BigInteger()),
        _required("needs_permit", sa.Boolean()),
        sa.Column("delivery", sa.Text()),
        sa.Column("worker", Key),
        sa.Column("ready_at", sa.BigInteger()),
        _required("turn", sa.BigInteger()),
        sa.Column("sent_at", sa.BigInteger()),
        sa.Column("queued_at", sa.BigInteger()),
        sa.Column("started_at", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.Column("result", sa.LargeBinary()),
        # Large values come last, because SQLite reads a row's columns in order.
        sa.Column("trace", sa.LargeBinary()),
        sa.Column("previous", sa.LargeBinary()),
        _required("data", sa.LargeBinary()),
        sa.CheckConstraint(
            "CASE state"
            " WHEN 'waiting' THEN sent_at IS NULL AND started_at IS NULL"
            " WHEN 'pending' THEN admitted AND ready_at IS NOT NULL AND started_at IS NULL"
            " AND (sent_at IS NULL OR next_action_at IS NULL)"
            " WHEN 'queued' THEN admitted AND sent_at IS NOT NULL AND queued_at IS NOT NULL"
            " AND started_at IS NULL"
            " WHEN 'running' THEN admitted AND sent_at IS NOT NULL AND started_at IS NOT NULL"
            " AND worker IS NOT NULL AND delivery IS NOT NULL"
            " ELSE FALSE END",
            name="dispatcher_live_state",
        ),
    )


def _index_live_runs() -> None:
    def index(name: str, *columns: Any, where: str, unique: bool = False) -> None:
        _index(f"live_{name}", "live_runs", *columns, where=where, unique=unique)

    by_priority, waiting = sa.text("priority DESC"), "state = 'waiting'"
    index("backlog", "queue", by_priority, "ready_at", "turn", where=_BACKLOG)
    index("skippable", "queue", where=f"{_BACKLOG} AND misfire = 'skip'")
    index("sent", "state", "queue", "sent_at", where="sent_at IS NOT NULL")
    index("worker", "worker", where="state = 'running'")
    index("job", "job", "state", "id", where="(sent_at IS NULL OR limited)")
    index("instant", "trigger", "scheduled_for", "job", where="origin = 'trigger'", unique=True)
    index("backfilled", "trigger", "scheduled_for", where="origin = 'backfill'")
    index("key", "key", where="key IS NOT NULL AND cancel IS NULL", unique=True)
    index("timer", "state", "next_action_at", by_priority, where="next_action_at IS NOT NULL")
    in_turn = ("job", "state", sa.text("admitted DESC"), by_priority, "scheduled_for", "id")
    index("limit_queue", *in_turn, where=f"{waiting} AND next_action_at IS NULL")
    index("places", "job", "state", "admitted", where=f"{waiting} AND admitted")
    index("held", "state", "reason", "next_action_at", where=f"{waiting} AND reason IS NOT NULL")
    index("unstarted", "trigger", "stale_at", where="stale_at IS NOT NULL")
    index("cancel", "cancel", where="cancel IS NOT NULL")
    index("waiting", "id", where=f"{waiting} AND created_at >= 0")
    index("waiting_due", "scheduled_for", "id", where=f"{waiting} AND created_at >= 0")
