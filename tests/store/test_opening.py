"""Finding, creating and migrating a store."""

import socket
import subprocess
import sys

import psycopg
import pytest
from sqlalchemy import make_url, text

from dispatcher import InvalidInput, Scheduler, StoreUnavailable
from dispatcher.store import store as store_module
from dispatcher.store.schema import SCHEMA_VERSION, metadata
from dispatcher.store.store import Store
from tests.support.sqlalchemy_engine import engine_for

SHAPE = {
    "sqlite": """
        SELECT m.name, c.name, c.type, c."notnull", c.pk
        FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.name != 'dispatcher_version'
        UNION ALL SELECT tbl_name, name, replace(sql, '"', ''), 0, 0 FROM sqlite_master
        WHERE type = 'index' AND sql IS NOT NULL""",
    "postgresql": """
        SELECT table_name, column_name, concat(data_type, collation_name, column_default),
               is_nullable
        FROM information_schema.columns
        WHERE table_schema = 'dispatcher' AND table_name != 'dispatcher_version'
        UNION ALL SELECT tablename, indexname, indexdef, '' FROM pg_indexes
        WHERE schemaname = 'dispatcher' AND tablename != 'dispatcher_version'""",
}


@pytest.fixture
def engine(db_url):
    made = engine_for(db_url)
    yield made
    made.dispose()


def test_the_migrations_make_exactly_the_schema(db_url, engine):
    store = Store(db_url, create=False)
    assert store.migrate() == (None, SCHEMA_VERSION)
    assert store.migrate() == (SCHEMA_VERSION, SCHEMA_VERSION)
    store.close()
    with engine.begin() as connection:
        migrated = set(connection.execute(text(SHAPE[engine.name])))
        if engine.name == "postgresql":
            connection.execute(text("SET LOCAL search_path = dispatcher"))
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert migrated == set(connection.execute(text(SHAPE[engine.name])))
    assert any("dispatcher_live_timer" in row for row in migrated)


def test_a_newer_or_older_store_says_what_to_do(db_url, engine, monkeypatch):
    Scheduler(db_url).jobs()
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "SCHEMA_VERSION", SCHEMA_VERSION + 1)
        with pytest.raises(InvalidInput, match="run `dispatcher migrate`"):
            Scheduler(db_url).jobs()
    with engine.begin() as connection:
        connection.execute(text("UPDATE dispatcher_version SET version_num = '9999'"))
        connection.execute(text("UPDATE dispatcher_meta SET oldest_schema = 9998"))
    for attempt in (lambda: Scheduler(db_url).jobs(), Store(db_url, create=False).migrate):
        with pytest.raises(InvalidInput, match=r"version 9999.*upgrade dispatcher-mq"):
            attempt()


def test_several_processes_can_create_one_store_at_once(db_url):
    script = (
        "import sys, dispatcher, dispatcher.store.migrations; print(flush=True); input(); "
        "print(dispatcher.Scheduler(sys.argv[1]).store.id)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", script, db_url], **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    ids = {racer.communicate(timeout=60)[0] for racer in racers}
    assert ([racer.returncode for racer in racers], len(ids)) == ([0, 0, 0], 1)


def test_sqlite_is_in_wal_mode_with_full_sync(sqlite_url):
    with Store(sqlite_url).write() as tx:
        assert tx.cursor.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert tx.cursor.execute("PRAGMA synchronous").fetchone() == (2,)


def test_looking_creates_nothing(tmp_path):
    with pytest.raises(InvalidInput, match="there is no store"):
        Scheduler(tmp_path / "absent.db", create=False).jobs()
    assert list(tmp_path.iterdir()) == []


def test_another_kind_of_file_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "schedule.toml").write_text("[jobs]\n" * 100)
    with pytest.raises(InvalidInput, match="is not a SQLite database"):
        Scheduler(path)
    assert path.read_text() == "[jobs]\n" * 100


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:s3cret@127.0.0.1/db",
        "postgresql:/me:s3cret@127.0.0.1/db",
        "postgresql://me:s3cret@127.0.0.1:port/db",
        "postgresql://me:p@s3cret@127.0.0.1/db",
        "postgresql://me:p@s3cret?z@127.0.0.1/db",
        "postgresql://me:s3cret@127.0.0.1/db?port=x",
        "postgresql://me:s3cret@127.0.0.1:1,127.0.0.1:port/db",
        "postgresql://me:s3cret@127.0.0.1,/db",
        "host=127.0.0.1 password=s3cret",
        "host=127.0.0.1 dbname=shop",
        ":memory:",
        5,
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(InvalidInput) as refusal:
        Scheduler(url)
    assert "s3cret" not in str(refusal.value)


def test_a_missing_database_or_server_is_one_clear_line(postgres_server):
    url = make_url(postgres_server)
    with pytest.raises(InvalidInput, match='"absent" does not exist'):
        Scheduler(url.set(database="absent").render_as_string(hide_password=False)).jobs()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(StoreUnavailable, match="check the address") as failure:
            Scheduler(f"postgres://me:s3cret@127.0.0.1:{unused.getsockname()[1]}/db").jobs()
    assert "s3cret" not in str(failure.value)
    assert "\n" not in str(failure.value)


def test_cut_connections_are_replaced_unnoticed(postgres_url):
    scheduler = Scheduler(postgres_url)
    scheduler.add_job("j", "note")
    with psycopg.connect(postgres_url) as other:
        other.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid != pg_backend_pid()"
        )
    assert scheduler.enqueue("j").record().state == "pending"
