"""`connection=` commits and rolls back with the caller, whatever kind of connection it is."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row
from sqlalchemy import make_url
from sqlalchemy.orm import Session

from dispatcher import InvalidInput, NotFound, Scheduler
from tests.support import sample_handlers as handlers
from tests.support.sqlalchemy_engine import engine_for


def plain_connection(url, autocommit=False):
    if url.startswith("sqlite"):
        path = make_url(url).database
        connection = sqlite3.connect(path, isolation_level=None if autocommit else "")
        connection.row_factory = sqlite3.Row
        return connection
    # As Django configures it, and with rows that are not tuples.
    return psycopg.connect(
        url, autocommit=autocommit, cursor_factory=psycopg.ClientCursor, row_factory=dict_row
    )


@pytest.fixture
def scheduler(db_url):
    with Scheduler(db_url) as opened:
        opened.add_job("j", "note")
        yield opened


@pytest.fixture(params=["plain", "sqlalchemy", "session"])
def connection(request, db_url):
    engine = engine_for(db_url)
    make = {
        "plain": lambda: plain_connection(db_url),
        "sqlalchemy": engine.connect,
        "session": lambda: Session(engine),
    }
    with closing(make[request.param]()) as made:
        yield made
    engine.dispose()


def test_enqueue_and_cancel_share_the_callers_fate(scheduler, connection):
    def states():
        return [run.state for run in scheduler.runs()]

    scheduler.enqueue("j", connection=connection)
    connection.rollback()
    assert states() == []

    run = scheduler.enqueue("j", {"raw": b"\0"}, key="k", after="1h", connection=connection)
    assert states() == []
    # Neither a duplicate nor a refusal spoils the transaction.
    assert scheduler.enqueue("j", key="k", unique_for="1h", connection=connection) == run
    with pytest.raises(NotFound):
        scheduler.enqueue("absent", connection=connection)
    connection.commit()
    assert (states(), run.record().data) == (["waiting"], {"raw": b"\0"})

    assert scheduler.cancel(key="k", connection=connection) == "cancelled"
    connection.rollback()
    assert states() == ["waiting"]
    scheduler.cancel(key="k", connection=connection)
    connection.commit()
    assert states() == ["cancelled"]


def test_a_connection_in_autocommit_commits_at_once(scheduler, db_url):
    with closing(plain_connection(db_url, autocommit=True)) as connection:
        run = scheduler.enqueue("j", connection=connection)
        assert run.record().state == "pending"


def test_a_connection_to_somewhere_else_is_refused(scheduler, tmp_path):
    Scheduler(tmp_path / "other.db").add_job("j", "note")
    for path in ("other.db", "empty.db"):
        with closing(sqlite3.connect(tmp_path / path)) as connection:
            with pytest.raises(InvalidInput, match=r"does not reach|the store is PostgreSQL"):
                scheduler.enqueue("j", connection=connection)
            assert connection.total_changes == 0


def test_an_open_transaction_with_a_key_holds_up_no_follow_up(postgres_url):
    with Scheduler(postgres_url, "embedded") as scheduler:
        scheduler.add_job("j", "note")
        scheduler.start()
        with closing(plain_connection(postgres_url)) as connection:
            scheduler.enqueue("j", key="later", connection=connection)
            parent = scheduler.enqueue(handlers.fan_out, {"job": "j"})
            parent.result("60s")
            assert scheduler.get_run(key="later", job="j").parent == parent.id
