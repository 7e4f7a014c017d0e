"""On PostgreSQL, a plain call of a job that the client has seen is one statement."""

from datetime import timedelta

import psycopg
import pytest

from consumers import handler
from dispatcher import InvalidInput, NotFound, Scheduler, StoreUnavailable
from dispatcher.common.times import SECOND
from dispatcher.store import guessed_runs
from dispatcher.store.database.postgres_watchdog import TimedCursor
from dispatcher.store.queries.runs_by_id import whole_run

OTHER_SESSIONS = """SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'
"""


@handler(name="plain_calls.work")
def work():
    pass


@pytest.fixture(autouse=True)
def any_pace(monkeypatch):
    """A slow machine must not make the client's estimate of the time too old."""
    monkeypatch.setattr(guessed_runs, "MOST_BEHIND", 3600 * SECOND)
    guessed_runs._insert_if_right.cache_clear()
    yield
    guessed_runs._insert_if_right.cache_clear()


@pytest.fixture
def client(postgres_url):
    with Scheduler(postgres_url) as made:
        made.add_job("job", "work", data={"a": 1})
        made.cancel(made.enqueue("job"))
        yield made


@pytest.fixture
def statements(client, monkeypatch):
    seen, execute = [], TimedCursor.execute

    def recording(cursor, sql, *arguments, **options):
        seen.append(sql)
        return execute(cursor, sql, *arguments, **options)

    monkeypatch.setattr(TimedCursor, "execute", recording)
    return seen


def row_of(client, run):
    with client.store.read() as tx:
        return whole_run(tx, run.id)


def now(client):
    with client.store.read() as tx:
        return tx.now


@pytest.mark.parametrize("after", [None, timedelta(minutes=5)])
def test_it_is_one_statement_and_has_the_stores_time(client, statements, after):
    client._enqueuer._ahead -= 60 * SECOND
    before = now(client)
    statements.clear()
    run = client.enqueue("job", {"b": 2}, after=after, priority=3)
    assert len(statements) == 1
    row, delay = row_of(client, run), 300 * SECOND if after else 0
    assert before <= row.created_at <= now(client)
    assert row.scheduled_for == (row.next_action_at or row.ready_at) == row.created_at + delay
    assert (run.created, row.priority, run.record().data) == (True, 3, {"a": 1, "b": 2})


@pytest.mark.parametrize("hours", [-2, 2])
def test_a_wrong_estimate_of_the_time_is_replaced(client, statements, hours):
    client._enqueuer._ahead += hours * 3600 * SECOND
    first = client.enqueue("job")
    statements.clear()
    second = client.enqueue("job")
    assert len(statements) == 1
    assert [run.id for run in client.runs(state="pending")] == [second.id, first.id]
    assert first.id < second.id


def test_a_change_to_the_job_holds_from_the_next_call(client, postgres_url):
    with Scheduler(postgres_url) as other:
        other.add_job("job", "work", data={"a": 2})
        assert client.enqueue("job").record().data == {"a": 2}
        other.add_job("job", "work", data={"a": 2}, queue="other")
        assert row_of(client, client.enqueue("job")).queue == "other"
        other.add_job("job", "work", overlap="wait")
        assert [client.enqueue("job").record().state for _ in range(2)] == ["waiting"] * 2


def test_in_a_callers_transaction_it_rolls_back_and_sees_that_ones_changes(client, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        client.enqueue("job", connection=connection)
        client.add_job("job", "work", data={"a": 2}, connection=connection)
        client.enqueue("job", connection=connection)
        connection.rollback()
        assert client.runs(state="pending") == []
        runs = [client.enqueue("job", connection=connection) for _ in range(2)]
    assert [run.record().data for run in runs] == [{"a": 1}] * 2


def test_a_removed_job_is_refused(client):
    client.remove_job("job")
    with pytest.raises(NotFound):
        client.enqueue("job")


def test_a_call_that_the_old_job_refused_is_judged_by_the_new_one(client):
    client.add_job("job", publish={"routing_key": "out"})
    client.enqueue("job")
    client.add_job("job", "work")
    assert row_of(client, client.enqueue("job", queue="other")).queue == "other"


def test_a_handler_that_has_become_ambiguous_is_refused(client):
    client.enqueue(work)
    client.add_job("careful", work, retries=9)
    with pytest.raises(InvalidInput, match="is run by 'careful'"):
        client.enqueue(work)


def test_a_connection_that_died_while_idle_is_replaced(client, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(OTHER_SESSIONS)
    run = client.enqueue("job")
    assert [each.id for each in client.runs(state="pending")] == [run.id]


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_statement_whose_answer_is_lost_makes_one_run(client, monkeypatch, has_ended):
    insert = guessed_runs.insert

    def unanswered(tx, run, job):
        assert insert(tx, run, job)
        if has_ended:
            client.cancel(run.id)
        raise StoreUnavailable("the connection was lost")

    monkeypatch.setattr(guessed_runs, "insert", unanswered)
    run = client.enqueue("job")
    newest, _ = client.runs()
    assert (newest.id, newest.state) == (run.id, "cancelled" if has_ended else "pending")


def test_a_statement_that_arrives_after_its_run_has_ended_stores_nothing(client, monkeypatch):
    held_up = []

    def delayed(tx, run, job):
        held_up.extend([run, job])
        raise StoreUnavailable("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(guessed_runs, "insert", delayed)
        client.cancel(client.enqueue("job"))
    with client.store.write_at_once() as tx:
        assert not guessed_runs.insert(tx, *held_up)
