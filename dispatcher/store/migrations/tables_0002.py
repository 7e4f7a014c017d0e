"""The larger tables that migration 0002 adds. Like it, this is never edited once released."""

from typing import Any

import sqlalchemy as sa
from alembic import op

Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

_BACKLOG = "state = 'pending' AND sent_at IS NULL AND next_action_at IS NULL"


def required(name: str, type_: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False)


def create_job_times() -> None:
    times = ("succeeded_at", "pruned_before", "expected_since", "overdue_at")
    op.create_table(
        "dispatcher_job_times",
        sa.Column("job", Key, primary_key=True),
        *(required(name, sa.BigInteger()) for name in times),
    )
    # The first release did not note whose runs it had pruned.
    op.execute(
        f"INSERT INTO dispatcher_job_times (job, {', '.join(times)}) "
        "SELECT j.key, 0, m.pruned_before, 0, 0 FROM dispatcher_jobs j, dispatcher_meta m "
        "WHERE m.pruned_before > 0"
    )


def create_lanes_and_batches() -> None:
    _create_named_options("dispatcher_limits")
    op.create_table(
        "dispatcher_lanes",
        sa.Column("id", Key, primary_key=True),
        required("job", Key),
        required("lane", Key),
        required("wake_at", sa.BigInteger()),
        sa.Column("rate_next_at", sa.BigInteger()),
        sa.Column("held_until", sa.BigInteger()),
    )
    op.create_table(
        "dispatcher_batches",
        sa.Column("id", Key, primary_key=True),
        required("total", sa.Integer()),
        sa.Column("then_run", Key),
        sa.Column("then_after", sa.BigInteger()),
        sa.Column("parent", Key),
        required("created_at", sa.BigInteger()),
        sa.Column("finished_at", sa.BigInteger()),
    )
    for statement in (
        "CREATE INDEX dispatcher_lanes_lane ON dispatcher_lanes (job, lane)",
        "CREATE INDEX dispatcher_lanes_wake ON dispatcher_lanes (wake_at)",
        "CREATE INDEX dispatcher_lanes_held ON dispatcher_lanes (held_until) "
        "WHERE held_until IS NOT NULL",
        "CREATE INDEX dispatcher_batches_finished ON dispatcher_batches (finished_at) "
        "WHERE finished_at IS NOT NULL",
        # A job's limit queue becomes that of its one lane. "-" sorts before every id.
        "INSERT INTO dispatcher_lanes (id, job, lane, wake_at, rate_next_at) "
        """SELECT '-' || "key", "key", '', coalesce(admit_at, rate_next_at), rate_next_at """
        "FROM dispatcher_jobs WHERE admit_at IS NOT NULL OR rate_next_at IS NOT NULL",
        "DROP INDEX dispatcher_jobs_admit",
        "ALTER TABLE dispatcher_jobs DROP COLUMN admit_at",
        "ALTER TABLE dispatcher_jobs DROP COLUMN rate_next_at",
    ):
        op.execute(statement)


def _create_named_options(name: str) -> None:
    op.create_table(
        name,
        sa.Column("key", Key, primary_key=True),
        required("options", sa.LargeBinary()),
        sa.Column("source", sa.Text()),
    )


def add_feeds_and_replies() -> None:
    _create_named_options("dispatcher_feeds")
    op.create_table(
        "dispatcher_readers",
        sa.Column("key", Key, primary_key=True),
        required("reader", sa.Text()),
        required("renewed_at", sa.BigInteger()),
        required("is_full", sa.Boolean()),
        sa.Column("problem", sa.Text()),
    )
    op.create_table(
        "dispatcher_seen_messages",
        sa.Column("key", Key, primary_key=True),
        sa.Column("id", Key, primary_key=True),
        required("digests", sa.LargeBinary()),
    )
    op.create_table(
        "dispatcher_dead_letters",
        sa.Column("id", Key, primary_key=True),
        required("created_at", sa.BigInteger()),
        required("queue", Key),
        required("reason", sa.Text()),
        sa.Column("run_id", Key),
        required("exchange", sa.Text()),
        required("routing_key", sa.Text()),
        required("size", sa.BigInteger()),
        required("replaying", sa.Boolean()),
        required("properties", sa.LargeBinary()),
        required("body", sa.LargeBinary()),
    )
    op.execute("CREATE INDEX dispatcher_dead_letters_queue ON dispatcher_dead_letters (queue, id)")
    op.execute(
        "CREATE INDEX dispatcher_dead_letters_replaying ON dispatcher_dead_letters (id) "
        "WHERE replaying"
    )
    op.create_table(
        "dispatcher_answers",
        sa.Column("line", Key, primary_key=True),
        sa.Column("second", sa.BigInteger(), primary_key=True, autoincrement=False),
        required("answered_at", sa.BigInteger()),
        required("position", sa.BigInteger()),
    )


def add_tokens_and_authors() -> None:
    op.create_table(
        "dispatcher_tokens",
        sa.Column("key", Key, primary_key=True),
        required("digest", Key),
        required("role", sa.Text()),
        sa.Column("selector", Key),
        required("created_at", sa.BigInteger()),
    )
    op.create_index("dispatcher_tokens_digest", "dispatcher_tokens", ["digest"], unique=True)
    for name, type_ in (("who", sa.Text()), ("origin", sa.Text()), ("old", sa.LargeBinary())):
        op.add_column("dispatcher_changes", sa.Column(name, type_))


