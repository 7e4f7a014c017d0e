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
from dispatcher.store.migrations import tables_0002 as tables
from dispatcher.store.migrations.tables_0002 import Key, required

revision = "0002"
down_revision = "0001"


BATCH = 5000
# A scheduler counts as alive until it has missed three heartbeats.
_LIVE_FOR = 15_000_000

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
    ("fired", '"trigger", scheduled_for', "origin = 'fire'"),
    ("failed_at", "state, finished_at, queue", "state = 'failed'"),
)
_UNFINISHED = ("running", "queued", "pending", "waiting")
_TOO_OLD = "this store has been migrated, so upgrade dispatcher-mq and restart this program"

# A role that could use the old table can use a new one in the same ways.
_GRANTS = """
SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE oid = 'dispatcher_history'::regclass"""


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
            'CREATE INDEX IF NOT EXISTS dispatcher_triggers_ended ON dispatcher_triggers ("key") '
            "WHERE wake_at IS NULL",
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
    tables.create_live_runs()
    tables.index_live_runs()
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
    tables.create_lanes_and_batches()
    tables.add_tokens_and_authors()
    tables.add_feeds_and_replies()
    tables.create_job_times()
    op.add_column("dispatcher_meta", sa.Column("database_id", sa.Text()))
    op.add_column("dispatcher_meta", sa.Column("oldest_schema", sa.Integer()))
    op.add_column("dispatcher_attempts", sa.Column("succeeded_at", sa.BigInteger()))
    op.add_column("dispatcher_nodes", sa.Column("lease_from", sa.BigInteger()))
    op.execute("UPDATE dispatcher_nodes SET lease_from = heartbeat_at")
    op.drop_table("dispatcher_renewals")
    op.create_table(
        "dispatcher_deferred_reports",
        sa.Column("id", Key, primary_key=True),
        required("run_id", Key),
        required("worker", sa.Text()),
        required("inbox", sa.Text()),
        required("tries", sa.Integer()),
        required("retry_at", sa.BigInteger()),
        required("report", sa.LargeBinary()),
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
        required("taken", sa.BigInteger()),
        required("taken_at", sa.BigInteger()),
    )


def _add_declarations() -> None:
    op.create_table(
        "dispatcher_declarations",
        sa.Column("key", Key, primary_key=True),
        required("options", sa.LargeBinary()),
        required("triggers", sa.LargeBinary()),
        sa.Column("announced", sa.LargeBinary()),
        sa.Column("origin", Key),
        sa.Column("problem", sa.Text()),
    )
    op.create_table(
        "dispatcher_announcements",
        sa.Column("digest", Key, primary_key=True),
        required("content", sa.LargeBinary()),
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
