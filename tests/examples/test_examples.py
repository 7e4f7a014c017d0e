import os
import signal
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

from dispatcher import Scheduler
from dispatcher.testing import ManualScheduler
from tests.cli.support import DISPATCHER, objects
from tests.examples.conftest import EXAMPLES
from tests.support.servers import PrivateRabbit
from tests.support.waiting import wait_until


def test_the_database_is_dumped_on_19_days_of_january_2027(example):
    example("database-dump", "jobs")
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript("CREATE TABLE items (name); INSERT INTO items VALUES ('tea')")
    new_york = ZoneInfo("America/New_York")
    with ManualScheduler(start=datetime(2027, 1, 1, tzinfo=new_york)) as scheduler:
        scheduler.apply("schedule.toml")
        scheduler.advance("31d")
        runs = scheduler.runs(state="succeeded")
    assert len(runs) == 19
    assert {f"{run.scheduled_for.astimezone(new_york):%H:%M}" for run in runs} == {"23:30"}
    dumps = sorted(Path("backups").iterdir())
    days = [*range(4, 9), *range(11, 16), *range(19, 23), *range(25, 30)]
    assert [dump.name for dump in dumps] == [f"2027-01-{day:02}.sql" for day in days]
    assert "'tea'" in dumps[-1].read_text()


def test_an_order_is_checked_after_two_hours_unless_confirmed_or_rolled_back(example):
    shop = example("order-check", "shop")
    with ManualScheduler("shop.db") as scheduler, closing(shop.connect()) as db:
        with db:
            tea = shop.place_order(scheduler, db, "tea")
            shop.place_order(scheduler, db, "cake")
        shop.place_order(scheduler, db, "never paid for")
        db.rollback()
        scheduler.advance("119m")
        with db:
            shop.confirm_order(scheduler, db, tea)
        statuses = "SELECT item, status FROM orders"
        assert dict(db.execute(statuses)) == {"tea": "confirmed", "cake": "placed"}
        scheduler.advance("1m")
        assert dict(db.execute(statuses)) == {"tea": "confirmed", "cake": "overdue"}
        assert sorted(run.state for run in scheduler.runs()) == ["cancelled", "succeeded"]


def test_the_shop_runs_as_a_script(example, spawn):
    example("order-check")
    assert spawn(sys.executable, "shop.py").end() == 0
    assert [run["state"] for run in objects("runs", "--db", "shop.db")] == ["waiting", "cancelled"]


def test_the_clean_up_carries_its_counter_across_a_restart(example):
    example("clean-up", "jobs")
    start = datetime(2027, 1, 10, 12, tzinfo=UTC)
    Path("uploads").mkdir()
    for name, days_old in {"a": 40, "b": 31, "c": 29, "new": 0}.items():
        Path("uploads", name).touch()
        os.utime(Path("uploads", name), ((start - timedelta(days=days_old)).timestamp(),) * 2)
    results = []
    for night in range(3):
        with ManualScheduler("store.db", start=start + timedelta(days=night)) as scheduler:
            scheduler.apply("schedule.toml")
            scheduler.advance("1d")
            results.append(scheduler.runs()[0].result)
    assert [(each["deleted"], each["total"]) for each in results] == [(2, 2), (1, 3), (0, 3)]
    assert os.listdir("uploads") == ["new"]


def test_the_quick_start_greets_until_ctrl_c(example, spawn):
    example("quick-start")
    script = Path("hello.py")
    assert 'Every("30s")' in script.read_text()
    script.write_text(script.read_text().replace('"30s"', '"100ms"'))
    hello = spawn(sys.executable, "hello.py").wait_for("Hello")
    wait_until(lambda: hello.output.count("Hello, world! It is") >= 3)
    assert hello.end(signal.SIGINT) == 0
    assert "Traceback" not in hello.output


def overlaps(runs):
    spans = sorted((run.started_at, run.finished_at) for run in runs if run.started_at)
    return any(later[0] < earlier[1] for earlier, later in pairwise(spans))


def test_each_overlap_policy_on_two_workers(example, spawn, amqp_url, namespace, monkeypatch):
    example("overlap")
    file = Path("schedule.toml")
    file.write_text(file.read_text().replace('"5s"', '"1s"').replace('y = "1s"', 'y = "200ms"'))
    monkeypatch.setenv("DISPATCHER_BROKER", amqp_url)
    monkeypatch.setenv("DISPATCHER_NAMESPACE", namespace)
    worker = (DISPATCHER, "worker", "jobs", "--pool", "thread", "--concurrency", "5")
    for started in [spawn(*worker), spawn(*worker)]:
        started.wait_for("is ready")
    with Scheduler("dispatcher.db") as scheduler:
        scheduler.start()
        scheduler.apply(file)
        wait_until(lambda: scheduler.get_trigger("tick").state == "finished", 90)
        wait_until(lambda: all(run.finished_at for run in scheduler.runs()), 90)
        allow, wait, skip, replace = (
            sorted(scheduler.runs(job=job), key=lambda run: run.scheduled_for)
            for job in ("allow", "wait", "skip", "replace")
        )

    assert [run.result for run in allow] == [run.result for run in wait] == ["done"] * 6
    assert overlaps(allow)
    assert not any(map(overlaps, (wait, skip, replace)))
    assert wait == sorted(wait, key=lambda run: run.started_at)
    assert {(run.state, run.reason) for run in skip} == {
        ("succeeded", None),
        ("skipped", "overlap"),
    }
    assert replace[-1].result == "done"
    # One that is overtaken before it starts is skipped instead.
    reasons = {run.reason for run in replace if run.state != "succeeded"}
    assert reasons in ({"replaced"}, {"replaced", "overlap"}, {"overlap"})
    assert len({run.worker for run in allow + wait}) == 2


def run_the_demo(spawn, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    demo = spawn(sys.executable, str(EXAMPLES / "demo" / "tour.py"))
    assert demo.end() == 0, demo.output
    assert "@handler(retries=3, cron=" in demo.output
    assert "$ python app.py\nHello, Ada!\nHello, Grace!\n" in demo.output
    table, _, why = demo.output.partition("$ dispatcher runs")[2].partition("$ dispatcher why")
    assert '"Still baking."' in table
    assert "(attempt 2) ZeroDivisionError" in table
    assert "after 2 attempts" in why
    return demo.output


def test_the_demo_needs_no_server_and_leaves_your_store_alone(spawn, monkeypatch, tmp_path):
    monkeypatch.setenv("DISPATCHER_DB", str(tmp_path / "mine.db"))
    assert "$ dispatcher dev" in run_the_demo(spawn, monkeypatch)
    assert not (tmp_path / "mine.db").exists()


def test_the_demo_leaves_nothing_on_your_broker(spawn, monkeypatch):
    with PrivateRabbit() as rabbit:
        monkeypatch.setenv("DISPATCHER_BROKER", rabbit.url)
        assert run_the_demo(spawn, monkeypatch).count("$ dispatcher worker") == 2
        left = rabbit.ctl("list_queues", "name") + rabbit.ctl("list_exchanges", "name")
    assert "dispatcher-demo" not in left
