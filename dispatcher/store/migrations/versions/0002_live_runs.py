"""Unfinished runs get a table of their own, and the old table becomes the history.

`upgrade` changes the tables, which shuts out the first release, and touches no run. `finish` moves
the unfinished runs in batches. Its last step sets `oldest_schema`, which lets programs in again.
"""

import time
from typing import Any

import msgpack
import sqlalchemy as sa
from alembic import context, op

from dispatcher.common.errors import StoreRefused
from dispatcher.store.database.sql import POSTGRES_CLOCK
from dispatcher.store.migrations import Begin, Say

revision = "0002"
down_revision = "0001"

Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

BATCH = 5000
# A scheduler counts as alive until it has missed three heartbeats.
_LIVE_FOR = 15_000_000

_BACKLOG = "state = 'pending' AND sent_at IS NULL AND next_action_at IS NULL"
_COPIED = (
    'id, job, "trigger", origin, scheduled_for, created_at, priority, "key", parent, state, reason,'
    " detail, misfire, next_action_at, stale_at, attempt, failures, losses, sends, setbacks,"
    " unhandled_since, cancel, recovering, queue, lease, needs_permit, delivery, worker, error,"
    " queued_at, trace, previous, data"
)
# A pending run keeps its timer. When that ends, a scheduler puts the run in its queue's backlog.
# A running run keeps its own lease, until a heartbeat puts it under its worker's.
_DERIVED = {
    "admitted": "admitted OR state <> 'waiting'",
    # This counts a run as taking a place, which does no harm if its job has no limit.
    "limited": "TRUE",
    "lane": "''",
    "alone": "FALSE",
    "checked": "FALSE",
    "holds_key": '"key" IS NOT NULL',
    "merged_calls": "0",
    "turn": "0",
    "ready_at": "coalesce(sent_at, next_action_at, created_at)",
    "sent_at": "CASE WHEN state IN ('queued', 'running') THEN coalesce(sent_at, created_at) END",
    "started_at": "CASE WHEN state = 'running' THEN started_at END",
}
# The first release stored every option of a job. These values count as not stated.
_JOB_DEFAULTS = {
    "tags": [],
    "queue": "default",
    "priority": 0,
    "overlap": "allow",
    "max_concurrent": 1,
    "retries": 0,
    "backoff": "10s",
    "lease": "30s",
    "recover": True,
    "persist_state": False,
    "on_success": [],
    "on_failure": [],
}
_HISTORY_INDEXES = (
    ("unsuccessful", "state, id", "state <> 'succeeded'"),
    ("keyed", '"key", job, finished_at', "key IS NOT NULL AND coalesce(reason, '') <> 'merged'"),
    ("batch", "batch, state, id", "batch IS NOT NULL"),
    ("lane", "lane, id", "lane <> ''"),
    ("parent", "parent, id", "parent IS NOT NULL"),
    ("holding", "job, lane", "holds_lane"),
)
_UNFINISHED = ("running", "queued", "pending", "waiting")
_TOO_OLD = "this store has been migrated, so upgrade dispatcher-mq and restart this program"

# A role that could use the old table can use a new one in the same ways.
_GRANTS = """
SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE oid = 'dispatcher_history'::regclass"""


def _required(name: str, type_: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False)


