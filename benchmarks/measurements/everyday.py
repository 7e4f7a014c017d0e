"""What an application does all day, timed in the same way for every contender.

A contender is a module with two functions:

- `serve(trial, count)` starts every part. It returns an address for clients, and a function that
  says whether `count` jobs have finished and whatever the contender keeps of them is stored.
- `client(address)` is an async context manager. It yields `enqueue(job, **arguments)`, which
  returns a function that waits for the result, or None if the contender keeps no results.
"""

import asyncio
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import uvloop

from benchmarks.shared_jobs import STARTED_AFTER, first_began_at
from benchmarks.trial import apart

WARM_UP = 20
# Callers have this long each to connect and warm up, and then they begin together.
LEAD_SECONDS = 1.0


def calls(trial, contender, count, callers=1):
    """One call after another in each caller: the rate of the calls, and that of the results."""
    each = count // callers
    address, have_finished = contender.serve(trial, (each + WARM_UP) * callers)
    begin_at = time.time() + LEAD_SECONDS * (2 + callers)
    arguments = (_run, _call, contender.client, address, each, begin_at)
    with ThreadPoolExecutor(callers) as pool:
        spans = list(pool.map(lambda _: apart(*arguments), range(callers)))
    began, called = min(span[0] for span in spans), max(span[1] for span in spans)
    done = trial.wait(have_finished, "the jobs to finish", began)
    return {"calls": each * callers / (called - began), "results": each * callers / (done - began)}


async def _call(enqueue, count, begin_at):
    for _ in range(WARM_UP):
        await enqueue("noop")
    await asyncio.sleep(begin_at - time.time())
    began = time.time()
    for _ in range(count):
        await enqueue("noop")
    return began, time.time()


def latency(trial, contender, count):
    """Milliseconds from a lone call to the handler's start, and to the result in the caller."""
    address, _ = contender.serve(trial, 0)
    results = apart(_run, _call_and_wait, contender.client, address, WARM_UP + count)

    def starts():
        return list(map(float, re.findall(STARTED_AFTER, trial.output())))

    trial.wait(lambda: len(starts()) == WARM_UP + count, "every job to start")
    figures = {"start": starts(), "result": results}
    return {name: median(each[WARM_UP:]) for name, each in figures.items() if each}


async def _call_and_wait(enqueue, count):
    results, chance = [], random.Random(0)
    for _ in range(count):
        # The gaps are uneven, so that the calls do not fall in step with anyone's polling.
        await asyncio.sleep(chance.uniform(0.03, 0.07))
        called = time.time()
        if result := await enqueue("note_start", called=called):
            await result()
            results.append((time.time() - called) * 1000)
    return results


def _run(work, client, address, *arguments):
    async def connect_and_work():
        async with client(address) as enqueue:
            return await work(enqueue, *arguments)

    return uvloop.run(connect_and_work())


def draining_rate(trial, count, have_finished):
    """Jobs a second, from the start of a backlog's first job until the last is finished."""
    began = first_began_at(trial)
    return {"rate": count / (trial.wait(have_finished, "the jobs to finish", began) - began)}


def program(trial, *arguments, **variables):
    """The median time of a whole Python program, once its files are cached."""
    seconds = [trial.time_python(*arguments, **variables) for _ in range(6)]
    return {"seconds": median(seconds[1:])}
