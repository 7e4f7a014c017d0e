"""`migrate`, on stores that the last release wrote and may still have open."""

import json
import secrets
from collections import Counter
from contextlib import closing, suppress

import psycopg
import pytest
from sqlalchemy import Engine, event, make_url, text

from dispatcher import InvalidInput, Scheduler
from dispatcher.common.errors import StoreBusy
from dispatcher.store import migrations
from dispatcher.store.store import Store
from tests.compatibility.test_release import only_fields_of
from tests.support.sqlalchemy_engine import engine_for
from tests.support.waiting import wait_until

# The first test to use an environment may have to download it.
pytestmark = [pytest.mark.timeout(600), pytest.mark.usefixtures("deployment")]
on_postgres = pytest.mark.parametrize("db_url", ["postgres"], indirect=True)

ONE_RUN = "import dispatcher as d; s = d.Scheduler(); s.add_job('j', 'echo'); s.enqueue('j')"


def query(url, sql):
    engine = engine_for(url)
    with engine.connect() as connection:
        rows = connection.execute(text(sql)).all()
    engine.dispose()
    return rows


def test_runs_in_every_state_are_kept_and_finish_once(release, current, tmp_path):
    ids = json.loads(release.program("fill_every_state.py"))
    before = json.loads(release.program("show_store.py"))
    states = {run["id"]: run["state"] for run in before["runs"]}
    assert len(set(states.values())) == 9
    assert any(run["until"] for run in before["runs"])

    current.command("migrate")
    assert only_fields_of(before, json.loads(current.program("show_store.py"))) == before

    release.start("worker", "jobs", "--pool", "thread")
    with Scheduler() as scheduler:
        scheduler.resume("paused")
        scheduler.start()
        unfinished = ("waiting", "pending", "queued", "running")
        wait_until(lambda: not scheduler.runs(state=unfinished), 120)
        ended = {name: scheduler.get_run(run_id).state for name, run_id in ids.items()}

    expected = dict.fromkeys(ids, "succeeded")
    expected |= {name: "cancelled" for name in ids if name.startswith("cancelled")}
    expected |= {name: name for name in ("failed", "skipped", "delivered")}
    expected["awaiting a reply"] = "failed"
    assert ended == expected
    ran = {ids[name]: 1 for name in ids if expected[name] == "succeeded" and name != "succeeded"}
    assert Counter((tmp_path / "marks").read_text().split()) == ran


def test_a_migration_that_stops_at_any_commit_goes_on_from_there(release, db_url):
    release.program("fill_every_state.py")
    before = sorted(query(db_url, "SELECT id, state FROM dispatcher_runs"))
    written, stopped_at, refusals = [], set(), set()

    def note_write(connection, cursor, statement, *_):
        if statement.startswith(("INSERT", "ALTER", "CREATE")):
            written.append(statement)

    def stop_once(connection):
        # Each transaction that writes is rolled back the first time that it is tried.
        step = tuple(written)
        written.clear()
        if step and step not in stopped_at:
            stopped_at.add(step)
            connection.connection.rollback()
            raise KeyboardInterrupt

    listeners = [("before_cursor_execute", note_write), ("commit", stop_once)]
    for each in listeners:
        event.listen(Engine, *each)
    try:
        for _ in range(20):
            with closing(Store(db_url, create=False)) as store:
                with suppress(KeyboardInterrupt):
                    store.migrate()
                    break
                with pytest.raises(InvalidInput, match="`dispatcher migrate`") as refusal:
                    store.open()
                refusals.add("partly migrated" in str(refusal.value))
    finally:
        for each in listeners:
            event.remove(Engine, *each)

    # These are the change of tables, a batch for each unfinished state, and the last step.
    assert (len(stopped_at), refusals) == (6, {False, True})
    both = "SELECT id, state FROM dispatcher_history UNION ALL "
    assert sorted(query(db_url, both + "SELECT id, state FROM dispatcher_live_runs")) == before
    assert query(db_url, "SELECT id FROM dispatcher_history WHERE finished_at IS NULL") == []
    with Scheduler(create=False) as scheduler:
        assert len(scheduler.runs()) == len(before)


def test_an_application_that_is_still_open_fails_plainly(release, current, db_url):
    application = release.converse("stay_open.py")
    assert application.stdout.readline() == "ready\n"
    assert "run `dispatcher migrate`" in current.refusal("runs")
    current.command("migrate")

    errors = json.loads(application.communicate("\n", timeout=120)[0])
    advice = "has been migrated, so upgrade dispatcher-mq"
    assert advice in errors.pop("start")
    # SQLite can't put our words into the error.
    words = "no such table: dispatcher_runs" if db_url.startswith("sqlite") else advice
    assert {name: error for name, error in errors.items() if words not in str(error)} == {}
    assert "upgrade dispatcher-mq" in release.refusal("runs")
    with Scheduler() as scheduler:
        assert [run.state for run in scheduler.runs()] == ["pending"] * 20


def test_a_running_scheduler_must_be_stopped_first(release, current, db_url):
    release.python(ONE_RUN)
    scheduler = release.start("run")
    [(name,)] = wait_until(lambda: query(db_url, "SELECT id FROM dispatcher_nodes"), 60)
    line = current.refusal("migrate")
    assert "a scheduler is still running" in line
    assert name in line
    assert query(db_url, "SELECT * FROM dispatcher_version") == [("0001",)]

    scheduler.terminate()
    scheduler.wait(60)
    assert "from schema version 1 to 2" in current.command("migrate")


@on_postgres
def test_it_names_a_transaction_that_is_in_the_way_and_lets_others_pass(
    release, db_url, monkeypatch
):
    release.python(ONE_RUN)
    monkeypatch.setattr(migrations, "TRIES", 2)
    said = []
    with (
        closing(Store(db_url, create=False)) as store,
        psycopg.connect(db_url, application_name="report") as holder,
    ):
        holder.execute("SELECT FROM dispatcher_runs")
        named = rf"process {holder.info.backend_pid} .*'report'.*end that transaction"
        with pytest.raises(StoreBusy, match=named):
            store.migrate()

        def say(line):
            said.append(line)
            if line.startswith("Waiting"):
                release.python(ONE_RUN)
                holder.rollback()

        assert store.migrate(say) == (1, 2)
    assert "Moved 2 of 2 unfinished runs." in said


@on_postgres
def test_the_store_stays_in_its_schema_and_roles_keep_their_rights(release, current, db_url):
    release.python(ONE_RUN)
    role = f"role_{secrets.token_hex(6)}"
    with psycopg.connect(db_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{role}'")
        try:
            rights = "SELECT, INSERT, UPDATE, DELETE"
            admin.execute(f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {role}")
            admin.execute(f"ALTER ROLE {role} SET search_path = elsewhere")
            current.command("migrate")
            url = make_url(db_url).set(username=role, password=role).render_as_string(False)
            with Scheduler(url) as scheduler:
                scheduler.enqueue("j")
                assert len(scheduler.runs()) == 2
        finally:
            admin.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
        assert admin.execute("SELECT to_regnamespace('dispatcher')").fetchone() == (None,)
