"""Workers that `manage.py dispatcher` starts."""

import json
import re
from contextlib import contextmanager

from dispatcher import Scheduler, StoreUnavailable
from tests.support.postgres import PrivatePostgres
from tests.support.waiting import wait_until

POOLS = ("process", "thread", "async")
LOGGING = {
    "version": 1,
    "handlers": {"file": {"class": "logging.FileHandler", "filename": "shop.txt"}},
    "loggers": {"shop": {"handlers": ["file"], "level": "INFO"}},
}


def finish(scheduler, job, data=None, **options):
    def enqueue():
        try:
            return scheduler.enqueue(job, data, **options)
        except StoreUnavailable:
            return None

    return wait_until(enqueue, 60).result("120s")


@contextmanager
def serving(db, *keys):
    """Wait until workers have announced these jobs."""
    with Scheduler(db, create=False) as scheduler:
        wait_until(lambda: {job.key for job in scheduler.jobs()} >= set(keys), 120)
        yield scheduler


def test_a_database_restart_costs_no_run_in_any_pool(project, amqp_url, namespace):
    def write_notes(when):
        for queue in (*POOLS, "pooled"):
            for job in ("shop.jobs.note", "shop.jobs.note_async", "shop.tasks.note_async"):
                finish(scheduler, job, {"text": f"{when} {queue} {job}"}, queue=queue)

    with PrivatePostgres() as server:
        project.use_postgres(server.url, CONN_MAX_AGE=None)
        project.settings["DISPATCHER"] = {"BROKER": amqp_url, "NAMESPACE": namespace}
        project.manage("migrate", "--run-syncdb")
        project.start("manage.py", "dispatcher", "run")
        for pool in POOLS:
            project.start("manage.py", "dispatcher", "worker", "--pool", pool, "-q", pool, "-c1")
        # This worker starts without manage.py, and takes its connections from a pool.
        project.use_postgres(server.url, OPTIONS={"pool": {"min_size": 2}})
        project.start("-m", "dispatcher", "worker", "-q", "pooled", "-c1")

        with serving(server.url, "shop.tasks.daily") as scheduler:
            for key in ("shop.jobs.note", "shop.jobs.note_async", "shop.tasks.note_async"):
                scheduler.add_job(key, key)
            write_notes("before")
            server.stop()
            server.start()
            write_notes("after")

            assert {run.attempt for run in scheduler.runs()} == {1}


def test_dev_finds_every_handler_and_keeps_both_kinds_of_logging(project):
    project.settings["LOGGING"] = LOGGING
    project.manage("migrate", "--run-syncdb")
    log = project.start("manage.py", "dispatcher", "dev", "--no-web", "--log-json", "-c1")

    with serving(project.folder / "real.db", "shop.tasks.daily") as scheduler:
        for key in ("elsewhere.hidden", "tasks.of_another_backend", "jobs.note", "tasks.fail"):
            scheduler.add_job(key, f"shop.{key}")
        assert finish(scheduler, "elsewhere.hidden") == "found"
        assert finish(scheduler, "tasks.of_another_backend") == "ran"
        assert finish(scheduler, "jobs.note", {"text": "a"}) == 1
        failing = scheduler.enqueue("tasks.fail", {"kind": "nested"})
        late = scheduler.enqueue("shop.tasks.overrun")
        wait_until(lambda: failing.record().state == late.record().state == "failed", 60)

    assert (project.folder / "shop.txt").read_text() == "noting a\n"
    lines = [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]
    assert [line["job"] for line in lines if line["message"] == "noting a"] == ["jobs.note"]
    assert failing.id in [line.get("run_id") for line in lines if line["level"] == "error"]
    # Django logs the status that each of its signals carries.
    of_late = " ".join(line["message"] for line in lines if line.get("run_id") == late.id)
    assert re.findall(r"state=(\w+)", of_late) == ["RUNNING", "FAILED"]
    assert any(line["message"].startswith("scheduler started") for line in lines)


def test_a_transaction_that_a_run_leaves_open_does_not_reach_the_next(project):
    project.manage("migrate", "--run-syncdb")
    project.start("manage.py", "dispatcher", "dev", "--no-web", "-c1")
    with serving(project.folder / "real.db", "shop.tasks.daily") as scheduler:
        for key in ("leave_a_transaction_open", "note"):
            scheduler.add_job(key, f"shop.jobs.{key}")
        finish(scheduler, "leave_a_transaction_open")
        assert finish(scheduler, "note", {"text": "a"}) == 1


REPEATED_CALLS = """
import asyncio, contextlib, django
django.setup()
from django.db import transaction
from dispatcher import InvalidInput
from dispatcher.django import scheduler
from shop.jobs import note

async def without_await():
    with contextlib.suppress(InvalidInput):
        note.enqueue("refused")

for text in ("first", "second"):
    note.enqueue(text)
with contextlib.suppress(KeyError), transaction.atomic():
    note.enqueue("dropped")
    raise KeyError
with transaction.atomic():
    note.enqueue("kept")
asyncio.run(without_await())
print(*sorted(scheduler.get_run(run).data["text"] for run in scheduler.runs()))
"""


def test_a_call_of_a_remembered_job_still_follows_djangos_transactions(project, postgres_url):
    project.use_postgres(postgres_url)
    project.manage("migrate", "--run-syncdb")
    assert project.run("-c", REPEATED_CALLS).splitlines()[-1] == "first kept second"
