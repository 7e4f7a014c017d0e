"""PostgreSQL as it is deployed: behind a pooler, with standbys, and in other encodings."""

import logging

import psycopg
import pytest

from dispatcher import InvalidInput, Scheduler, StoreUnavailable
from dispatcher.store.database import postgres
from tests.support import sample_handlers  # noqa: F401
from tests.support.pgbouncer import PrivatePgBouncer
from tests.support.servers import PrivatePostgres, fresh_database


def test_everything_works_through_a_pooler_in_transaction_mode(postgres_url, caplog):
    with (
        PrivatePgBouncer(postgres_url) as pooler,
        Scheduler(pooler.url, "embedded") as scheduler,
        psycopg.connect(pooler.url) as connection,
    ):
        scheduler.add_job("j", "note")
        scheduler.start()
        # The driver would prepare a statement on its sixth use.
        for n in range(12):
            assert scheduler.enqueue("j", {"n": n}).result("60s") == {"n": n}
            run = scheduler.enqueue("j", {"n": n}, key=str(n), connection=connection)
            connection.commit()
            assert run.result("60s") == {"n": n}
    assert [each.message for each in caplog.records if each.levelno >= logging.WARNING] == []


def test_statements_are_prepared_on_a_direct_connection(postgres_url):
    with Scheduler(postgres_url) as scheduler:
        scheduler.add_job("j", "note")
        for _ in range(12):
            scheduler.enqueue("j")
        with scheduler.store.read() as tx:
            prepared = tx.cursor.execute("SELECT statement FROM pg_prepared_statements").fetchall()
    assert any("INSERT INTO dispatcher.dispatcher_live_runs" in sql for (sql,) in prepared)


def test_the_primary_is_found_among_several_hosts_and_a_standby_is_named():
    with PrivatePostgres() as primary, primary.standby() as standby:
        both = standby.url.replace(
            f":{standby.port}/", f":{standby.port},127.0.0.1:{primary.port}/"
        )
        with Scheduler(both) as scheduler:
            scheduler.add_job("j", "note")
            first = scheduler.enqueue("j")
            assert f"{standby.port},127.0.0.1:{primary.port}/" in scheduler.store.database.address
            with Scheduler(standby.url) as lost, pytest.raises(StoreUnavailable) as failure:
                lost.enqueue("j")
            assert "is a standby, or is read-only; give the primary's" in str(failure.value)

            # A clean stop waits until the standby has everything.
            primary.stop()
            with pytest.raises(StoreUnavailable):
                scheduler.enqueue("j")
            with psycopg.connect(standby.url) as connection:
                assert connection.execute("SELECT pg_promote()").fetchone() == (True,)
            second = scheduler.enqueue("j")
            assert {run.id for run in scheduler.runs()} == {first.id, second.id}


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_no_store_is_created_in_a_database_that_is_not_utf8(postgres_server, encoding):
    options = f"ENCODING {encoding} LOCALE 'C' TEMPLATE template0"
    with fresh_database(postgres_server, options) as url, Scheduler(url) as scheduler:
        with pytest.raises(InvalidInput, match=f"encoding {encoding}, and a store needs UTF8"):
            scheduler.add_job("j", "note")
        assert not scheduler.store.exists()


def test_a_store_that_is_already_in_latin1_refuses_only_what_it_cannot_hold(
    postgres_server, monkeypatch
):
    # The first release made its tables in any database.
    monkeypatch.setattr(postgres, "make_schema", lambda *_: "public")
    options = "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"
    with fresh_database(postgres_server, options) as url, Scheduler(url) as scheduler:
        scheduler.add_job("j", "note")
        assert scheduler.enqueue("j", {"text": "注文"}, key="café").record().key == "café"
        with pytest.raises(InvalidInput, match=r"cannot hold this text.*encoding UTF8"):
            scheduler.enqueue("j", key="注文")
