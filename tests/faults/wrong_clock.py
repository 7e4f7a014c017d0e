"""`python -m tests.faults.wrong_clock SECONDS ARGUMENT...` is `dispatcher` with a wrong clock."""

import runpy
import sys
import time

if __name__ == "__main__":
    offset, true_time_ns = int(sys.argv.pop(1)) * 10**9, time.time_ns
    time.time_ns = lambda: true_time_ns() + offset
    time.time = lambda: time.time_ns() / 10**9
    runpy.run_module("dispatcher", run_name="__main__")
