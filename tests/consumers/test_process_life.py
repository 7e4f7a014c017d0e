"""What the jobs of one process share, and what they don't."""

import asyncio
import os
import socket
from contextlib import contextmanager

import pytest

from consumers import around_run, handler, lifespan
from dispatcher.common.errors import InvalidInput
from dispatcher.common.values import unpack
from tests.consumers.conftest import ROOT, in_every_pool
from tests.support.waiting import wait_until

LIFE = """
import asyncio, contextvars, decimal, pathlib
from consumers import around_run, handler, lifespan

tenant = contextvars.ContextVar("tenant")
region = contextvars.ContextVar("region")
wrapped = contextvars.ContextVar("wrapped", default="")
one_at_a_time = asyncio.Semaphore(1)
folder = pathlib.Path(FOLDER)

def note(text):
    with (folder / "life").open("a") as file:
        print(text, file=file)

@lifespan
def plain():
    token = tenant.set("nobody")
    decimal.getcontext().prec = 9
    note("plain starts")
    yield
    tenant.reset(token)
    note("plain ends")

async def watch():
    while not (folder / "ping").exists():
        await asyncio.sleep(0.01)
    (folder / "pong").touch()

@lifespan
async def with_a_task():
    global loop
    loop = asyncio.get_running_loop()
    region.set("north")
    async with asyncio.TaskGroup() as group:
        task = group.create_task(watch())
        note("async starts")
        yield
        task.cancel()
    note("async ends")

@around_run
def outer(context):
    wrapped.set(wrapped.get() + "plain")
    yield

@around_run
async def inner(context):
    wrapped.set(wrapped.get() + " async")
    yield

@handler(name="meddle")
def meddle():
    seen = [tenant.get(), region.get(), decimal.getcontext().prec, wrapped.get()]
    tenant.set("acme")
    decimal.getcontext().prec = 2
    return seen

@handler(name="meddle_async")
async def meddle_async():
    assert asyncio.get_running_loop() is loop
    async with one_at_a_time:
        await asyncio.sleep(0.002)
    return meddle()
"""


@in_every_pool
def test_jobs_share_the_loop_and_what_lifespans_made_but_not_their_variables(
    scheduler, start_worker, write_module, tmp_path, pool
):
    size = 1 if pool == "process" else 4
    worker = start_worker(pool=pool, concurrency=size, modules=[write_module(LIFE)])
    for name, hooks in (("meddle", "plain"), ("meddle_async", "plain async")):
        jobs = scheduler.publish(*(scheduler.job(name) for _ in range(12)))
        for result in scheduler.results(jobs):
            assert result.error is None
            assert unpack(result.result) == ["nobody", "north", 9, hooks]
    # A lifespan's task goes on while no job runs.
    (tmp_path / "ping").touch()
    wait_until((tmp_path / "pong").exists)
    worker.stop()
    story = (tmp_path / "life").read_text().splitlines()
    assert story == ["plain starts", "async starts", "async ends", "plain ends"]


FAILING_LIFE = """
import pathlib
from consumers import lifespan

@lifespan
def first():
    yield
    pathlib.Path(FOLDER, "ended").touch()

@lifespan
async def second():
    raise OSError("cannot reach redis://app:hunter2@cache")
    yield
"""


@pytest.mark.parametrize("pool", ["process", "async"])
def test_a_lifespan_that_fails_stops_the_worker_and_ends_the_others(
    start_worker, write_module, tmp_path, pool
):
    worker = start_worker(
        pool=pool, concurrency=1, modules=[write_module(FAILING_LIFE)], wait=False
    )
    assert worker.wait(60)
    assert "hook second raised OSError('cannot reach redis://app:***@cache')" in str(worker.failure)
    assert (tmp_path / "ended").exists()


def test_workers_in_one_process_share_its_lifespans(start_worker):
    story = []

    @lifespan
    def connect():
        story.append("start")
        yield
        story.append("end")

    first, second = start_worker(), start_worker()
    first.stop()
    assert story == ["start"]
    second.stop()
    assert story == ["start", "end"]


@pytest.mark.parametrize("decorator", [lifespan, around_run])
def test_a_hook_must_be_a_generator(decorator):
    @contextmanager
    def managed():
        yield

    for function in (managed, print):
        with pytest.raises(InvalidInput, match="yields once"):
            decorator(function)


@pytest.mark.parametrize("pool", ["thread", "async"])
def test_hooks_round_a_coroutine_see_its_failure_and_cannot_hide_it(scheduler, start_worker, pool):
    seen = []

    @around_run
    def plain(context):
        try:
            yield
        except ValueError:
            seen.append("plain")

    @around_run
    async def awaiting(context):
        try:
            yield
        except ValueError:
            await asyncio.sleep(0)
            seen.append("async")

    @handler(name="fail")
    async def fail():
        await asyncio.sleep(0)
        raise ValueError("bad")

    start_worker(pool=pool)
    assert scheduler.result(scheduler.send("fail")).error == "ValueError: bad"
    assert seen == ["async", "plain"]


MESS = """
import os, signal, socket, sys
from consumers import handler

@handler(name="mess")
def mess():
    seen = [os.getcwd(), os.environ.get("ADDED"), os.environ.get("KEPT")]
    seen += [socket.getdefaulttimeout(), os.umask(0o777), signal.alarm(0), sys.stdout is not None]
    os.chdir(FOLDER)
    os.environ["ADDED"] = os.environ.pop("KEPT")
    socket.setdefaulttimeout(500)
    signal.alarm(500)
    sys.stdout = None
    return seen
"""


def test_a_job_in_a_pool_process_leaves_no_setting_for_the_next(
    scheduler, start_worker, write_module, monkeypatch
):
    monkeypatch.setenv("KEPT", "yes")
    start_worker(pool="process", concurrency=1, modules=[write_module(MESS)])
    results = scheduler.results([scheduler.send("mess") for _ in range(2)])
    first, second = (unpack(result.result) for result in results)
    assert first[:4] == [str(ROOT), None, "yes", socket.getdefaulttimeout()]
    assert second == first


@pytest.mark.parametrize(("owns_process", "concurrency"), [(True, 1), (True, 2), (False, 1)])
def test_threads_put_the_folder_back_unless_it_is_an_applications(
    scheduler, start_worker, tmp_path, owns_process, concurrency
):
    handler(lambda: os.chdir(tmp_path), name="move")
    start_worker(owns_process=owns_process, concurrency=concurrency)
    assert scheduler.result(scheduler.send("move")).outcome == "succeeded"
    assert os.getcwd() == str(ROOT if owns_process else tmp_path)


def test_a_task_that_exits_or_stops_the_loop_does_not_end_it(scheduler, start_worker):
    async def leave():
        raise SystemExit(3)

    @handler(name="wreck")
    async def wreck():
        asyncio.get_running_loop().stop()
        await asyncio.create_task(leave())

    start_worker(pool="async")
    results = scheduler.results([scheduler.send("wreck") for _ in range(2)])
    assert [result.error for result in results] == ["SystemExit: 3"] * 2
