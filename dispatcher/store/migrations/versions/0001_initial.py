"""The first schema."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def upgrade() -> None:
    op.create_table(
        "dispatcher_meta",
        sa.Column("store_id", Key, nullable=False),
        sa.Column("marker_at", sa.BigInteger(), nullable=False),
        sa.Column("pruned_before", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("store_id"),
    )
    op.create_table(
        "dispatcher_calendars",
        sa.Column("key", Key, nullable=False),
        sa.Column("definition", sa.LargeBinary(), nullable=False),
        sa.Column("source", sa.Text()),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "dispatcher_jobs",
        sa.Column("key", Key, nullable=False),
        sa.Column("group_name", Key, nullable=False),
        sa.Column("options", sa.LargeBinary(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.Column("source", sa.Text()),
        sa.Column("state", sa.LargeBinary()),
        sa.Column("admit_at", sa.BigInteger()),
        sa.Column("rate_next_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(
        "dispatcher_jobs_admit", "dispatcher_jobs", ["admit_at"], **_where("admit_at IS NOT NULL")
    )
    op.create_index("dispatcher_jobs_group", "dispatcher_jobs", ["group_name", "key"])
    op.create_table(
        "dispatcher_triggers",
        sa.Column("key", Key, nullable=False),
        sa.Column("group_name", Key, nullable=False),
        sa.Column("jobs", sa.Text(), nullable=False),
        sa.Column("schedule", sa.LargeBinary(), nullable=False),
        sa.Column("options", sa.LargeBinary(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text()),
        sa.Column("anchored", sa.LargeBinary(), nullable=False),
        sa.Column("anchored_at", sa.BigInteger(), nullable=False),
        sa.Column("cursor_at", sa.BigInteger(), nullable=False),
        sa.Column("next_fire_at", sa.BigInteger()),
        sa.Column("wake_at", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(
        "dispatcher_triggers_due",
        "dispatcher_triggers",
        ["wake_at", sa.text("priority DESC")],
        **_where("wake_at IS NOT NULL"),
    )
    op.create_index("dispatcher_triggers_group", "dispatcher_triggers", ["group_name", "key"])
    op.create_index(
        "dispatcher_triggers_set_aside",
        "dispatcher_triggers",
        ["key"],
        **_where("error IS NOT NULL"),
    )
    op.create_table(
        "dispatcher_mentions",
        sa.Column("relation", Key, nullable=False),
        sa.Column("target", Key, nullable=False),
        sa.Column("owner", Key, nullable=False),
        sa.PrimaryKeyConstraint("relation", "target", "owner"),
    )
    op.create_index("dispatcher_mentions_owner", "dispatcher_mentions", ["owner", "relation"])
    op.create_table(
        "dispatcher_pauses",
        sa.Column("id", Key, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("selector", Key, nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("paused_at", sa.BigInteger(), nullable=False),
        sa.Column("until", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("dispatcher_pauses_selector", "dispatcher_pauses", ["selector"])
    op.create_table(
        "dispatcher_runs",
        sa.Column("id", Key, nullable=False),
        sa.Column("job", Key, nullable=False),
        sa.Column("trigger", Key),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("scheduled_for", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("key", Key),
        sa.Column("parent", Key),
        sa.Column("misfire", sa.Text()),
        sa.Column("state", Key, nullable=False),
        sa.Column("until", sa.BigInteger()),
        sa.Column("reason", sa.Text()),
        sa.Column("detail", sa.Text()),
        sa.Column("next_action_at", sa.BigInteger()),
        sa.Column("stale_at", sa.BigInteger()),
        sa.Column("admitted", sa.Boolean(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("losses", sa.Integer(), nullable=False),
        sa.Column("sends", sa.Integer(), nullable=False),
        sa.Column("setbacks", sa.Integer(), nullable=False),
        sa.Column("unhandled_since", sa.BigInteger()),
        sa.Column("cancel", sa.Text()),
        sa.Column("recovering", sa.Boolean(), nullable=False),
        sa.Column("queue", Key),
        sa.Column("lease", sa.BigInteger()),
        sa.Column("needs_permit", sa.Boolean(), nullable=False),
        sa.Column("delivery", sa.Text()),
        sa.Column("worker", sa.Text()),
        sa.Column("sent_at", sa.BigInteger()),
        sa.Column("queued_at", sa.BigInteger()),
        sa.Column("started_at", sa.BigInteger()),
        sa.Column("finished_at", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.Column("result", sa.LargeBinary()),
        sa.Column("trace", sa.LargeBinary()),
        sa.Column("previous", sa.LargeBinary()),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "dispatcher_runs_backfilled",
        "dispatcher_runs",
        ["trigger", "scheduled_for"],
        **_where("origin = 'backfill'"),
    )
    op.create_index(
        "dispatcher_runs_cancel", "dispatcher_runs", ["cancel"], **_where("cancel IS NOT NULL")
    )
    op.create_index(
        "dispatcher_runs_due",
        "dispatcher_runs",
        ["scheduled_for", "id"],
        **_where("created_at >= 0"),
    )
    op.create_index(
        "dispatcher_runs_failed",
        "dispatcher_runs",
        ["state", "scheduled_for", "id"],
        **_where("state = 'failed'"),
    )
    op.create_index(
        "dispatcher_runs_failed_fires",
        "dispatcher_runs",
        ["trigger", "state", "scheduled_for", "id"],
        **_where("state = 'failed'"),
    )
    op.create_index(
        "dispatcher_runs_finished",
        "dispatcher_runs",
        ["finished_at"],
        **_where("finished_at IS NOT NULL"),
    )
    op.create_index(
        "dispatcher_runs_held",
        "dispatcher_runs",
        ["state", "reason", "next_action_at"],
        **_where("state = 'waiting' AND reason IS NOT NULL"),
    )
    op.create_index(
        "dispatcher_runs_instant",
        "dispatcher_runs",
        ["trigger", "scheduled_for", "job"],
        unique=True,
        **_where("origin = 'trigger'"),
    )
    op.create_index("dispatcher_runs_job", "dispatcher_runs", ["job", "state", "id"])
    op.create_index(
        "dispatcher_runs_key",
        "dispatcher_runs",
        ["key"],
        unique=True,
        **_where("key IS NOT NULL AND finished_at IS NULL AND cancel IS NULL"),
    )
    op.create_index(
        "dispatcher_runs_line",
        "dispatcher_runs",
        ["job", "state", sa.text("admitted DESC"), sa.text("priority DESC"), "scheduled_for", "id"],
        **_where("state = 'waiting' AND next_action_at IS NULL"),
    )
    op.create_index(
        "dispatcher_runs_places",
        "dispatcher_runs",
        ["job", "state", "admitted"],
        **_where("state = 'waiting' AND admitted"),
    )
    op.create_index(
        "dispatcher_runs_queued",
        "dispatcher_runs",
        ["state", "queue", "queued_at"],
        **_where("state = 'queued' AND next_action_at IS NULL"),
    )
    op.create_index(
        "dispatcher_runs_ranges",
        "dispatcher_runs",
        ["until", "scheduled_for"],
        **_where("until IS NOT NULL"),
    )
    op.create_index("dispatcher_runs_state", "dispatcher_runs", ["state", "id"])
    op.create_index(
        "dispatcher_runs_timer",
        "dispatcher_runs",
        ["state", "next_action_at", sa.text("priority DESC")],
        **_where("next_action_at IS NOT NULL"),
    )
    op.create_index(
        "dispatcher_runs_unstarted",
        "dispatcher_runs",
        ["trigger", "stale_at"],
        **_where("stale_at IS NOT NULL"),
    )
    op.create_table(
        "dispatcher_attempts",
        sa.Column("run_id", Key, nullable=False),
        sa.Column("attempt", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("worker", sa.Text()),
        sa.Column("started_at", sa.BigInteger()),
        sa.Column("finished_at", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("traceback", sa.Text()),
        sa.PrimaryKeyConstraint("run_id", "attempt"),
    )
    op.create_table(
        "dispatcher_renewals",
        sa.Column("id", Key, nullable=False),
        sa.Column("heard_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "dispatcher_tallies",
        sa.Column("minute", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("queue", Key, nullable=False),
        sa.Column("succeeded", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("lateness_total_ms", sa.BigInteger(), nullable=False),
        sa.Column("lateness_max_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("minute", "queue"),
    )
    op.create_table(
        "dispatcher_nodes",
        sa.Column("id", Key, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("heartbeat_at", sa.BigInteger(), nullable=False),
        sa.Column("stopped", sa.Boolean(), nullable=False),
        sa.Column("details", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("dispatcher_nodes_heartbeat", "dispatcher_nodes", ["heartbeat_at"])
    op.create_table(
        "dispatcher_changes",
        sa.Column("id", Key, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("key", Key, nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text()),
        sa.Column("changed_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("dispatcher_changes_key", "dispatcher_changes", ["key", "id"])
    op.execute(
        sa.text("INSERT INTO dispatcher_meta VALUES (:store_id, 0, 0)").bindparams(
            store_id=secrets.token_hex(8)
        )
    )
