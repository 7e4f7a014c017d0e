"""Definitions and pauses in a caller's transaction, and a first enqueue inside one."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import make_url

from consumers import handler
from dispatcher import Every, InvalidInput
from tests.engine.scripted_cluster import Scripted

on_postgres = pytest.mark.parametrize("db_url", ["postgres"], indirect=True)


@pytest.fixture
def connection(db_url, any_fleet):
    is_sqlite = db_url.startswith("sqlite")
    made = sqlite3.connect(make_url(db_url).database) if is_sqlite else psycopg.connect(db_url)
    with closing(made):
        yield made


def everything(api):
    return api.jobs(), api.triggers(), api.calendars(), api.pauses(), api.runs()


def test_each_change_commits_or_rolls_back_with_the_caller(any_fleet, connection):
    api, mine = any_fleet.api, {"connection": connection}
    changes = [
        lambda: api.add_job("j", "shop.j", **mine),
        lambda: api.add_calendar("closed", weekdays="sun", **mine),
        lambda: api.add_trigger("t", "j", Every("1h"), **mine),
        lambda: api.schedule("shop.k", Every("1h"), **mine),
        lambda: api.apply({"jobs": {"j": {"handler": "shop.j", "retries": 1}}}, **mine),
        lambda: api.pause("j", **mine),
        lambda: api.resume("j", **mine),
        lambda: api.remove_trigger("t", **mine),
        lambda: api.remove_calendar("closed", **mine),
        lambda: api.remove_job("j", **mine),
    ]
    for change in changes:
        before = everything(api)
        change()
        connection.rollback()
        assert everything(api) == before
        with pytest.raises(InvalidInput, match="does not exist"):
            api.add_trigger("u", "missing", Every("1h"), **mine)
        change()
        connection.commit()
        assert everything(api) != before


@on_postgres
@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_first_enqueue_in_an_open_transaction_holds_up_no_other(any_fleet, connection, level):
    @handler(name="shop.send", queue="mail")
    def send(): ...

    connection.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
    mine = [any_fleet.api.enqueue(send, connection=connection) for _ in range(2)]
    other = any_fleet.api.enqueue(send)
    assert [run.id for run in any_fleet.api.runs()] == [other.id]
    connection.commit()
    assert [run.record().queue for run in mine] == ["mail", "mail"]


@on_postgres
@pytest.mark.parametrize("change", ["edit", "resume", "remove"])
def test_an_open_transaction_holds_up_no_other_job(any_fleet, connection, change):
    fleet, api = any_fleet, any_fleet.api
    for key in ("held", "free"):
        api.add_job(key, "shop.any", overlap="wait", max_concurrent=100)
    api.add_trigger("often", "free", Every("4s"))
    if change == "edit":
        api.add_job("held", "shop.any", overlap="wait", retries=1, connection=connection)
    elif change == "resume":
        api.pause("held")
        api.resume("held", connection=connection)
    else:
        api.remove_job("held", connection=connection)

    held, _ = api.enqueue("held"), api.enqueue("free")
    fleet.wait(4)
    assert [run.state for run in api.runs(job="free")] == ["queued", "queued"]

    connection.commit()
    fleet.wait(2)
    assert held.record().state == "queued"


@on_postgres
@pytest.mark.parametrize("options", [{"overlap": "wait"}, {"ordered": True}])
def test_a_run_enqueued_while_its_job_is_being_removed_is_not_stranded(db_url, options):
    cluster = Scripted(db_url, **options)
    if "ordered" in options:
        cluster.enqueue_and_start()
        cluster.a_worker_finishes(0, "failed")
        cluster.reports_and_answers_flow()
    with psycopg.connect(db_url) as connection:
        cluster.api.remove_job("j", connection=connection)
        *_, last = cluster.api.enqueue_many("j", [{}, {}])
        cluster.settle()
        assert last.record().state == "waiting"

    cluster.take_all()
    cluster.finish_all()
    cluster.pass_seconds(2)
    assert (last.record().state, last.record().reason) == ("cancelled", "job_removed")