def create_live_runs() -> None:
    op.create_table(
        "dispatcher_live_runs",
        sa.Column("id", Key, primary_key=True),
        required("job", Key),
        sa.Column("trigger", Key),
        required("origin", sa.Text()),
        required("scheduled_for", sa.BigInteger()),
        required("created_at", sa.BigInteger()),
        required("priority", sa.Integer()),
        sa.Column("key", Key),
        sa.Column("parent", Key),
        sa.Column("batch", Key),
        sa.Column("own_queue", Key),
        required("lane", Key),
        sa.Column("expires", sa.BigInteger()),
        sa.Column("unique_for", sa.BigInteger()),
        required("checked", sa.Boolean()),
        sa.Column("fingerprint", sa.Text()),
        required("state", Key),
        sa.Column("on_duplicate", sa.Text()),
        required("holds_key", sa.Boolean()),
        required("merged_calls", sa.Integer()),
        sa.Column("refused_by", sa.Text()),
        sa.Column("shared_limit", Key),
        sa.Column("reason", sa.Text()),
        sa.Column("detail", sa.Text()),
        sa.Column("misfire", sa.Text()),
        sa.Column("next_action_at", sa.BigInteger()),
        sa.Column("stale_at", sa.BigInteger()),
        required("admitted", sa.Boolean()),
        required("limited", sa.Boolean()),
        required("attempt", sa.Integer()),
        required("failures", sa.Integer()),
        required("losses", sa.Integer()),
        required("sends", sa.Integer()),
        required("setbacks", sa.Integer()),
        sa.Column("unhandled_since", sa.BigInteger()),
        sa.Column("cancel", sa.Text()),
        required("recovering", sa.Boolean()),
        required("alone", sa.Boolean()),
        sa.Column("queue", Key),
        sa.Column("lease", sa.BigInteger()),
        required("needs_permit", sa.Boolean()),
        sa.Column("delivery", sa.Text()),
        sa.Column("worker", Key),
        sa.Column("ready_at", sa.BigInteger()),
        required("turn", sa.BigInteger()),
        sa.Column("sent_at", sa.BigInteger()),
        sa.Column("queued_at", sa.BigInteger()),
        sa.Column("started_at", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.Column("result", sa.LargeBinary()),
        sa.Column("progress", sa.LargeBinary()),
        # Large values come last, because SQLite reads a row's columns in order.
        sa.Column("trace", sa.LargeBinary()),
        sa.Column("previous", sa.LargeBinary()),
        sa.Column("meta", sa.LargeBinary()),
        sa.Column("filling", sa.LargeBinary()),
        required("data", sa.LargeBinary()),
        sa.CheckConstraint(
            "key IS NULL OR holds_key OR state = 'waiting'", name="dispatcher_live_line"
        ),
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


def index_live_runs() -> None:
    def index(name: str, *columns: Any, where: str, unique: bool = False) -> None:
        op.create_index(
            f"dispatcher_live_{name}",
            "dispatcher_live_runs",
            list(columns),
            unique=unique,
            sqlite_where=sa.text(where),
            postgresql_where=sa.text(where),
        )

    by_priority, waiting = sa.text("priority DESC"), "state = 'waiting'"
    index("backlog", "queue", by_priority, "ready_at", "turn", where=_BACKLOG)
    index("skippable", "queue", where=f"{_BACKLOG} AND misfire = 'skip'")
    index("sent", "state", "queue", "sent_at", where="sent_at IS NOT NULL")
    index("worker", "worker", where="state = 'running'")
    index("job", "job", "state", "id", where="sent_at IS NULL")
    index("instant", "trigger", "scheduled_for", "job", where="origin = 'trigger'", unique=True)
    index("backfilled", "trigger", "scheduled_for", where="origin = 'backfill'")
    index("fired", "trigger", "scheduled_for", where="origin = 'fire'")
    index("retrying", "id", where="error IS NOT NULL")
    index("key", "key", "job", sa.text("holds_key DESC"), "id", where="key IS NOT NULL")
    index("timer", "state", "next_action_at", by_priority, where="next_action_at IS NOT NULL")
    in_turns = ("job", "lane", "ready_at", "turn")
    index("turns", "queue", by_priority, *in_turns, where=_BACKLOG)
    in_lane = ("job", "lane", sa.text("admitted DESC"), by_priority, "scheduled_for", "id")
    no_timer = "next_action_at IS NULL AND shared_limit IS NULL"
    index("limit_queue", *in_lane, where=f"{waiting} AND {no_timer}")
    index("places", "job", "lane", where="admitted AND limited")
    index("lane", "lane", "job", "id", where="(limited OR lane <> '')")
    shared = "shared_limit IS NOT NULL"
    index("shared_queue", "shared_limit", by_priority, *in_turns, where=f"{waiting} AND {shared}")
    index("shared_places", "shared_limit", where=f"{shared} AND state <> 'waiting'")
    index("batch", "batch", "id", where="batch IS NOT NULL")
    index("parent", "parent", "id", where="parent IS NOT NULL")
    index("held", "state", "reason", "next_action_at", where=f"{waiting} AND reason IS NOT NULL")
    index("unstarted", "trigger", "stale_at", where="stale_at IS NOT NULL")
    index("cancel", "cancel", where="cancel IS NOT NULL")
    index("waiting", "id", where=f"{waiting} AND created_at >= 0")
    index("waiting_due", "scheduled_for", "id", where=f"{waiting} AND created_at >= 0")
