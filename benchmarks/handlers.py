"""The jobs that our workers run."""

import time

from consumers import handler

NAP_SECONDS = 0.05


@handler(name="noop")
def noop():
    pass


@handler(name="nap")
def nap(seconds: float = NAP_SECONDS):
    time.sleep(seconds)


@handler(name="clock")
def clock():
    return time.time()
