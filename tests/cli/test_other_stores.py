"""Two stores in one namespace hear the same workers, and only one fires what those declare."""

import pytest

from dispatcher import Scheduler
from dispatcher.engine import other_stores
from tests.cli.support import DISPATCHER
from tests.support.waiting import wait_until

JOBS = """
from consumers import handler

@handler(cron="0 3 * * *")
def nightly(): ...
"""
LEFT = "its triggers are left to another store"


@pytest.fixture
def start(folder, amqp_url, namespace, monkeypatch, request):
    monkeypatch.setenv("DISPATCHER_BROKER", amqp_url)
    monkeypatch.setenv("DISPATCHER_NAMESPACE", namespace)
    (folder / "jobs.py").write_text(JOBS)

    def started(db):
        scheduler = Scheduler(folder / db)
        request.addfinalizer(scheduler.shutdown)
        scheduler.start()
        return scheduler

    return started


def problems(scheduler):
    return " ".join(each.message for each in scheduler.doctor() if each.level == "problem")


def test_a_later_store_leaves_the_schedules_until_the_first_has_gone(start, spawn, monkeypatch):
    first = start("first.db")
    spawn(DISPATCHER, "worker", "jobs")
    wait_until(first.triggers)
    second = start("second.db")
    wait_until(lambda: LEFT in problems(second))
    assert (second.triggers(), problems(first)) == ([], "")
    first.shutdown()
    monkeypatch.setattr(other_stores, "REMEMBERED_SECONDS", 0)
    wait_until(second.triggers)
    assert problems(second) == ""

    monkeypatch.setattr(other_stores, "REMEMBERED_SECONDS", 60)
    first = start("first.db")
    wait_until(lambda: all("fires its triggers too" in problems(each) for each in (first, second)))
    assert first.triggers() and second.triggers()


def test_of_two_running_stores_one_takes_a_new_schedule(start, spawn):
    stores = [start("first.db"), start("second.db")]
    spawn(DISPATCHER, "worker", "jobs")
    wait_until(lambda: all(each.triggers() or LEFT in problems(each) for each in stores))
    assert sorted(len(each.triggers()) for each in stores) == [0, 1]


@pytest.mark.parametrize("is_alone", [False, True])
def test_dev_on_a_broker_adds_its_schedules_only_if_it_is_alone(start, spawn, folder, is_alone):
    if not is_alone:
        first = start("first.db")
        spawn(DISPATCHER, "worker", "jobs")
        wait_until(first.triggers)
    dev = spawn(DISPATCHER, "dev", "jobs", "--no-web", "--db", "dev.db")
    dev.wait_for("added trigger" if is_alone else LEFT)
    with Scheduler(folder / "dev.db") as scheduler:
        assert len(scheduler.triggers()) == is_alone
