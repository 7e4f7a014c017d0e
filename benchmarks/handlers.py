"""The jobs that our workers run."""

import time

from benchmarks.async_nap import async_nap
from consumers import handler

NAP_SECONDS = 0.05


handler(async_nap, name="async_nap")


@handler(name="noop")
def noop():
    pass


@handler(name="nap")
def nap(seconds: float = NAP_SECONDS):
    time.sleep(seconds)


@handler(name="clock")
def clock():
    return time.time()


@handler(name="tenant_noop")
def tenant_noop(tenant: str):
    pass


@handler(name="tenant_clock")
def tenant_clock(tenant: str):
    began = time.time()
    time.sleep(NAP_SECONDS)
    return began
