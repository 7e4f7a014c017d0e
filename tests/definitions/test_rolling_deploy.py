"""A rolling deploy and a rollback under load, with real workers, RabbitMQ and PostgreSQL."""

import math
import signal
import threading
from collections import Counter
from contextlib import ExitStack
from itertools import count, pairwise

import pytest

from dispatcher import Cron, Scheduler
from tests.cli.support import DISPATCHER, Background
from tests.support.waiting import wait_until

MODULE = """
from consumers import Context, handler

def mark(context):
    with open({marks!r}, "a") as file:
        file.write(context.run_id + "\\n")

@handler(cron="*/{period} * * * * ?", misfire="fire_all", data={{"{unit}": 3}}, retries={retries})
def tidy(context: Context, {unit}: int):
    mark(context)

@handler(retries={retries})
def send(context: Context, order: int{more}):
    mark(context)
"""
OLD = {"period": 1, "unit": "days", "retries": 0, "more": ""}
NEW = {"period": 2, "unit": "hours", "retries": 2, "more": ", note: str = ''"}
MOST_CALLS = 3000
PATIENCE = 120


def due_seconds(edges):
    return {
        second
        for (first, last), code in zip(pairwise(edges), (OLD, NEW, OLD), strict=True)
        for second in range(math.floor(first) + 1, math.floor(last) + 1)
        if second % code["period"] == 0
    }


@pytest.mark.timeout(600)
def test_it_loses_and_doubles_no_fire_and_fails_no_run(
    postgres_url, amqp_url, namespace, tmp_path, monkeypatch
):
    marks, numbers = tmp_path / "marks", count()

    def start(code):
        folder = tmp_path / f"worker-{next(numbers)}"
        folder.mkdir()
        (folder / "shop.py").write_text(MODULE.format(marks=str(marks), **code))
        monkeypatch.chdir(folder)
        options = ["--pool", "thread", "--broker", amqp_url, "--namespace", namespace]
        worker = Background([DISPATCHER, "worker", "shop", *options], folder / "log")
        stack.callback(worker.close)
        pid = worker.process.pid
        wait_until(lambda: any(each.pid == pid for each in scheduler.workers()), PATIENCE)
        return worker

    def wait_for_runs(code):
        """Wait until this code stands, and both of its jobs have run again."""
        wait_until(lambda: retries() == [code["retries"]] * 2, PATIENCE)
        since = scheduler.changes("shop.tidy")[0].changed_at
        wait_until(
            lambda: scheduler.runs(job="shop.tidy", state="succeeded", since=since), PATIENCE
        )

    def retries():
        return [job.options["retries"] for job in scheduler.jobs()]

    def enqueue_steadily():
        while len(calls) < MOST_CALLS and not done.wait(0.03):
            calls.append(scheduler.enqueue("shop.send", {"order": len(calls)}))

    def unfinished():
        return scheduler.runs(state=["waiting", "pending", "queued", "running"])

    with ExitStack() as stack:
        scheduler = stack.enter_context(Scheduler(postgres_url, amqp_url, namespace=namespace))
        scheduler.start()
        workers = [start(OLD), start(OLD)]
        wait_for_runs(OLD)
        calls, done, load = [], threading.Event(), threading.Thread(target=enqueue_steadily)
        load.start()
        stack.callback(load.join)
        stack.callback(done.set)

        for before, after in ((OLD, NEW), (NEW, OLD)):
            for _ in range(2):
                workers.append(start(after))
                assert retries() == [before["retries"]] * 2
                # Both releases are running now, and only one of them takes this argument.
                noted = scheduler.enqueue_many("shop.send", [{"order": 0, "note": "new"}] * 20)
                for run in noted:
                    run.result(f"{PATIENCE}s")
                assert workers.pop(0).end(signal.SIGTERM) == 0
            wait_for_runs(after)

        done.set()
        load.join()
        # A stated trigger wins, so this ends the fires at a known instant.
        scheduler.add_trigger("shop.tidy", "shop.tidy", Cron("0 0 0 1 1 ? 2099"))
        wait_until(lambda: not unfinished(), PATIENCE)
        runs = scheduler.runs(limit=100_000)
        log = [each for each in reversed(scheduler.changes("shop.tidy")) if each.kind == "trigger"]

    assert [each.action for each in log] == ["added", "changed", "changed", "changed"]
    fired = Counter(run.scheduled_for.timestamp() for run in runs if run.trigger)
    edges = [each.changed_at.timestamp() for each in log]
    # A change takes effect a moment after its logged time, when it has locked the trigger.
    early, late = due_seconds(edges), due_seconds([edges[0], *(at + 2 for at in edges[1:])])
    assert early & late <= fired.keys() <= early | late
    assert set(fired.values()) == {1}
    assert len([run for run in runs if not run.trigger]) == len(calls) + 80
    assert {run.state for run in runs} == {"succeeded"}
    ran = Counter(marks.read_text().split())
    assert {ran[run.id] for run in runs} == {1}
