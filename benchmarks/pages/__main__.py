"""Every page and listing on a big store, beside the same on a hundredth of it.

    python -m benchmarks.pages [--triggers 100000] [--store sqlite|postgres] [--only PATTERN]

Each figure is the median of five requests over HTTP, to the two stores in turn.
Exits with 1 if a page takes over 100 ms, or a search that scans takes over a second.
"""

import argparse
import re
import sys
import tempfile
from contextlib import ExitStack
from statistics import median
from time import perf_counter

import httpx

from benchmarks.databases import STORES, Postgres, Sqlite
from benchmarks.pages.filling import fill
from benchmarks.pages.paths import PATHS, SCANS
from dispatcher.testing import ManualScheduler
from dispatcher.web import serve_in_background
from tests.support.servers import any_postgres

ROUNDS = 5
MOST_SECONDS = 0.1
MOST_SECONDS_TO_SCAN = 1


def serve(stack, database, size):
    """Return a function that times one request."""
    stack.callback(database.drop)
    scheduler = stack.enter_context(ManualScheduler(database.url))
    names = fill(scheduler, database, size)
    server = stack.enter_context(serve_in_background(scheduler, port=0))
    client = stack.enter_context(httpx.Client(base_url=server.address, timeout=60, trust_env=False))
    client.headers["Authorization"] = f"Bearer {server.token}"

    def seconds(path):
        began = perf_counter()
        client.get(path.format(**names), follow_redirects=True).raise_for_status()
        return perf_counter() - began

    return seconds


def compare(store, size, paths):
    """Print a line for each path, and return how many are too slow."""
    with ExitStack() as stack:
        if store == "sqlite":
            kind, place = Sqlite, stack.enter_context(tempfile.TemporaryDirectory())
        else:
            kind, place = Postgres, stack.enter_context(any_postgres())
        timers = [serve(stack, kind(place), count) for count in (max(size // 100, 1000), size)]
        print(f"\n{store}, {size:,} triggers: ms on the small store, ms on the big one, ratio")
        slow = 0
        for path in paths:
            rounds = [[seconds(path) for seconds in timers] for _ in range(ROUNDS + 1)]
            small, big = map(median, zip(*rounds[1:], strict=True))
            is_slow = big > (MOST_SECONDS_TO_SCAN if path in SCANS else MOST_SECONDS)
            slow += is_slow
            line = f"{small * 1000:7.1f} {big * 1000:7.1f} {big / small:6.1f}  {path}"
            print(f"{line}{'  TOO SLOW' if is_slow else ''}", flush=True)
        return slow


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--triggers", type=int, default=100_000, help="1,000 at the least")
    parser.add_argument("--store", choices=STORES)
    parser.add_argument("--only", default="", help="a regular expression for the paths to time")
    options = parser.parse_args()
    paths = [path for path in (*PATHS, *SCANS) if re.search(options.only, path)]
    stores = [options.store] if options.store else list(STORES)
    slow = sum(compare(store, max(options.triggers, 1000), paths) for store in stores)
    print(f"\n{slow} of {len(stores) * len(paths)} are too slow")
    return int(slow > 0)


if __name__ == "__main__":
    sys.exit(main())
