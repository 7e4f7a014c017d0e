"""What runs make PostgreSQL write and read, by the server's own counts. Every part is running."""

import time
from contextlib import closing

import psycopg

from benchmarks import fillings
from benchmarks.databases import POSTGRES
from benchmarks.deployment import Deployment
from dispatcher import Scheduler

# Each entry that goes into a leaf of an index is logged as one of these records.
_INSERTIONS = "'Btree/INSERT_LEAF', 'Btree/INSERT_POST', 'Btree/SPLIT_L', 'Btree/SPLIT_R'"
_READS = (
    # A row that a sequential scan reads counts as an entry, so that no plan can hide its cost.
    "SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)"
    " + (SELECT sum(seq_tup_read) FROM pg_stat_user_tables),"
    " (SELECT sum(idx_blks_hit + idx_blks_read) FROM pg_statio_user_indexes)"
)


def _start(trial):
    ours = Deployment(trial, POSTGRES, fillings.jobs)
    return ours, [ours.start_scheduler(), *ours.start_workers(1, concurrency=2)]


def _stream(client, count, rate):
    """Enqueue no-ops at this rate, each in a transaction of its own."""
    began = time.monotonic()
    for number in range(count):
        time.sleep(max(0, began + number / rate - time.monotonic()))
        client.enqueue("noop")


def written(trial, count, rate):
    """All that the server logs from the first enqueue to the last result, for each run.

    That includes commits, page images and heartbeats. With no `rate`, one call enqueues them all.
    """
    ours, _ = _start(trial)
    database = ours.database
    database.execute("CREATE EXTENSION pg_walinspect")
    start = database.value("SELECT pg_current_wal_flush_lsn()")
    with Scheduler(database.url) as client:
        if rate:
            _stream(client, count, rate)
        else:
            client.enqueue_many("noop", [{}] * count)
    ours.wait_for_results("noop", count)
    end = database.value("SELECT pg_current_wal_flush_lsn()")
    size = database.value(f"SELECT pg_wal_lsn_diff('{end}', '{start}')")
    entries = database.value(
        f"SELECT sum(count) FROM pg_get_wal_stats('{start}', '{end}', true) "
        f'WHERE "resource_manager/record_type" IN ({_INSERTIONS})'
    )
    return {"entries": int(entries) / count, "kilobytes": int(size) / count / 1000}


def row_writes(trial, seconds):
    """How often the row of one run that takes this long is inserted, updated or deleted."""
    ours, processes = _start(trial)
    with Scheduler(ours.database.url) as client:
        client.enqueue("nap", data={"seconds": seconds})
    ours.wait_for_results("nap", 1)
    for process in reversed(processes):
        trial.stop(process)
    # A connection hands in the last of its counts when it closes.
    ours_left = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'dispatcher'"
    trial.wait(lambda: not ours.database.value(ours_left), "our connections to close")
    writes = ours.database.value(
        "SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables "
        "WHERE relname IN ('dispatcher_live_runs', 'dispatcher_history')"
    )
    return {"writes": int(writes)}


def read_under_snapshot(trial, rate, seconds):
    """Reads for each run: with no snapshot held, and over the last quarter of a held one."""
    ours, _ = _start(trial)
    quarter = rate * seconds // 4

    def measure(client, name):
        before = ours.database.execute(_READS).fetchone()
        _stream(client, quarter, rate)
        after = ours.database.execute(_READS).fetchone()
        return {
            f"{name} {figure}": int(after[place] - before[place]) / quarter
            for place, figure in enumerate(("entries", "pages"))
        }

    with (
        Scheduler(ours.database.url) as client,
        closing(psycopg.connect(ours.database.url)) as other,
    ):
        _stream(client, rate * 2, rate)
        figures = measure(client, "free")
        other.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        other.execute("SELECT 1")
        _stream(client, 3 * quarter, rate)
        figures |= measure(client, "held")
        ours.wait_for_results("noop", rate * 2 + 5 * quarter)
    return figures
