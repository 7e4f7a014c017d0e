"""The jobs that our workers run."""

import time

from benchmarks import shared_jobs
from consumers import handler

NAP_SECONDS = 0.05


noop = handler(shared_jobs.noop, name="noop")
for job in (shared_jobs.async_noop, shared_jobs.async_nap, shared_jobs.note_start):
    handler(job, name=job.__name__)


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
