"""The API from end to end, with real workers on real RabbitMQ, on both stores."""

import os
import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import pairwise

import pytest

from dispatcher import Every, NoResult, RunFailed, Scheduler
from dispatcher.broker import open_broker
from dispatcher.testing import ManualClock
from tests.store.test_callers_transaction import plain_connection
from tests.support.run_history import START, at, history
from tests.support.waiting import wait_until

JOBS = """
import os, subprocess, time
from pathlib import Path
from consumers import Context, handler

@handler(name="touch")
def touch(context: Context, seconds=0):
    began = time.time()
    time.sleep(seconds)
    Path(f"ran-{context.run_id}").write_text(f"{began} {time.time()}")

@handler(name="misbehave")
def misbehave(how):
    if how == "nul":
        raise ValueError("a\\0b \\ud800")
    return {"set": {1}, "huge": "x" * 2**21, "fine": "fine"}[how]

@handler(name="stubborn")
def stubborn(context: Context):
    child = subprocess.Popen(["sleep", "120"])
    Path(f"pid-{context.run_id}.new").write_text(str(child.pid))
    os.rename(f"pid-{context.run_id}.new", f"pid-{context.run_id}")
    time.sleep(120)
"""
NEW_RELEASE = """
from consumers import handler

@handler(name="brand_new")
def brand_new():
    return "new"
"""


class Site:
    """Schedulers in this process, and workers in processes of their own."""

    def __init__(self, stack, folder, db, broker, namespace):
        self.stack, self.folder, self.db = stack, folder, db
        self.broker, self.namespace = broker, namespace
        (folder / "jobs.py").write_text(JOBS)
        (folder / "new_release.py").write_text(NEW_RELEASE)

    def scheduler(self, **options):
        made = Scheduler(self.db, self.broker, namespace=self.namespace, **options)
        self.stack.enter_context(made).start()
        return made

    def worker(self, module="jobs", pool="thread"):
        options = ["--broker", self.broker, "--namespace", self.namespace, "--pool", pool]
        command = [sys.executable, "-m", "consumers", module, *options, "--grace", "200ms"]
        process = subprocess.Popen([*command, "--concurrency", "2"], cwd=self.folder)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)

    def ran(self):
        return {path.name.removeprefix("ran-") for path in self.folder.glob("ran-*")}

    def ready_messages(self):
        with closing(open_broker(self.broker).connect("test")) as link:
            status = link.queue_status(f"{self.namespace}.jobs.default")
        return status.ready if status else 0


@pytest.fixture
def site(tmp_path, db_url, amqp_url, namespace):
    with ExitStack() as stack:
        yield Site(stack, tmp_path, db_url, amqp_url, namespace)


