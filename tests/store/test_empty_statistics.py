"""A burst that follows an ANALYZE of the emptied table of unfinished runs."""

from dispatcher.testing import ManualScheduler
from tests.store.test_hot_queries import NO_AUTOVACUUM, on_postgres, scans, statements  # noqa: F401
from tests.support import sample_handlers as handlers


def test_bulk_writes_go_by_an_index_when_the_table_is_thought_empty(postgres_url, statements):  # noqa: F811
    with ManualScheduler(postgres_url) as scheduler:
        on_postgres(scheduler, NO_AUTOVACUUM)
        scheduler.enqueue_many(handlers.note, [{}] * 300)
        scheduler.run_due()
        writes = {sql: given for sql, given in statements if "unnest" in sql and "live_runs" in sql}
        on_postgres(scheduler, "ANALYZE {}")
        scheduler.enqueue_many(handlers.note, [{}] * 1000)
        with scheduler.store.write() as tx:
            assert [sql for sql, given in writes.items() if scans(tx, sql, given)] == [] != writes
