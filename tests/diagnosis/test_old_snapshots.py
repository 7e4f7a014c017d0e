"""`doctor` names whatever keeps PostgreSQL from removing dead rows."""

import psycopg
import pytest

from dispatcher import Scheduler
from dispatcher.diagnosis import old_snapshots
from tests.diagnosis.support import troubles
from tests.support.postgres import PrivatePostgres
from tests.support.waiting import wait_until

SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'hunter2'"


@pytest.fixture(scope="module")
def server():
    with PrivatePostgres({"max_prepared_transactions": 1}) as private:
        yield private


@pytest.fixture
def admin(server):
    with psycopg.connect(server.url, autocommit=True, application_name="export") as connection:
        yield connection


@pytest.fixture
def scheduler(server):
    with Scheduler(server.url) as opened:
        yield opened


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(old_snapshots, "LONG_SECONDS", 0)
    monkeypatch.setattr(old_snapshots, "MANY_TRANSACTIONS", 0)


def messages(scheduler):
    return "\n".join(message for _, message in troubles(scheduler, "snapshots"))


@pytest.mark.parametrize("sql", [SNAPSHOT, "BEGIN; SELECT txid_current(), 'hunter2'"])
def test_a_connection_is_named_once_it_is_old_and_its_query_is_not(scheduler, admin, request, sql):
    admin.execute(sql)
    assert messages(scheduler) == ""
    request.getfixturevalue("impatient")
    [found] = [each for each in scheduler.doctor() if each.check == "snapshots"]
    assert found.message.startswith(f"Connection {admin.info.backend_pid} has held")
    assert "application 'export', user 'postgres'" in found.message
    assert f"pg_terminate_backend({admin.info.backend_pid})" in found.advice
    assert "hunter2" not in repr(found)
    admin.execute("ROLLBACK")
    assert messages(scheduler) == ""


def test_a_plain_role_is_told_what_it_may_see(server, scheduler, admin, monkeypatch):
    admin.execute("CREATE ROLE app LOGIN PASSWORD 'app' IN ROLE pg_read_all_data")
    url = f"postgresql://app:app@127.0.0.1:{server.port}/postgres"
    admin.execute(SNAPSHOT)
    monkeypatch.setattr(old_snapshots, "MANY_TRANSACTIONS", 2)
    with Scheduler(url, create=False) as plain:
        assert messages(plain) == ""
        for key in "ab":
            scheduler.add_job(key, "any")
        assert "transactions (application 'export', user 'postgres'" in messages(plain)


def test_a_prepared_transaction(scheduler, admin, impatient):
    admin.execute("BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'pay'")
    found = messages(scheduler)
    admin.execute("ROLLBACK PREPARED 'pay'")
    assert found.startswith("Prepared transaction 'pay' has been open")


def test_a_standby_and_then_the_slot_that_it_leaves(server, scheduler, admin, impatient):
    standby = server.standby()
    standby.config |= {"hot_standby_feedback": "on", "max_prepared_transactions": 1}
    with standby:
        wait_until(lambda: "The standby on connection" in messages(scheduler))
        standby.stop()
        admin.execute("SELECT pg_create_physical_replication_slot('replica')")
        standby.config["primary_slot_name"] = "replica"
        standby.start()
        wait_until(lambda: "Replication slot 'replica'" in messages(scheduler))
    assert "Replication slot 'replica'" in messages(scheduler)
    wait_until(lambda: not admin.execute("SELECT active FROM pg_replication_slots").fetchone()[0])
    admin.execute("SELECT pg_drop_replication_slot('replica')")
