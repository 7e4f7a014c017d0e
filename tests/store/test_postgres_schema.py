"""Which PostgreSQL schema a store lives in. No search path leads to it here."""

import secrets
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import Column, Integer, MetaData, Table, make_url

from dispatcher import InvalidInput, Scheduler
from tests.support import sample_handlers  # noqa: F401
from tests.support.servers import fresh_database
from tests.support.sqlalchemy_engine import engine_for


@pytest.fixture
def url(postgres_server):
    with fresh_database(postgres_server, search_path="public") as made:
        yield made


@pytest.fixture
def admin(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def role(admin, url):
    """The name and URL of a role with no rights of its own."""
    name = f"role_{secrets.token_hex(6)}"
    admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'")
    admin.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    yield name, make_url(url).set(username=name, password=name).render_as_string(False)
    admin.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


def schemas(admin):
    found = admin.execute("SELECT schemaname FROM pg_tables WHERE tablename ~ '^dispatcher_'")
    return {name for (name,) in found}


def store_id(url, **options):
    with Scheduler(url, **options) as scheduler:
        return scheduler.store.id


@pytest.mark.parametrize("schema", [None, "Shop jobs"])
def test_a_new_store_works_in_its_own_schema_whatever_the_search_path(url, admin, schema):
    with Scheduler(url, "embedded", schema=schema) as scheduler:
        scheduler.add_job("j", "note", overlap="wait")
        scheduler.start()
        admin.execute("SET search_path = ''")
        with admin.transaction():
            run = scheduler.enqueue("j", connection=admin)
            scheduler.enqueue("j", key="k", after="1h", connection=admin)
            assert scheduler.cancel(key="k", connection=admin) == "cancelled"
        assert run.result("60s") == {}
        assert {each.state for each in scheduler.runs()} == {"succeeded", "cancelled"}
        assert admin.execute("SHOW search_path").fetchone() == ('""',)
    assert schemas(admin) == {schema or "dispatcher"}


def test_an_applications_alembic_sees_none_of_our_tables(url):
    from alembic.autogenerate import compare_metadata
    from alembic.runtime.migration import MigrationContext

    store_id(url)
    orders = Table("orders", MetaData(), Column("id", Integer))
    with closing(engine_for(url).connect()) as connection:
        changes = compare_metadata(MigrationContext.configure(connection), orders.metadata)
        connection.invalidate()
    assert [(kind, table.name) for kind, table in changes] == [("add_table", "orders")]


def test_stores_in_different_schemas_are_apart(url):
    with Scheduler(url, schema="a") as first, Scheduler(url) as second:
        first.add_job("j", "note")
        assert second.jobs() == []
        assert store_id(f"{url}?schema=a", create=False) == first.store.id != second.store.id


@pytest.mark.parametrize(("schema", "path"), [("public", "public"), ("public", "x"), ("x", "x")])
def test_a_store_that_was_made_elsewhere_stays_there_and_is_found(url, admin, schema, path):
    made = store_id(url, schema=schema)
    assert store_id(f"{url}?options=-csearch_path%3D{path}") == made
    assert schemas(admin) == {schema}


def test_two_stores_that_could_each_be_meant_are_named(url):
    store_id(url)
    store_id(url, schema="public")
    with pytest.raises(InvalidInput, match=r"'dispatcher' and 'public'.*\?schema=NAME"):
        store_id(url)


def test_a_role_that_may_create_only_tables_uses_the_schema_that_it_has(admin, role):
    name, url = role
    admin.execute(f"GRANT CREATE ON SCHEMA public TO {name}")
    with pytest.raises(InvalidInput, match=f'CREATE SCHEMA "jobs" AUTHORIZATION "{name}"'):
        store_id(url, schema="jobs")
    assert store_id(url) == store_id(url, create=False)
    assert schemas(admin) == {"public"}


def test_a_role_that_may_create_nothing_is_told_what_to_ask_for(admin, role):
    with pytest.raises(InvalidInput, match="may not create a store") as refusal:
        store_id(role[1])
    admin.execute(str(refusal.value).partition("run: ")[2])
    store_id(role[1])
    assert schemas(admin) == {"dispatcher"}


@pytest.mark.parametrize(
    ("db", "schema", "message"),
    [
        ("postgresql://127.0.0.1/db", "", "not a valid name"),
        ("postgresql://127.0.0.1/db", 'a"; --', "not a valid name"),
        ("postgresql://127.0.0.1/db", "a" * 64, "not a valid name"),
        ("postgresql://127.0.0.1/db?schema=pg_x", None, "not a valid name"),
        ("postgresql://127.0.0.1/db?schema=a", "b", "give only one"),
        ("memory", "a", "SQLite has none"),
    ],
)
def test_a_bad_schema_is_refused(db, schema, message):
    with pytest.raises(InvalidInput, match=message):
        Scheduler(db, schema=schema)
