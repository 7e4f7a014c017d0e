"""The jobs that every contender runs. This imports none of them."""

import asyncio
import itertools
import os
import time

SECONDS = 1
STARTED_AFTER = r"started after ([\d.]+) ms"

_begun = itertools.count(1)
_ended = itertools.count(1)
_total = int(os.environ.get("JOBS", 0))


def noop():
    _begin()
    _end()


async def async_noop():
    noop()


async def async_nap():
    _begin()
    await asyncio.sleep(SECONDS)
    _end()


def note_start(called: float):
    _say(f"started after {(time.time() - called) * 1000:.3f} ms")


async def async_note_start(called: float):
    note_start(called)


# These are for the peers that run only coroutines.
COROUTINES = {"noop": async_noop, "nap": async_nap, "note_start": async_note_start}


def first_began_at(trial):
    """Rates count from here, which leaves out the worker's start."""
    return float(trial.wait_for_line(r"the first began at ([\d.]+)\.\n")[1])


def have_all_run(trial):
    """Say whether one process has run as many jobs as its variable JOBS says."""
    return trial.has_line("ran them all")


def _begin():
    if next(_begun) == 1:
        _say(f"the first began at {time.time()}.")


def _end():
    if next(_ended) == _total:
        _say("ran them all")


def _say(line):
    # Celery replaces `sys.stderr` with its log, and standard output is for the table alone.
    os.write(2, f"{line}\n".encode())
