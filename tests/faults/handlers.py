"""What the workers run. Each process writes what it does to a file of its own, a line an event."""

import contextlib
import ctypes
import json
import os
import signal
import time
from pathlib import Path

from consumers import handler

LONGEST_SECONDS = 600


@contextlib.contextmanager
def logged_call(context, folder, **facts):
    call = f"{os.getpid()}-{time.monotonic_ns()}"
    with open(Path(folder, f"{os.getpid()}.jsonl"), "ab", buffering=0) as file:

        def write(event, **more):
            line = {"call": call, "event": event, "at": time.time(), **more}
            file.write(json.dumps(line).encode() + b"\n")

        write(
            "start",
            run_id=context.run_id,
            job=context.job.partition("/")[2],
            due=context.scheduled_for.timestamp(),
            attempt=context.attempt,
            recovering=context.recovering,
            worker=os.environ["FAULTS_NODE"],
            pid=os.getpid(),
            **facts,
        )
        yield write
        write("end")


@handler(name="work")
def work(context, folder, seconds=0.0, ballast=None):
    with logged_call(context, folder):
        time.sleep(0 if Path(folder, "hurry").exists() else seconds)


@handler(name="member")
def member(context, folder, tenant, batch, member):
    with logged_call(context, folder, tenant=tenant, batch=batch, member=member):
        time.sleep(0.15)


@handler(name="then")
def then(context, folder, batch):
    with logged_call(context, folder, batch=batch, found=context.batch.succeeded):
        pass


@handler(name="follow")
def follow(context, folder, job, key):
    with logged_call(context, folder):
        context.enqueue(job, key=key)


@handler(name="count")
def count(context, folder, ballast=0):
    found = context.state.get("count", 0)
    with logged_call(context, folder, found=found):
        time.sleep(0.03)
        context.state.update(count=found + 1, ballast=bytes(ballast))


@handler(name="last")
def last(context, folder, until):
    """Go on until the file `until` exists."""
    with logged_call(context, folder) as write:
        deadline = time.monotonic() + LONGEST_SECONDS
        while not Path(folder, until).exists() and time.monotonic() < deadline:
            if context.wait("200ms"):
                write("stopped")
                return
            write("alive")


@handler(name="crash")
def crash(context, folder):
    with logged_call(context, folder):
        os.kill(os.getpid(), signal.SIGKILL)


@handler(name="kill_worker")
def kill_worker(context, folder, after):
    with logged_call(context, folder):
        time.sleep(after)
        os.kill(int(Path(folder, "worker.pid").read_text()), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)


@handler(name="hold_gil")
def hold_gil(context, folder, seconds):
    with logged_call(context, folder):
        # The worker reports a start after a second.
        time.sleep(1.5)
        ctypes.PyDLL(None).sleep(seconds)


@handler(name="tick")
def tick(context, folder, number):
    """For the soak, where a line must be short: which trigger, when it was due, and how late."""
    due = context.scheduled_for.timestamp()
    with open(Path(folder, f"{os.getpid()}.ticks"), "a") as file:
        file.write(f"{number} {due:.3f} {time.time() - due:.4f}\n")