def test_a_run_shares_the_fate_of_its_transaction(site):
    scheduler = site.scheduler()
    scheduler.add_job("j", "touch")
    site.worker()
    with closing(plain_connection(site.db)) as connection:
        scheduler.enqueue("j", connection=connection)
        connection.rollback()
    dying = (
        "import os, sys, dispatcher, sqlalchemy\n"
        "scheduler = dispatcher.Scheduler(sys.argv[1])\n"
        "url = sys.argv[1].replace('postgresql:', 'postgresql+psycopg:')\n"
        "with sqlalchemy.create_engine(url).begin() as connection:\n"
        "    print(scheduler.enqueue('j', connection=connection).id, flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )
    died = subprocess.run([sys.executable, "-c", dying, site.db], capture_output=True, text=True)
    assert died.returncode == -9
    wait_until(lambda: scheduler.runs(state="succeeded"))
    assert site.ran() == {died.stdout.strip()} == {run.id for run in scheduler.runs()}


def test_a_far_run_stays_in_the_store_and_a_cancelled_one_never_starts(site):
    scheduler = site.scheduler()
    scheduler.add_job("j", "touch")
    far, moved = (scheduler.enqueue("j", after="180d", key=key) for key in ("far", "moved"))
    doomed = scheduler.enqueue("j")
    wait_until(lambda: doomed.record().state == "queued" and site.ready_messages())
    assert site.ready_messages() == 1
    assert {run.id for run in scheduler.runs(state="waiting")} == {far.id, moved.id}
    assert (scheduler.cancel(key="far"), scheduler.cancel(doomed)) == ("cancelled", "requested")
    scheduler.move(key="moved", after="0s")
    site.worker()
    moved.result("60s")
    with pytest.raises(RunFailed, match="cancelled"):
        doomed.result("60s")
    assert site.ran() == {moved.id}


def test_five_triggers_three_schedulers_three_workers_one_at_a_time(site):
    scheduler, *_ = (site.scheduler() for _ in range(3))
    for _ in range(3):
        site.worker()
    wait_until(lambda: len(scheduler.workers()) == 6, timeout=60)
    job = {"handler": "touch", "overlap": "wait", "data": {"seconds": 0.1}}
    due = {"job": "j", "at": "2020-01-01T00:00:00Z"}
    scheduler.apply({"jobs": {"j": job}, "triggers": dict.fromkeys("abcde", due)})
    wait_until(lambda: len(scheduler.runs(state="succeeded")) == 5, timeout=60)
    spans = sorted(list(map(float, p.read_text().split())) for p in site.folder.glob("ran-*"))
    assert len(spans) == len(scheduler.runs()) == 5
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


def test_a_handler_that_only_the_new_release_has(site):
    scheduler = site.scheduler()
    scheduler.add_job("j", "brand_new")
    site.worker("jobs")
    run = scheduler.enqueue("j")
    wait_until(lambda: run.record().reason == "no_handler", timeout=60)
    site.worker("new_release")
    assert run.result("150s") == "new"
    assert (run.record().attempt, run.record().attempts) == (1, [])


def test_an_unprintable_error_or_unencodable_result_affects_that_run_alone(site):
    scheduler = site.scheduler()
    scheduler.add_job("j", "misbehave")
    site.worker(pool="process")
    *bad, fine = scheduler.enqueue_many("j", [{"how": h} for h in ("nul", "set", "huge", "fine")])
    errors = [(RunFailed, r"a\\x00b \\ud800"), (NoResult, "is a set"), (NoResult, "1 MiB")]
    for run, (error, message) in zip(bad, errors, strict=True):
        with pytest.raises(error, match=message):
            run.result("60s")
    assert fine.result("60s") == "fine"


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_timeout_and_cancel_really_stop_a_handler_and_its_subprocess(site):
    scheduler = site.scheduler()
    scheduler.add_job("timed", "stubborn", timeout="2s")
    scheduler.add_job("open", "stubborn", overlap="wait")
    scheduler.add_job("after", "touch")
    site.worker(pool="process")
    timed, unlimited = scheduler.enqueue("timed"), scheduler.enqueue("open")
    pids = [site.folder / f"pid-{run.id}" for run in (timed, unlimited)]
    wait_until(lambda: all(map(os.path.exists, pids)), timeout=60)
    assert scheduler.cancel(unlimited) == "requested"
    scheduler.enqueue("after").result("60s")
    wait_until(lambda: timed.record().finished_at and unlimited.record().finished_at)
    assert (timed.record().reason, unlimited.record().state) == ("timeout", "cancelled")
    wait_until(lambda: not any(is_alive(path.read_text()) for path in pids))


def test_two_days_without_workers_leave_a_short_queue(site):
    clock = ManualClock(START)
    scheduler = site.scheduler(clock=clock)
    scheduler.schedule("touch", Every("1m"))
    for offset in ("1m", "2m", "3m", "4m", "5m", "1d", "1d 1m", "47h", "2d"):
        clock.set(at(offset))
        wait_until(lambda: scheduler.get_trigger("touch").next_fire_at > clock.now())
        wait_until(lambda: not scheduler.runs(state="pending"))
    wait_until(lambda: len(scheduler.runs(state="waiting")) == 1)
    wait_until(lambda: site.ready_messages() == 2)
    site.worker()
    wait_until(lambda: len(scheduler.runs(state="succeeded")) == 3, timeout=60)
    runs = history(scheduler)
    assert [run.scheduled_for for run in runs if run.id in site.ran()] == [
        at("1m"),
        at("2m"),
        at("2d"),
    ]
    assert (
        sum(
            ((run.until or run.scheduled_for) - run.scheduled_for).total_seconds() / 60 + 1
            for run in runs
        )
        == 2880
    )
