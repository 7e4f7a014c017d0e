"""A project's own tests, in project/cases, pass under each runner and spare the real store."""

import re
import sqlite3
from contextlib import closing

import psycopg
import pytest

from dispatcher import Scheduler

CASES = ("cases.kit", "cases.backend")
PYTEST = ("-m", "pytest", "-q", "cases/kit.py", "cases/backend.py", "cases/fixtures.py")


def passed(output):
    return int(re.search(r"(?<=^Ran )\d+|\d+(?= passed)", output, re.MULTILINE)[0])


def test_djangos_runner_in_parallel_on_sqlite_in_memory(project):
    assert passed(project.manage("test", "--parallel", "2", *CASES)) > 30
    assert not (project.folder / "real.db").exists()


def test_sqlite_files_are_cloned_with_their_store(project):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db", "TEST": {"NAME": "t.db"}}
    project.settings["DATABASES"] = {"default": database}
    assert passed(project.manage("test", "--parallel", "2", "--keepdb", "cases.kit")) > 10
    with closing(sqlite3.connect(project.folder / "t_2.db")) as clone:
        assert clone.execute("SELECT count(*) FROM dispatcher_meta").fetchone() == (1,)


def test_pytest_on_postgres_without_migrations_and_then_with_the_database_kept(
    project, postgres_url
):
    project.use_postgres(postgres_url)
    assert passed(project.run(*PYTEST, "--no-migrations", "--reuse-db")) > 40
    assert passed(project.manage("test", "--keepdb", "cases.kit.WithoutKit")) == 1
    # This one clones the database and drops them all, which no connection of ours may hinder.
    assert passed(project.manage("test", "--noinput", "--parallel", "2", "cases.kit")) > 10
    with psycopg.connect(postgres_url) as real:
        assert real.execute("SELECT to_regclass('dispatcher.dispatcher_meta')").fetchone() == (
            None,
        )


def test_a_run_with_no_test_database_cannot_reach_the_real_store(project):
    (project.folder / "careless.py").write_text("""
import unittest
from shop import jobs
from dispatcher.testing import ManualScheduler

class Careless(unittest.TestCase):
    def test_with_the_kit(self):
        with ManualScheduler():
            jobs.note.enqueue("a")

    def test_without_it(self):
        jobs.note.enqueue("b")
""")
    project.manage("migrate")
    with Scheduler(project.folder / "real.db") as real:
        real.add_job("kept", "shop.jobs.note")
        output = project.manage("test", "careless", status=1)
        assert "errors=1" in output
        assert "may not use the real store" in output

        project.settings["DISPATCHER"] = {"DB": "real.db"}
        assert passed(project.manage("test", "careless")) == 2
        assert ([job.key for job in real.jobs()], real.runs()) == (["kept"], [])


@pytest.mark.timeout(900)
def test_django_6(project, python_with_django_6, postgres_url):
    project.python = python_with_django_6
    assert project.manage("--version").startswith("6.")
    assert passed(project.manage("test", "--parallel", "2", *CASES)) > 30
    project.use_postgres(postgres_url)
    assert passed(project.run("-m", "pytest", "-q", "cases/fixtures.py")) == 5
    assert passed(project.run("-m", "unittest", "cases.real_store")) > 5
