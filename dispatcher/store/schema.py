"""The tables. They carry a prefix, because they may share a database with the user's own."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

SCHEMA_VERSION = 2
VERSION_TABLE = "dispatcher_version"

# This is true of every run. Only a query that repeats it can use the listings' index, which keeps
# the engine's queries off that index.
FOR_LISTINGS = "created_at >= 0"

metadata = MetaData()

# Keys compare by bytes, so that both databases sort alike and PostgreSQL compares quickly.
Key = Text().with_variant(Text(collation="C"), "postgresql")


def _required(name: str, type_: Any) -> Column[Any]:
    return Column(name, type_, nullable=False)


def _partial(name: str, *columns: Any, where: str, unique: bool = False) -> Index:
    condition = text(where)
    return Index(name, *columns, unique=unique, sqlite_where=condition, postgresql_where=condition)


def _in_turns() -> tuple[Any, ...]:
    return text("priority DESC"), "job", "lane", "ready_at", "turn"


meta = Table(
    "dispatcher_meta",
    metadata,
    Column("store_id", Key, primary_key=True),
    # Leases are judged against this, the time of the last marker that came through the broker.
    _required("marker_at", BigInteger),
    _required("pruned_before", BigInteger),
    # A program may use the store if its SCHEMA_VERSION is at least this. NULL shuts out them all,
    # while a migration moves rows.
    Column("oldest_schema", Integer),
    # The database in which the store was last at home. A copy finds another's identity here.
    Column("database_id", Text),
)

calendars = Table(
    "dispatcher_calendars",
    metadata,
    Column("key", Key, primary_key=True),
    _required("definition", LargeBinary),
    Column("source", Text),
)

jobs = Table(
    "dispatcher_jobs",
    metadata,
    Column("key", Key, primary_key=True),
    _required("group_name", Key),
    _required("options", LargeBinary),
    _required("data", LargeBinary),
    Column("source", Text),
    Column("state", LargeBinary),
    # `options` is these merged. The next two follow from them. See definitions/layers.py.
    Column("layers", LargeBinary),
    Column("handler", Key),
    Column("stated", Key),
    Index("dispatcher_jobs_handler", "handler", "stated", "key"),
    Index("dispatcher_jobs_group", "group_name", "key"),
)

# What is remembered of a job after its runs are pruned. `JobTimes` explains the columns.
job_times = Table(
    "dispatcher_job_times",
    metadata,
    Column("job", Key, primary_key=True),
    _required("succeeded_at", BigInteger),
    _required("pruned_before", BigInteger),
    _required("expected_since", BigInteger),
    _required("overdue_at", BigInteger),
)

triggers = Table(
    "dispatcher_triggers",
    metadata,
    Column("key", Key, primary_key=True),
    _required("group_name", Key),
    # These columns are the definition. `jobs` holds job keys, with newlines between them.
    _required("jobs", Text),
    _required("schedule", LargeBinary),
    _required("options", LargeBinary),
    _required("data", LargeBinary),
    _required("priority", Integer),
    Column("source", Text),
    # These are its progress. `anchored` is the schedule with its origin set from `anchored_at`.
    _required("anchored", LargeBinary),
    _required("anchored_at", BigInteger),
    _required("cursor_at", BigInteger),
    Column("next_fire_at", BigInteger),
    Column("wake_at", BigInteger),
    Column("error", Text),
    Index("dispatcher_triggers_group", "group_name", "key"),
    _partial(
        "dispatcher_triggers_due", "wake_at", text("priority DESC"), where="wake_at IS NOT NULL"
    ),
    _partial("dispatcher_triggers_set_aside", "key", where="error IS NOT NULL"),
    _partial("dispatcher_triggers_ended", "key", where="wake_at IS NULL"),
)

# The declaration that stands for each handler. `DeclarationRow` explains the columns.
declarations = Table(
    "dispatcher_declarations",
    metadata,
    Column("key", Key, primary_key=True),
    _required("options", LargeBinary),
    _required("triggers", LargeBinary),
    Column("announced", LargeBinary),
    Column("origin", Key),
    Column("problem", Text),
)

announcements = Table(
    "dispatcher_announcements",
    metadata,
    Column("digest", Key, primary_key=True),
    _required("content", LargeBinary),
)

# References between definitions are keyed by target, so that "what uses this?" is one lookup.
references = Table(
    "dispatcher_mentions",
    metadata,
    Column("relation", Key, primary_key=True),
    Column("target", Key, primary_key=True),
    Column("owner", Key, primary_key=True),
    Index("dispatcher_mentions_owner", "owner", "relation"),
)

pauses = Table(
    "dispatcher_pauses",
    metadata,
    Column("id", Key, primary_key=True),
    _required("kind", Text),
    _required("selector", Key),
    Column("reason", Text),
    _required("paused_at", BigInteger),
    Column("until", BigInteger),
    Index("dispatcher_pauses_selector", "selector"),
)

# A schedule file's settings for a job queue. `ahead` is "all" for a queue that has no window.
queues = Table(
    "dispatcher_queues",
    metadata,
    Column("key", Key, primary_key=True),
    Column("ahead", Text),
    Column("source", Text),
)

limits = Table(
    "dispatcher_limits",
    metadata,
    Column("key", Key, primary_key=True),
    _required("options", LargeBinary),
    Column("source", Text),
)

feeds = Table(
    "dispatcher_feeds",
    metadata,
    Column("key", Key, primary_key=True),
    _required("options", LargeBinary),
    Column("source", Text),
)

# The one scheduler that reads each feed or delay, and what it last found. See store/readers.py.
readers = Table(
    "dispatcher_readers",
    metadata,
    Column("key", Key, primary_key=True),
    _required("reader", Text),
    _required("renewed_at", BigInteger),
    _required("is_full", Boolean),
    Column("problem", Text),
)

# Digests of the messages that a reader has stored, while their acks may yet be lost.
seen_messages = Table(
    "dispatcher_seen_messages",
    metadata,
    Column("key", Key, primary_key=True),
    Column("id", Key, primary_key=True),
    _required("digests", LargeBinary),
)

# `DeadLetterRow` explains the columns.
dead_letters = Table(
    "dispatcher_dead_letters",
    metadata,
    Column("id", Key, primary_key=True),
    _required("created_at", BigInteger),
    _required("queue", Key),
    _required("reason", Text),
    Column("run_id", Key),
    _required("exchange", Text),
    _required("routing_key", Text),
    _required("size", BigInteger),
    _required("replaying", Boolean),
    _required("properties", LargeBinary),
    _required("body", LargeBinary),
    Index("dispatcher_dead_letters_queue", "queue", "id"),
    _partial("dispatcher_dead_letters_replaying", "id", where="replaying"),
)

# How far other people's consumers have got. See store/answers.py.
answers = Table(
    "dispatcher_answers",
    metadata,
    Column("line", Key, primary_key=True),
    Column("second", BigInteger, primary_key=True, autoincrement=False),
    _required("answered_at", BigInteger),
    _required("position", BigInteger),
)

# Notes for whoever next serves a lane. See store/lanes.py.
lanes = Table(
    "dispatcher_lanes",
    metadata,
    Column("id", Key, primary_key=True),
    _required("job", Key),
    _required("lane", Key),
    _required("wake_at", BigInteger),
    Column("rate_next_at", BigInteger),
    Column("held_until", BigInteger),
    Index("dispatcher_lanes_lane", "job", "lane"),
    Index("dispatcher_lanes_wake", "wake_at"),
    _partial("dispatcher_lanes_held", "held_until", where="held_until IS NOT NULL"),
)

batches = Table(
    "dispatcher_batches",
    metadata,
    Column("id", Key, primary_key=True),
    _required("total", Integer),
    Column("then_run", Key),
    Column("then_after", BigInteger),
    Column("parent", Key),
    _required("created_at", BigInteger),
    Column("finished_at", BigInteger),
    _partial("dispatcher_batches_finished", "finished_at", where="finished_at IS NOT NULL"),
)

# How many runs each job queue's workers have taken lately, in thousandths. See store/windows.py.
paces = Table(
    "dispatcher_paces",
    metadata,
    Column("queue", Key, primary_key=True),
    _required("taken", BigInteger),
    _required("taken_at", BigInteger),
)

# A query has to repeat one of these word for word to use the partial index that it defines.
IN_JOB_INDEX = "sent_at IS NULL"
HAS_PLACE = "admitted AND limited"
HAS_SHARED_PLACE = "shared_limit IS NOT NULL AND state <> 'waiting'"
HAS_LANE = "(limited OR lane <> '')"
NOT_SUCCEEDED = "state <> 'succeeded'"
KEYED_HISTORY = "key IS NOT NULL AND coalesce(reason, '') <> 'merged'"
LISTED_WAITING = f"state = 'waiting' AND {FOR_LISTINGS}"

_IN_BACKLOG = "state = 'pending' AND sent_at IS NULL AND next_action_at IS NULL"

# The runs that have not finished. docs/run-states.md explains each column. Every index but the
# primary key is partial, so that a run which simply runs makes eight index entries here in all.
runs = Table(
    "dispatcher_live_runs",
    metadata,
    Column("id", Key, primary_key=True),
    _required("job", Key),
    Column("trigger", Key),
    _required("origin", Text),
    _required("scheduled_for", BigInteger),
    _required("created_at", BigInteger),
    _required("priority", Integer),
    Column("key", Key),
    Column("parent", Key),
    Column("batch", Key),
    Column("own_queue", Key),
    _required("lane", Key),
    Column("expires", BigInteger),
    Column("unique_for", BigInteger),
    _required("checked", Boolean),
    Column("fingerprint", Text),
    _required("state", Key),
    Column("on_duplicate", Text),
    _required("holds_key", Boolean),
    _required("merged_calls", Integer),
    Column("refused_by", Text),
    Column("shared_limit", Key),
    Column("reason", Text),
    Column("detail", Text),
    Column("misfire", Text),
    Column("next_action_at", BigInteger),
    Column("stale_at", BigInteger),
    _required("admitted", Boolean),
    _required("limited", Boolean),
    _required("attempt", Integer),
    _required("failures", Integer),
    _required("losses", Integer),
    _required("sends", Integer),
    _required("setbacks", Integer),
    Column("unhandled_since", BigInteger),
    Column("cancel", Text),
    _required("recovering", Boolean),
    _required("alone", Boolean),
    Column("queue", Key),
    Column("lease", BigInteger),
    _required("needs_permit", Boolean),
    Column("delivery", Text),
    Column("worker", Key),
    Column("ready_at", BigInteger),
    _required("turn", BigInteger),
    Column("sent_at", BigInteger),
    Column("queued_at", BigInteger),
    Column("started_at", BigInteger),
    Column("error", Text),
    Column("result", LargeBinary),
    Column("progress", LargeBinary),
    # Large values come last, because SQLite reads a row's columns in order.
    Column("trace", LargeBinary),
    Column("previous", LargeBinary),
    Column("meta", LargeBinary),
    Column("filling", LargeBinary),
    _required("data", LargeBinary),
    CheckConstraint(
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
    CheckConstraint("key IS NULL OR holds_key OR state = 'waiting'", name="dispatcher_live_line"),
    _partial(
        "dispatcher_live_backlog",
        "queue",
        text("priority DESC"),
        "ready_at",
        "turn",
        where=_IN_BACKLOG,
    ),
    _partial("dispatcher_live_skippable", "queue", where=f"{_IN_BACKLOG} AND misfire = 'skip'"),
    _partial("dispatcher_live_sent", "state", "queue", "sent_at", where="sent_at IS NOT NULL"),
    _partial("dispatcher_live_worker", "worker", where="state = 'running'"),
    _partial("dispatcher_live_job", "job", "state", "id", where=IN_JOB_INDEX),
    _partial(
        "dispatcher_live_instant",
        "trigger",
        "scheduled_for",
        "job",
        where="origin = 'trigger'",
        unique=True,
    ),
    _partial("dispatcher_live_backfilled", "trigger", "scheduled_for", where="origin = 'backfill'"),
    _partial("dispatcher_live_fired", "trigger", "scheduled_for", where="origin = 'fire'"),
    _partial("dispatcher_live_retrying", "id", where="error IS NOT NULL"),
    _partial(
        "dispatcher_live_key", "key", "job", text("holds_key DESC"), "id", where="key IS NOT NULL"
    ),
    _partial(
        "dispatcher_live_timer",
        "state",
        "next_action_at",
        text("priority DESC"),
        where="next_action_at IS NOT NULL",
    ),
    _partial("dispatcher_live_turns", "queue", *_in_turns(), where=_IN_BACKLOG),
    _partial(
        "dispatcher_live_limit_queue",
        "job",
        "lane",
        text("admitted DESC"),
        text("priority DESC"),
        "scheduled_for",
        "id",
        where="state = 'waiting' AND next_action_at IS NULL AND shared_limit IS NULL",
    ),
    _partial("dispatcher_live_places", "job", "lane", where=HAS_PLACE),
    _partial("dispatcher_live_lane", "lane", "job", "id", where=HAS_LANE),
    _partial(
        "dispatcher_live_shared_queue",
        "shared_limit",
        *_in_turns(),
        where="state = 'waiting' AND shared_limit IS NOT NULL",
    ),
    _partial("dispatcher_live_shared_places", "shared_limit", where=HAS_SHARED_PLACE),
    _partial("dispatcher_live_batch", "batch", "id", where="batch IS NOT NULL"),
    _partial("dispatcher_live_parent", "parent", "id", where="parent IS NOT NULL"),
    _partial(
        "dispatcher_live_held",
        "state",
        "reason",
        "next_action_at",
        where="state = 'waiting' AND reason IS NOT NULL",
    ),
    _partial("dispatcher_live_unstarted", "trigger", "stale_at", where="stale_at IS NOT NULL"),
    _partial("dispatcher_live_cancel", "cancel", where="cancel IS NOT NULL"),
    _partial("dispatcher_live_waiting", "id", where=LISTED_WAITING),
    _partial("dispatcher_live_waiting_due", "scheduled_for", "id", where=LISTED_WAITING),
)

# Finished runs and skipped ranges. Schema 1 kept unfinished runs here too. Its columns remain, as
# SQLite could drop them only by copying the whole table.
history = Table(
    "dispatcher_history",
    metadata,
    Column("id", Key, primary_key=True),
    _required("job", Key),
    Column("trigger", Key),
    _required("origin", Text),
    _required("scheduled_for", BigInteger),
    _required("created_at", BigInteger),
    _required("priority", Integer),
    Column("key", Key),
    Column("parent", Key),
    Column("misfire", Text),
    _required("state", Key),
    Column("until", BigInteger),
    Column("reason", Text),
    Column("detail", Text),
    Column("next_action_at", BigInteger),
    Column("stale_at", BigInteger),
    _required("admitted", Boolean),
    _required("attempt", Integer),
    _required("failures", Integer),
    _required("losses", Integer),
    _required("sends", Integer),
    _required("setbacks", Integer),
    Column("unhandled_since", BigInteger),
    Column("cancel", Text),
    _required("recovering", Boolean),
    Column("queue", Key),
    Column("lease", BigInteger),
    _required("needs_permit", Boolean),
    Column("delivery", Text),
    Column("worker", Text),
    Column("sent_at", BigInteger),
    Column("queued_at", BigInteger),
    Column("started_at", BigInteger),
    Column("finished_at", BigInteger),
    Column("error", Text),
    Column("result", LargeBinary),
    # Large values come last, because SQLite reads a row's columns in order.
    Column("trace", LargeBinary),
    Column("previous", LargeBinary),
    _required("data", LargeBinary),
    Column("meta", LargeBinary),
    Column("own_queue", Key),
    Column("expires", BigInteger),
    Column("unique_for", BigInteger),
    Column("checked", Boolean),
    Column("fingerprint", Text),
    Column("merged_calls", Integer),
    Column("batch", Key),
    Column("lane", Key, nullable=False, server_default=""),
    # A run of an ordered job has failed, and its lane waits until it is retried or cancelled.
    Column("holds_lane", Boolean),
    Column("filling", LargeBinary),
    _partial("dispatcher_runs_batch", "batch", "state", "id", where="batch IS NOT NULL"),
    _partial("dispatcher_runs_lane", "lane", "id", where="lane <> ''"),
    _partial("dispatcher_runs_parent", "parent", "id", where="parent IS NOT NULL"),
    _partial("dispatcher_runs_holding", "job", "lane", where="holds_lane"),
    _partial("dispatcher_runs_keyed", "key", "job", "finished_at", where=KEYED_HISTORY),
    _partial(
        "dispatcher_runs_instant",
        "trigger",
        "scheduled_for",
        "job",
        where="origin = 'trigger'",
        unique=True,
    ),
    _partial("dispatcher_runs_ranges", "until", "scheduled_for", where="until IS NOT NULL"),
    _partial("dispatcher_runs_finished", "finished_at", where="finished_at IS NOT NULL"),
    _partial("dispatcher_runs_backfilled", "trigger", "scheduled_for", where="origin = 'backfill'"),
    _partial("dispatcher_runs_fired", "trigger", "scheduled_for", where="origin = 'fire'"),
    _partial(
        "dispatcher_runs_failed_at", "state", "finished_at", "queue", where="state = 'failed'"
    ),
    _partial("dispatcher_runs_due", "scheduled_for", "id", where=FOR_LISTINGS),
    _partial("dispatcher_runs_failed", "state", "scheduled_for", "id", where="state = 'failed'"),
    _partial(
        "dispatcher_runs_failed_fires",
        "trigger",
        "state",
        "scheduled_for",
        "id",
        where="state = 'failed'",
    ),
    Index("dispatcher_runs_job", "job", "state", "id"),
    _partial("dispatcher_runs_unsuccessful", "state", "id", where=NOT_SUCCEEDED),
)

# This holds every attempt that ended without success. A success is recorded on the run itself.
attempts = Table(
    "dispatcher_attempts",
    metadata,
    Column("run_id", Key, primary_key=True),
    Column("attempt", Integer, primary_key=True, autoincrement=False),
    _required("outcome", Text),
    Column("worker", Text),
    Column("started_at", BigInteger),
    _required("finished_at", BigInteger),
    Column("error", Text),
    Column("traceback", Text),
    # Set when the worker reported success after the attempt had been given up.
    Column("succeeded_at", BigInteger),
)

# Reports that cannot be applied yet, as when a caller's transaction has locked their runs.
deferred_reports = Table(
    "dispatcher_deferred_reports",
    metadata,
    Column("id", Key, primary_key=True),
    _required("run_id", Key),
    _required("worker", Text),
    _required("inbox", Text),
    _required("tries", Integer),
    _required("retry_at", BigInteger),
    _required("report", LargeBinary),
    Index("dispatcher_deferred_reports_run", "run_id"),
)

# Finished runs are counted here, so that charts never scan runs. Publish jobs have the queue "".
tallies = Table(
    "dispatcher_tallies",
    metadata,
    Column("minute", BigInteger, primary_key=True, autoincrement=False),
    Column("queue", Key, primary_key=True),
    _required("succeeded", BigInteger),
    _required("failed", BigInteger),
    _required("lateness_total_ms", BigInteger),
    _required("lateness_max_ms", BigInteger),
)

nodes = Table(
    "dispatcher_nodes",
    metadata,
    Column("id", Key, primary_key=True),
    _required("kind", Text),
    _required("started_at", BigInteger),
    _required("heartbeat_at", BigInteger),
    _required("stopped", Boolean),
    _required("details", LargeBinary),
    # A worker's lease counts from here: its last heartbeat, plus any gap in the markers.
    Column("lease_from", BigInteger),
    # The digest of a worker's announcement, and when it was last heard, plus any gap in the
    # markers. A worker that is stopping has neither.
    Column("announces", Key),
    Column("present_at", BigInteger),
    _partial("dispatcher_nodes_present", "present_at", where="present_at IS NOT NULL"),
    Index("dispatcher_nodes_heartbeat", "heartbeat_at"),
)

changes = Table(
    "dispatcher_changes",
    metadata,
    Column("id", Key, primary_key=True),
    _required("kind", Text),
    _required("key", Key),
    _required("action", Text),
    Column("detail", Text),
    _required("changed_at", BigInteger),
    Column("who", Text),
    Column("origin", Text),
    Column("old", LargeBinary),
    Index("dispatcher_changes_key", "key", "id"),
)

# Named tokens for the API and the pages. Only a token's digest is stored.
tokens = Table(
    "dispatcher_tokens",
    metadata,
    Column("key", Key, primary_key=True),
    _required("digest", Key),
    _required("role", Text),
    Column("selector", Key),
    _required("created_at", BigInteger),
    Index("dispatcher_tokens_digest", "digest", unique=True),
)