def upgrade() -> None:
    if context.config.attributes["is_new"]:
        _change_tables()
    elif op.get_bind().dialect.name == "sqlite":
        _refuse_if_scheduler_is_alive(str(time.time_ns() // 1000))
        _change_tables()
        _turn_away_on_sqlite()
    else:
        _refuse_if_scheduler_is_alive(POSTGRES_CLOCK)
        # A caller's transaction takes the first two in this order, so it can't deadlock with us.
        op.execute("LOCK dispatcher_meta, dispatcher_runs, dispatcher_attempts, dispatcher_nodes")
        # One may have started while we waited for the locks.
        _refuse_if_scheduler_is_alive(POSTGRES_CLOCK)
        before = set(sa.inspect(op.get_bind()).get_table_names())
        _change_tables()
        added = set(sa.inspect(op.get_bind()).get_table_names()) - before - {"dispatcher_history"}
        _turn_away_on_postgres()
        names = ", ".join(["dispatcher_runs", *(n for n in added if n.startswith("dispatcher_"))])
        for privilege, role in op.get_bind().exec_driver_sql(_GRANTS).all():
            op.execute(f"GRANT {privilege} ON {names} TO {role}")


def finish(begin: Begin, say: Say) -> None:
    unset = "SELECT count(*) FROM dispatcher_meta WHERE oldest_schema IS NULL"
    with begin() as connection:
        if not connection.exec_driver_sql(unset).scalar():
            return
        count = f"SELECT count(*) FROM dispatcher_history WHERE state IN {_UNFINISHED}"
        total, moved = connection.exec_driver_sql(count).scalar(), 0
    for state in _UNFINISHED:
        after = ""
        while True:
            with begin() as connection:
                ids = _move_batch(connection, state, after)
            if not ids:
                break
            after, moved = ids[-1], moved + len(ids)
            say(f"Moved {moved:,} of {total:,} unfinished runs.")
    say("Indexing the history.")
    with begin() as connection:
        for name, columns, condition in _HISTORY_INDEXES:
            connection.exec_driver_sql(
                f"CREATE INDEX IF NOT EXISTS dispatcher_runs_{name} "
                f"ON dispatcher_history ({columns}) WHERE {condition}"
            )
        for statement in (
            "DROP INDEX IF EXISTS dispatcher_runs_state",
            "UPDATE dispatcher_meta SET oldest_schema = 2 WHERE oldest_schema IS NULL",
        ):
            connection.exec_driver_sql(statement)


def _move_batch(connection: sa.Connection, state: str, after: str) -> list[str]:
    """Move the runs in this state whose ids come next, and return their ids in order."""
    rest = f"FROM dispatcher_history WHERE state = '{state}' AND id > :after"
    first = sa.text(f"SELECT id {rest} ORDER BY id LIMIT {BATCH}")
    if ids := list(connection.scalars(first, {"after": after})):
        copy = (
            f"INSERT INTO dispatcher_live_runs ({_COPIED}, {', '.join(_DERIVED)}) "
            f"SELECT {_COPIED}, {', '.join(_DERIVED.values())}"
        )
        for verb in (copy, "DELETE"):
            statement = sa.text(f"{verb} {rest} AND id <= :last")
            connection.execute(statement, {"after": after, "last": ids[-1]})
    return ids


def _refuse_if_scheduler_is_alive(now: str) -> None:
    alive = op.get_bind().exec_driver_sql(
        "SELECT id FROM dispatcher_nodes WHERE kind = 'scheduler' AND NOT stopped "
        f"AND abs(heartbeat_at - {now}) < {_LIVE_FOR}"
    )
    if names := ", ".join(alive.scalars()):
        raise StoreRefused(
            f"a scheduler is still running on {context.config.attributes['address']} ({names}); "
            "stop it, and run `dispatcher migrate` again (if it just died, wait 15 s)"
        )


def _turn_away_on_postgres() -> None:
    """Make the first release's use of runs, and its schedulers' heartbeats, say what to do."""
    # With this code its schedulers wait, as in an outage, and blame no run or trigger.
    op.execute(
        "CREATE FUNCTION dispatcher_too_old() RETURNS boolean STABLE LANGUAGE plpgsql AS "
        f"$$BEGIN RAISE object_not_in_prerequisite_state USING MESSAGE = '{_TOO_OLD}'; END$$"
    )
    # The view has an empty table to itself, so that it waits for no lock.
    op.execute("CREATE TABLE dispatcher_no_runs (LIKE dispatcher_history INCLUDING DEFAULTS)")
    op.execute(
        "CREATE VIEW dispatcher_runs AS SELECT * FROM dispatcher_no_runs "
        "WHERE dispatcher_too_old() WITH CHECK OPTION"
    )
    op.execute(
        "ALTER TABLE dispatcher_nodes ADD CONSTRAINT dispatcher_nodes_too_old "
        "CHECK (CASE WHEN lease_from IS NULL THEN dispatcher_too_old() END)"
    )


def _turn_away_on_sqlite() -> None:
    """Keep the first release's schedulers from starting. SQLite's views can't raise an error."""
    op.execute(
        "CREATE TRIGGER dispatcher_nodes_too_old BEFORE INSERT ON dispatcher_nodes "
        f"WHEN new.lease_from IS NULL BEGIN SELECT RAISE(ABORT, '{_TOO_OLD}'); END"
    )


def _change_tables() -> None:
    # With no table of the old name, a program of the first release fails instead of writing a run
    # where no scheduler would look.
    op.rename_table("dispatcher_runs", "dispatcher_history")
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER INDEX dispatcher_runs_pkey RENAME TO dispatcher_history_pkey")
    for name in ("key", "timer", "line", "places", "held", "queued", "unstarted", "cancel"):
        op.drop_index(f"dispatcher_runs_{name}")
    _create_live_runs()
    _index_live_runs()
    _add_declarations()
    _give_jobs_layers()

    for name, type_ in (
        ("meta", sa.LargeBinary()),
        ("own_queue", Key),
        ("expires", sa.BigInteger()),
        ("unique_for", sa.BigInteger()),
        ("checked", sa.Boolean()),
        ("fingerprint", sa.Text()),
        ("merged_calls", sa.Integer()),
        ("batch", Key),
        ("holds_lane", sa.Boolean()),
        ("filling", sa.LargeBinary()),
    ):
        op.add_column("dispatcher_history", sa.Column(name, type_))
    op.add_column("dispatcher_history", sa.Column("lane", Key, nullable=False, server_default=""))
    _create_lanes_and_batches()
    _add_tokens_and_authors()
    _add_feeds_and_replies()
    op.add_column("dispatcher_meta", sa.Column("database_id", sa.Text()))
    op.add_column("dispatcher_meta", sa.Column("oldest_schema", sa.Integer()))
    op.add_column("dispatcher_attempts", sa.Column("succeeded_at", sa.BigInteger()))
    op.add_column("dispatcher_nodes", sa.Column("lease_from", sa.BigInteger()))
    op.execute("UPDATE dispatcher_nodes SET lease_from = heartbeat_at")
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


def _add_declarations() -> None:
    op.create_table(
        "dispatcher_declarations",
        sa.Column("key", Key, primary_key=True),
        _required("options", sa.LargeBinary()),
        _required("triggers", sa.LargeBinary()),
        sa.Column("announced", sa.LargeBinary()),
        sa.Column("origin", Key),
        sa.Column("problem", sa.Text()),
    )
    op.create_table(
        "dispatcher_announcements",
        sa.Column("digest", Key, primary_key=True),
        _required("content", sa.LargeBinary()),
    )
    op.add_column("dispatcher_nodes", sa.Column("announces", Key))
    op.add_column("dispatcher_nodes", sa.Column("present_at", sa.BigInteger()))
    present = sa.text("present_at IS NOT NULL")
    op.create_index(
        "dispatcher_nodes_present",
        "dispatcher_nodes",
        ["present_at"],
        sqlite_where=present,
        postgresql_where=present,
    )


def _give_jobs_layers() -> None:
    for name, type_ in (("layers", sa.LargeBinary()), ("handler", Key), ("stated", Key)):
        op.add_column("dispatcher_jobs", sa.Column(name, type_))
    found = op.get_bind().exec_driver_sql(
        "SELECT j.key, j.options, length(j.data) > 1, j.source, t.key FROM dispatcher_jobs j "
        "LEFT JOIN dispatcher_triggers t ON t.key = j.key AND t.jobs = j.key AND t.source IS NULL"
    )
    update = (
        "UPDATE dispatcher_jobs SET layers = :layers, handler = :handler, stated = :stated "
        "WHERE key = :key"
    )
    if rows := [_layers_of(*row) for row in found]:
        op.get_bind().execute(sa.text(update), rows)
    op.create_index("dispatcher_jobs_handler", "dispatcher_jobs", ["handler", "stated", "key"])


def _layers_of(
    key: str, packed: bytes, has_data: bool, source: str | None, own_trigger: str | None
) -> dict[str, Any]:
    options = msgpack.unpackb(packed, strict_map_key=False)
    given = {name: value for name, value in options.items() if value != _JOB_DEFAULTS.get(name)}
    is_scheduled = own_trigger and "handler" in given
    origin = "file" if source else "schedule" if is_scheduled else "add_job"
    layers, stated = {origin: given}, None if origin == "schedule" else "key"
    if given.keys() - {"handler", "description"}:
        stated = "options"
    elif origin == "add_job" and given == {"handler": key} and not has_data:
        # An enqueue made this job.
        layers, stated = {}, None
    handler = options.get("handler")
    return {"key": key, "layers": msgpack.packb(layers), "handler": handler, "stated": stated}


def _create_lanes_and_batches() -> None:
    _create_named_options("dispatcher_limits")
    op.create_table(
        "dispatcher_lanes",
        sa.Column("id", Key, primary_key=True),
        _required("job", Key),
        _required("lane", Key),
        _required("wake_at", sa.BigInteger()),
        sa.Column("rate_next_at", sa.BigInteger()),
        sa.Column("held_until", sa.BigInteger()),
    )
    op.create_table(
        "dispatcher_batches",
        sa.Column("id", Key, primary_key=True),
        _required("total", sa.Integer()),
        sa.Column("then_run", Key),
        sa.Column("then_after", sa.BigInteger()),
        sa.Column("parent", Key),
        _required("created_at", sa.BigInteger()),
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
        _required("options", sa.LargeBinary()),
        sa.Column("source", sa.Text()),
    )


def _add_feeds_and_replies() -> None:
    _create_named_options("dispatcher_feeds")
    op.create_table(
        "dispatcher_readers",
        sa.Column("key", Key, primary_key=True),
        _required("reader", sa.Text()),
        _required("renewed_at", sa.BigInteger()),
        _required("is_full", sa.Boolean()),
        sa.Column("problem", sa.Text()),
    )
    op.create_table(
        "dispatcher_seen_messages",
        sa.Column("key", Key, primary_key=True),
        sa.Column("id", Key, primary_key=True),
        _required("digests", sa.LargeBinary()),
    )
    op.create_table(
        "dispatcher_dead_letters",
        sa.Column("id", Key, primary_key=True),
        _required("created_at", sa.BigInteger()),
        _required("queue", Key),
        _required("reason", sa.Text()),
        sa.Column("run_id", Key),
        _required("exchange", sa.Text()),
        _required("routing_key", sa.Text()),
        _required("size", sa.BigInteger()),
        _required("replaying", sa.Boolean()),
        _required("properties", sa.LargeBinary()),
        _required("body", sa.LargeBinary()),
    )
    op.execute("CREATE INDEX dispatcher_dead_letters_queue ON dispatcher_dead_letters (queue, id)")
    op.execute(
        "CREATE INDEX dispatcher_dead_letters_replaying ON dispatcher_dead_letters (id) "
        "WHERE replaying"
    )
    op.create_table(
        "dispatcher_answers",
        sa.Column("place", Key, primary_key=True),
        sa.Column("second", sa.BigInteger(), primary_key=True, autoincrement=False),
        _required("answered_at", sa.BigInteger()),
        _required("sent_at", sa.BigInteger()),
    )


def _add_tokens_and_authors() -> None:
    op.create_table(
        "dispatcher_tokens",
        sa.Column("key", Key, primary_key=True),
        _required("digest", Key),
        _required("role", sa.Text()),
        sa.Column("selector", Key),
        _required("created_at", sa.BigInteger()),
    )
    op.create_index("dispatcher_tokens_digest", "dispatcher_tokens", ["digest"], unique=True)
    for name, type_ in (("who", sa.Text()), ("origin", sa.Text()), ("old", sa.LargeBinary())):
        op.add_column("dispatcher_changes", sa.Column(name, type_))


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
        sa.Column("batch", Key),
        sa.Column("own_queue", Key),
        _required("lane", Key),
        sa.Column("expires", sa.BigInteger()),
        sa.Column("unique_for", sa.BigInteger()),
        _required("checked", sa.Boolean()),
        sa.Column("fingerprint", sa.Text()),
        _required("state", Key),
        sa.Column("on_duplicate", sa.Text()),
        _required("holds_key", sa.Boolean()),
        _required("merged_calls", sa.Integer()),
        sa.Column("refused_by", sa.Text()),
        sa.Column("shared_limit", Key),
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
        sa.Column("progress", sa.LargeBinary()),
        # Large values come last, because SQLite reads a row's columns in order.
        sa.Column("trace", sa.LargeBinary()),
        sa.Column("previous", sa.LargeBinary()),
        sa.Column("meta", sa.LargeBinary()),
        sa.Column("filling", sa.LargeBinary()),
        _required("data", sa.LargeBinary()),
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


def _index_live_runs() -> None:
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
