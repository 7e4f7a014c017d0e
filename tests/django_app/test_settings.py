"""Django's settings choose the store, `migrate` makes it, and calls join `atomic()`."""

import json
import secrets

import psycopg
import pytest

from dispatcher import Scheduler
from dispatcher.store.schema import SCHEMA_VERSION
from tests.compatibility import environments
from tests.support.postgres import PrivatePostgres

ENQUEUE = """
import django; django.setup()
from django.db import transaction
from shop.jobs import note
with transaction.atomic(): note.enqueue("joined")
note.enqueue("apart")
"""
WITH_PSYCOPG2 = """
import sys, unittest
sys.modules["psycopg"] = None
from django.db.backends.postgresql.base import Database
assert Database.__name__ == "psycopg2"
del sys.modules["psycopg"]
unittest.main("cases.real_store")
"""
CHECK_EACH = """
import django, json, sys; django.setup()
from django.core.checks import run_checks
from django.test import override_settings
for settings in json.loads(sys.argv[1]):
    with override_settings(**settings):
        print(json.dumps([f"{each.id} {each.msg}" for each in run_checks()]))
"""
SHOW_RETENTIONS = """
import django, sys; django.setup()
from django.core.management import call_command
from dispatcher import Scheduler
Scheduler.jobs = lambda self, *_, **__: sys.exit(print(*(
    kept.days for kept in (self.runtime.retention, self.runtime.failed_retention) if kept
)))
call_command("dispatcher", "jobs")
"""
SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db"}


def count_runs(db):
    with Scheduler(db, create=False) as scheduler:
        return len(scheduler.runs())


def test_calls_join_transactions_on_sqlite(project):
    assert "Ran 10 tests" in project.run("-m", "unittest", "cases.real_store")


def test_calls_join_transactions_on_a_pool_of_connections(project, postgres_url):
    options = {"pool": True, "server_side_binding": True, "isolation_level": 2}
    project.use_postgres(postgres_url, OPTIONS=options)
    assert "Ran 10 tests" in project.run("-m", "unittest", "cases.real_store")


def test_calls_join_transactions_with_psycopg2(project, postgres_url):
    project.use_postgres(postgres_url)
    assert "Ran 10 tests" in project.run("-c", WITH_PSYCOPG2)


def test_a_service_a_socket_and_a_role_reach_the_store(project):
    with PrivatePostgres({"unix_socket_directories": "."}) as server:
        role = f"the owner {secrets.token_hex(2)}"
        with psycopg.connect(server.url, autocommit=True) as connection:
            connection.execute(f'CREATE ROLE "{role}"')
            connection.execute(f'ALTER DATABASE postgres OWNER TO "{role}"')
            (project.folder / "services").write_text(
                f"[shop]\nhost={server.folder / 'data'}\nport={server.port}\nuser=postgres\n"
                f"password={connection.info.password}\n"
            )
            project.variables["PGSERVICEFILE"] = "services"
            options = {"service": "shop", "assume_role": role, "options": "-c work_mem=5MB"}
            database = {"ENGINE": "django.db.backends.postgresql", "OPTIONS": options}
            project.settings = {"DATABASES": {"default": database}, "DISPATCHER": {"SCHEMA": "q"}}

            assert "service=shop" in project.manage("migrate")
            project.run("-c", ENQUEUE)

            owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'q'"
            assert connection.execute(owners).fetchall() == [(role,)]
        assert count_runs(f"{server.url}?schema=q") == 2


@pytest.mark.parametrize("given", [{"DATABASE": "other"}, {"DB": "other.db"}])
def test_the_store_can_be_elsewhere(project, given):
    databases = {"default": SQLITE, "other": SQLITE | {"NAME": "other.db"}}
    project.settings = {"DATABASES": databases, "DISPATCHER": given}
    project.manage("migrate", "--database", given.get("DATABASE", "default"))
    project.run("-c", ENQUEUE)
    assert count_runs(project.folder / "other.db") == 2


@pytest.mark.timeout(600)
def test_migrate_upgrades_a_store_of_the_last_release(project):
    make = "import dispatcher; dispatcher.Scheduler('real.db').add_job('old', 'shop.jobs.note')"
    environments.run(environments.with_release() / "bin/python", "-c", make, cwd=project.folder)

    [line] = project.manage("dispatcher", "jobs", status=1).splitlines()
    assert line.endswith("run `manage.py migrate`")
    output = project.manage("migrate")

    assert "Upgraded" in output
    # Without a migration for this version, `migrate --check` would say that nothing is due.
    assert f"store_schema_{SCHEMA_VERSION}... OK" in output
    assert "old" in project.manage("dispatcher", "jobs", "--settings", "settings", "--json")


def test_system_checks_name_each_mistake_and_its_fix(project):
    backend = {"BACKEND": "dispatcher.django.Backend", "OPTIONS": {"retrys": 1}}
    project.settings["DATABASES"] = {
        "default": SQLITE,
        "odd": {"ENGINE": "django.db.backends.dummy"},
    }
    mistakes = [
        ({"BROKR": "amqp://"}, "did you mean 'BROKER'"),
        ({"BROKER": "redis://user:secret@host"}, "amqp"),
        ({"RETENTION": "a while"}, "RETENTION"),
        ({"FAILED_RETENTION": "a while"}, "DISPATCHER['FAILED_RETENTION']"),
        ({"NAMESPACE": 7}, "give text"),
        ({"MODULES": "shop.jobs"}, "give a list"),
        ({"DATABASE": "defualt"}, "did you mean 'default'"),
        ({"DATABASE": "postgresql://user:secret@host"}, "give a URL as 'DB'"),
        ({"DB": "default"}, "use 'DATABASE'"),
        ({"DATABASE": "odd"}, "needs PostgreSQL or SQLite"),
        ("amqp://host", "not a dict"),
    ]
    cases = [({"DISPATCHER": given}, text) for given, text in mistakes]
    cases.append(({"TASKS": {"default": backend}}, "did you mean 'retries'"))
    cases.append(({"DISPATCHER_BROKER": "amqp://"}, 'write DISPATCHER = {"BROKER"'))
    cases.append(({"INSTALLED_APPS": ["shop"]}, 'add "dispatcher.django"'))

    output = project.run("-c", CHECK_EACH, json.dumps([{}, *(given for given, _ in cases)]))

    clean, *found = map(json.loads, output.splitlines())
    assert clean == []
    for [message], (_, text) in zip(found, cases, strict=True):
        assert text in message
    assert "secret" not in output


def test_commands_keep_runs_for_as_long_as_the_settings_say(project):
    project.settings["DISPATCHER"] = {"RETENTION": "2d", "FAILED_RETENTION": "90d"}
    project.manage("migrate")
    assert project.run("-c", SHOW_RETENTIONS).split() == ["2", "90"]


def test_a_missing_broker_or_app_is_named_as_django_spells_it(project):
    assert 'DISPATCHER["BROKER"]' in project.manage("dispatcher", "worker", status=1)
    project.settings["INSTALLED_APPS"] = ["shop"]
    assert 'add "dispatcher.django" to INSTALLED_APPS' in project.run("-c", ENQUEUE, status=1)


def test_starting_django_loads_no_database_library_of_ours(project):
    code = "import django, sys; django.setup(); import shop.jobs, shop.tasks; print(*sys.modules)"
    assert {"sqlalchemy", "pydantic", "pika"}.isdisjoint(project.run("-c", code).split())
