"""The engine on its own threads and the real clock, over the in-process broker."""

import os
import subprocess
import sys
import threading

import pytest

from consumers import handler
from dispatcher import EngineFailed, Every, InvalidInput, Scheduler
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.engine.services.prune_history import PruneHistory
from tests.support import sample_handlers as handlers
from tests.support.waiting import wait_until

began, release = threading.Event(), threading.Event()


@handler(name="blocks")
def blocks():
    began.set()
    return release.wait(60)


def test_nothing_fires_before_start_or_in_standby(db_url):
    with Scheduler(db_url, "embedded") as scheduler:
        scheduler.schedule(handlers.note, Every("50ms"), queue="other")
        assert scheduler.runs() == []
        scheduler.start()
        wait_until(lambda: scheduler.runs(state="succeeded"))
        scheduler.standby()
        held, cursor = scheduler.enqueue("note"), scheduler.get_trigger("note").next_fire_at
        wait_until(lambda: any(node.standby for node in scheduler.workers()))
        assert scheduler.get_trigger("note").next_fire_at == cursor
        with pytest.raises(TimeoutError, match="still pending"):
            held.result(timeout="50ms")
        scheduler.start()
        assert held.result("30s") == {}
    assert [t.name for t in threading.enumerate() if t.name.startswith("dispatcher-fire")] == []


def test_shutdown_finishes_running_jobs_and_stores_their_results(db_url):
    began.clear(), release.clear()
    with Scheduler(db_url, "embedded") as scheduler:
        scheduler.start()
        run = scheduler.enqueue(blocks)
        assert began.wait(30)
        scheduler.listen(lambda event: release.set(), "scheduler.standby")
        scheduler.standby()
    assert run.record().result is True


def test_a_crash_loses_nothing(db_url, tmp_path):
    script = f"""
import os, time
from consumers import handler
from dispatcher import Scheduler

@handler(name="note")
def note(n):
    os._exit(9)

scheduler = Scheduler({db_url!r}, "embedded")
scheduler.enqueue_many(note, [{{"n": n}} for n in range(20)])
scheduler.start()
time.sleep(60)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    with Scheduler(db_url, "embedded") as scheduler:
        scheduler.start()
        wait_until(lambda: len(scheduler.runs(state="succeeded")) == 20)


def test_an_embedded_engine_shares_its_store_with_no_other(db_url):
    with Scheduler(db_url, "embedded") as first, Scheduler(db_url, InProcessBroker()) as second:
        first.start()
        with pytest.raises(EngineFailed, match="embedded scheduler cannot share"):
            second.start()
        first.shutdown()
        second.start()
        with pytest.raises(EngineFailed, match="embedded scheduler cannot share"):
            first.start()


def test_embedded_is_never_a_fallback():
    with pytest.raises(InvalidInput, match="no broker is set"):
        Scheduler("memory").start()
    with pytest.raises(InvalidInput, match="no store is set"):
        Scheduler(broker="embedded")


def test_a_service_that_dies_stops_the_whole_engine(monkeypatch):
    monkeypatch.setattr(PruneHistory, "step", lambda self: 1 / 0)
    with Scheduler("memory", "embedded") as scheduler:
        scheduler.start()
        with pytest.raises(EngineFailed, match="'prune_history' died: ZeroDivisionError"):
            scheduler.wait("30s")
        assert [node for node in scheduler.workers() if node.kind == "scheduler"] == []


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_scheduler_made_before_a_fork_works_in_the_children(db_url):
    with Scheduler(db_url, "embedded") as scheduler:
        scheduler.start()
        scheduler.enqueue(handlers.note).result("30s")
        children = []
        for number in range(3):
            if (pid := os.fork()) == 0:
                status = 1
                try:
                    status = scheduler.enqueue("note", {"n": number}).result("30s")["n"] - number
                    scheduler.shutdown()
                finally:
                    os._exit(status)
            children.append(pid)
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
        assert scheduler.enqueue("note").result("30s") == {}
        assert len({run.id for run in scheduler.runs()}) == 5
