"""The shape of the hot path: statements for each batch, and an index for each statement."""

import re

import pytest

from dispatcher import At, Every
from dispatcher.store.database.postgres import PostgresTransaction
from dispatcher.store.database.sqlite import SqliteTransaction
from dispatcher.testing import ManualScheduler
from tests.support import sample_handlers as handlers
from tests.support.in_process import purge
from tests.support.run_history import at

GROWING = "live_runs|history|triggers|jobs|attempts|mentions"


class Recording:
    """A cursor that notes each statement, with one set of its arguments."""

    def __init__(self, cursor, seen):
        self._cursor, self._seen = cursor, seen

    def __getattr__(self, name):
        return getattr(self._cursor, name)

    def execute(self, sql, arguments=None, **options):
        self._seen.append((sql, arguments))
        return self._cursor.execute(sql, *([arguments] if arguments is not None else []), **options)


@pytest.fixture
def statements(monkeypatch):
    seen = []
    for kind in (SqliteTransaction, PostgresTransaction):

        def recording(self, cursor, schema=None, original=kind.__init__):
            original(self, Recording(cursor, seen), schema)

        monkeypatch.setattr(kind, "__init__", recording)
    return seen


def test_a_batch_takes_hardly_more_statements_than_one_fire(db_url, statements):
    counts = []
    with ManualScheduler(db_url) as scheduler:
        with scheduler.store.write() as tx:
            tx.cursor.execute("INSERT INTO dispatcher_queues VALUES ('default', 'all', NULL)")
        for minute, size in ((1, 1), (2, 1), (3, 400)):
            when = at(f"{minute}m")
            keys = [f"{minute}/{n}" for n in range(size)]
            jobs = {key: {"handler": "note", "data": {"key": key}} for key in keys}
            scheduler.apply({"jobs": jobs, "triggers": {k: {"job": k, "at": when} for k in keys}})
            statements.clear()
            scheduler.advance_to(when)
            counts.append(len(statements))
        assert len(scheduler.runs(state="succeeded", limit=1000)) == 402
    # SQLite takes 400 rows as 256, 128 and 16, and publishing may look for other work once more.
    assert counts[2] <= counts[1] + 10


def exercise(scheduler):
    scheduler.add_job("limited", handlers.poll, overlap="wait", data={"ready_at": 2})
    scheduler.add_job("rate", handlers.note, rate_limit="1/m")
    scheduler.add_job("newest", handlers.poll, overlap="replace", data={"ready_at": 2})
    scheduler.add_job("state", handlers.count, persist_state=True, on_success="rate")
    scheduler.add_trigger("all", ["limited", "rate", "newest", "state"], Every("50s"))
    scheduler.schedule(handlers.note, Every("40s"))
    scheduler.schedule(handlers.fail, At(at("1m")), retries=1)
    scheduler.advance("3m")
    with scheduler.workers_away():
        queued = scheduler.enqueue("note", key="k")
        scheduler.advance("3m")
        for number in range(2):
            scheduler.enqueue("note", {"n": number}, key="k")
        scheduler.enqueue("note", key="once", unique_for="1h")
        scheduler.enqueue(handlers.fan_out, {"job": "note"})
        scheduler.cancel(key="k")
        purge(scheduler.broker, "dispatcher.jobs.default")
        for _ in range(20):
            scheduler.advance("2s")
    scheduler.pause("note", duration="2m")
    scheduler.advance("10m")
    return queued


def scans(tx, sql, arguments):
    """The steps of a plan that read a whole table or index, or all of one state's runs."""
    if isinstance(tx, SqliteTransaction):
        steps = [row[3] for row in tx.cursor.execute(f"EXPLAIN QUERY PLAN {sql}", arguments)]
        # These indexes hold only the rows that are wanted.
        narrow = " USING INDEX dispatcher_(live_worker|live_backlog|triggers_set_aside)"
        wide = rf"SCAN dispatcher_({GROWING})(?!{narrow})|dispatcher_runs_unsuccessful|AUTOMATIC"
        return [step for step in steps if re.search(wide, step)]
    [[plan]] = tx.cursor.execute(f"EXPLAIN (FORMAT JSON) {sql}", arguments).fetchone()
    found, todo = [], [plan["Plan"]]
    while todo:
        node = todo.pop()
        todo += node.pop("Plans", [])
        index = node.get("Index Name", "")
        partial = not re.search("pkey|_job$|_state$|_group$|_owner$", index) and index
        is_scan = "Scan" in node["Node Type"]
        is_wide = index == "dispatcher_runs_unsuccessful" or not ("Index Cond" in node or partial)
        if is_scan and is_wide and re.search(GROWING, node.get("Relation Name", "")):
            found.append(f"{index}: {node.get('Index Cond')}")
    return found


def on_postgres(scheduler, sql):
    """Run this for each table that grows."""
    with scheduler.store.write() as tx:
        if isinstance(tx, PostgresTransaction):
            for table in GROWING.split("|"):
                tx.cursor.execute(sql.format(f"dispatcher_{table}"))


# Or else the statistics would depend on when it happened to come round.
NO_AUTOVACUUM = "ALTER TABLE {} SET (autovacuum_enabled = false)"


@pytest.mark.parametrize("statistics", ["none", "stale"])
def test_every_statement_of_the_engine_goes_by_an_index(db_url, statements, statistics):
    with ManualScheduler(db_url, retention="5m") as scheduler:
        on_postgres(scheduler, NO_AUTOVACUUM)
        statements.clear()
        exercise(scheduler)
        distinct = {sql: arguments for sql, arguments in statements if "dispatcher_" in sql}
        assert len(distinct) > 50
        if statistics == "stale":
            on_postgres(scheduler, "ANALYZE {}")
        # A burst, of which the planner sees only the tables' new sizes.
        keys = [f"many/{n}" for n in range(2000)]
        jobs = {key: {"handler": "note"} for key in keys}
        scheduler.apply({"jobs": jobs, "triggers": {k: {"job": k, "every": "1d"} for k in keys}})
        scheduler.enqueue_many("note", [{}] * 3000)
        with scheduler.store.write() as tx:
            wide = {sql: scans(tx, sql, arguments or ()) for sql, arguments in distinct.items()}
    assert not (found := [f"{sql}\n{steps}" for sql, steps in wide.items() if steps]), "\n".join(
        found
    )


def test_the_plans_that_postgres_keeps_go_by_an_index(postgres_url):
    """They were made while the tables were tiny, and last until the next ANALYZE."""
    with ManualScheduler(postgres_url, retention="5m") as scheduler:
        on_postgres(scheduler, NO_AUTOVACUUM)
        exercise(scheduler)
        with scheduler.store.work() as tx:
            kept = tx.cursor.execute(
                "SELECT name, cardinality(parameter_types), statement FROM pg_prepared_statements"
            ).fetchall()
            assert len(kept) > 15
            for name, count, sql in kept:
                arguments = f"({', '.join(['NULL'] * count)})" if count else ""
                assert scans(tx, f"EXECUTE {name}{arguments}", None) == [], sql
