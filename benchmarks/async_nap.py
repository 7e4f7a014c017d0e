"""The coroutine that every contender runs. It imports none of them."""

import asyncio
import itertools
import os
import time

SECONDS = 1

_begun = itertools.count(1)
_ended = itertools.count(1)
_total = int(os.environ.get("NAPS", 0))


async def async_nap():
    if next(_begun) == 1:
        print(f"the first began at {time.time()}.", flush=True)
    await asyncio.sleep(SECONDS)
    if next(_ended) == _total:
        print("ran them all", flush=True)


def first_began_at(trial):
    """Rates count from here, which leaves out the worker's start."""
    return float(trial.wait_for_line(r"the first began at ([\d.]+)\.\n")[1])
