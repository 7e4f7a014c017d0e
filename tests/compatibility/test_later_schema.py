"""This release keeps working when a later one migrates the store, until something is removed."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import dispatcher
from dispatcher import InvalidInput, Scheduler
from dispatcher.store.schema import SCHEMA_VERSION
from tests.store.test_callers_transaction import plain_connection
from tests.support import sample_handlers  # noqa: F401

ADDS = """
def upgrade():
    op.create_table("dispatcher_trial", sa.Column("id", sa.Text(), primary_key=True))

def finish(begin, say):
    for table in ("meta", "jobs", "live_runs", "history", "nodes"):
        with begin() as connection:
            connection.exec_driver_sql(
                f"ALTER TABLE dispatcher_{table} ADD COLUMN trial integer NOT NULL DEFAULT 0"
            )
"""
REMOVES = f"""
def upgrade():
    op.execute("UPDATE dispatcher_meta SET oldest_schema = {SCHEMA_VERSION + 1}")
    op.execute("ALTER TABLE dispatcher_live_runs DROP COLUMN alone")
"""
MOST_RUNS = 5000


@pytest.fixture
def migrate_to_later(tmp_path, db_url):
    """Run `dispatcher migrate` from a copy of the package that has one more migration."""
    package = shutil.copytree(Path(dispatcher.__file__).parent, tmp_path / "later" / "dispatcher")
    with open(package / "store/schema.py", "a") as schema:
        schema.write("SCHEMA_VERSION += 1\n")

    def migrate(source):
        (package / "store/migrations/versions/trial.py").write_text(
            "import sqlalchemy as sa\nfrom alembic import op\n"
            f"revision, down_revision = '{SCHEMA_VERSION + 1:04}', '{SCHEMA_VERSION:04}'\n{source}"
        )
        command = [sys.executable, "-m", "dispatcher", "migrate", "--db", db_url]
        variables = {**os.environ, "PYTHONPATH": str(package.parent)}
        said = subprocess.check_output(command, cwd=package.parent, env=variables, timeout=100)
        assert f"from schema version {SCHEMA_VERSION} to {SCHEMA_VERSION + 1}" in said.decode()

    return migrate


def test_work_goes_on_through_a_migration_that_only_adds(db_url, migrate_to_later):
    with (
        Scheduler(db_url, "embedded") as scheduler,
        closing(plain_connection(db_url)) as connection,
        ThreadPoolExecutor(1) as pool,
    ):
        scheduler.add_job("j", "note")
        scheduler.start()
        runs = []

        def work():
            for given in (None, connection) * 5:
                runs.append(scheduler.enqueue("j", {"n": len(runs)}, connection=given))
                connection.commit()
            runs[-1].result("60s")

        work()
        migration = pool.submit(migrate_to_later, ADDS)
        while not migration.done() and len(runs) < MOST_RUNS:
            work()
        migration.result()
        work()
        assert [run.result("60s") for run in runs] == [{"n": n} for n in range(len(runs))]
        assert {run.record().attempt for run in runs} == {1}

        with Scheduler(db_url) as restarted:
            assert restarted.store.migrate() == (SCHEMA_VERSION + 1, SCHEMA_VERSION + 1)
            assert restarted.enqueue("j").result("60s") == {}


def test_a_store_that_has_removed_something_is_refused(db_url, migrate_to_later):
    with Scheduler(db_url) as running:
        running.add_job("j", "note")
        migrate_to_later(REMOVES)
        with pytest.raises(InvalidInput, match=r"no longer has the schema.*upgrade dispatcher-mq"):
            running.enqueue("j")
    with pytest.raises(InvalidInput, match=r"too new.*upgrade dispatcher-mq"):
        Scheduler(db_url).jobs()
