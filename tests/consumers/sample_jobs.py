"""Handlers for the tests. They speak through files in `folder`, so they work in any process."""

import asyncio
import ctypes
import logging
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from consumers import handler

LONGEST = 60


def note(folder, name):
    with (Path(folder) / name).open("a") as file:
        file.write(f"{os.getpid()}\n")


@handler(name="echo")
def echo(value=None):
    return value


@handler(name="pid")
def pid():
    return os.getpid()


@handler(name="tally")
def tally(context, folder):
    note(folder, context.run_id)


@handler(name="hold")
def hold(context, folder, until="open"):
    """Run until a file appears, whatever the worker asks."""
    note(folder, context.run_id)
    deadline = time.monotonic() + LONGEST
    while not (Path(folder) / until).exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return "done"


@handler(name="deaf")
def deaf(context, folder):
    """Ignore even an interruption."""
    for _ in range(2):
        with suppress(BaseException):
            note(folder, context.run_id)
            time.sleep(LONGEST)


@handler(name="obey")
def obey(context, folder):
    note(folder, context.run_id)
    context.wait(f"{LONGEST}s")


@handler(name="nap")
async def nap(context, folder):
    note(folder, context.run_id)
    await asyncio.sleep(LONGEST)


@handler(name="leave_a_thread")
async def leave_a_thread(context, folder):
    await asyncio.to_thread(hold, context, folder)


@handler(name="tidy")
def tidy(context, folder):
    try:
        note(folder, context.run_id)
        time.sleep(LONGEST)
    finally:
        note(folder, "tidied")


@handler(name="until_stopping")
def until_stopping(context, folder):
    note(folder, context.run_id)
    deadline = time.monotonic() + LONGEST
    while not context.stopping and time.monotonic() < deadline:
        time.sleep(0.01)
    return [context.stopping, context.cancelled, context.worker]


_ballast = []


@handler(name="grow")
def grow(megabytes):
    _ballast.append(b"x" * (megabytes * 10**6))
    return os.getpid()


@handler(name="spawn")
def spawn(context, folder, then):
    child = subprocess.Popen(["sleep", str(LONGEST)])
    (Path(folder) / "subprocess").write_text(str(child.pid))
    note(folder, context.run_id)
    if then == "obey":
        context.wait(f"{LONGEST}s")
    else:
        # Native code that keeps every other thread of the process from running.
        ctypes.PyDLL(None).sleep(LONGEST)


@handler(name="crash")
def crash(how):
    if how == "exit":
        os._exit(3)
    os.kill(os.getpid(), signal.SIGKILL)


@handler(name="count")
def count(context):
    context.state["count"] = context.state.get("count", 0) + 1


@handler(name="say")
def say(text):
    logging.getLogger("jobs").info(text)
