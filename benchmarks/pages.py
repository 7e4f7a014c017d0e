"""Every page and listing on a big store, as a ratio to the same on a hundredth of it.

    python -m benchmarks.pages [--triggers 100000] [--store sqlite|postgres]

A store has ten runs for each trigger, and awkward shapes: one job has all the triggers, one
trigger has a tenth of the runs, and three tenths are a backlog. Each figure is the median of five
requests over HTTP, to the two stores in turn. Exits with 1 if any takes over half a second, or
over three times as long as on the small store and 50 ms more.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from datetime import timedelta
from statistics import median
from time import perf_counter

import httpx

from benchmarks.databases import Postgres, Sqlite
from consumers import handler
from dispatcher.common.times import SECOND, to_micros
from dispatcher.store.ids import id_floor
from dispatcher.testing import ManualScheduler
from dispatcher.web import serve_in_background
from tests.support.servers import any_postgres

ROUNDS = 5
MOST_SECONDS = 0.5
MOST_RATIO = 3
NOISE_SECONDS = 0.05
MINUTE = 60 * SECOND
DAY = 1440 * MINUTE

RUN_FILTERS = [
    "",
    "after={middle}",
    "state=failed",
    "state=queued",
    "state=cancelled",
    "job=hub",
    "job=hub&state=cancelled",
    "job=busy",
    "job=own/1000001",
    "job=own/*",
    "job=default/*",
    "job=nothing",
    "job=nothing/*",
    "job=tag:hub",
    "job=tag:many",
    "job=tag:nothing",
    "trigger=busy",
    "trigger=busy&after={middle}",
    "trigger=busy&state=failed",
    "trigger=busy&job=nothing",
    "trigger=nothing",
    "since={week_ago}",
    "since={week_ago}&after={middle}",
    "until={week_ago}",
    "since={week_ago}&until={week_ago}",
    "since={week_ago}&state=failed",
    "since={week_ago}&state=cancelled",
    "since={week_ago}&job=own/1000001",
    "since=2100-01-01",
    "until=2001-01-01",
]
WHY = ["hub", "busy", "busy&at={week_ago}", "all/1000007", "own/1000001", "{failed}", "{queued}"]
SELECTORS = ["all/*", "own/*", "nothing/*", "tag:hub", "tag:many", "tag:nothing"]
PATHS = [
    *(f"{page}?q={q}" for page in ("/", "/jobs") for q in ("", "all/1", "zzz", *SELECTORS)),
    "/?after=all/1000500",
    "/timeline",
    "/timeline?q=all/",
    "/queues",
    "/queues?period=24h",
    "/trigger?key=busy",
    "/trigger?key=all/1000007",
    "/job?key=hub",
    "/job?key=busy",
    "/runs/{failed}",
    "/runs/{queued}",
    "/reference",
    *(f"{root}/runs?{query}" for root in ("", "/api") for query in RUN_FILTERS),
    *(f"{root}/why?key={query}" for root in ("", "/api") for query in WHY),
    *(f"/api/{kind}?selector={each}" for kind in ("jobs", "triggers") for each in SELECTORS),
    "/api/triggers?job=hub",
    "/api/triggers?job=hub&selector=all/*",
    "/api/triggers?job=busy&selector=all/*",
    "/api/upcoming?trigger=busy",
    "/api/changes?key=busy",
    *(f"/api/{name}" for name in ("jobs", "triggers", "calendars", "pauses", "changes")),
    *(f"/api/{name}" for name in ("workers", "queues", "doctor")),
]


@handler(name="pages.noop")
def noop():
    pass


def fill(scheduler, database, size):
    """The engine writes one row of each kind, and SQL multiplies them. Returns names for PATHS."""
    job = {"handler": "pages.noop"}
    scheduler.apply(
        {
            "jobs": {"hub": {**job, "tags": "hub"}, "busy": job},
            "triggers": {
                "model": {"job": "hub", "cron": "0 * * * *"},
                "busy": {"job": "busy", "every": "10m"},
            },
        }
    )
    scheduler.advance("1h")
    now, done = to_micros(scheduler.now), scheduler.runs(job="hub")[0].id
    delayed = scheduler.enqueue("hub", after="1d").id
    with scheduler.workers_away():
        queued = scheduler.enqueue("hub").id
        scheduler.run_due()
    pending = scheduler.enqueue("hub").id

    def multiply(table, count, model, **changes):
        database.multiply(f"dispatcher_{table}", count, model, **changes)

    trigger, own = f"'all/' || (1000000 + i % {size})", f"'own/' || (1000000 + i % {size // 10})"
    multiply("triggers", size, "key = 'model'", key=trigger, group_name="'all'")
    multiply("mentions", size, "owner = 'model'", owner=trigger)
    multiply("jobs", size // 10, "key = 'hub'", key=own, group_name="'own'")
    multiply("mentions", size // 10, "owner = 'hub'", owner=own, target="'many'")
    multiply("changes", size, "key = 'model'", key=trigger, id="'00-' || (1000000 + i)")
    multiply(
        "tallies", 30 * 1440, f"minute = {now}", minute=f"minute - (i + 1) * {MINUTE}", queue="'q'"
    )

    first_ids = []

    def runs(table, count, model, **changes):
        start = f"{id_floor(now - 30 * DAY + len(first_ids))}8000-"
        first_ids.append(f"{start}100000000000")
        multiply(table, count, f"id = '{model}'", id=f"'{start}' || (100000000000 + i)", **changes)
        return first_ids[-1]

    def history(count, **changes):
        at = f"{now - 29 * DAY + len(first_ids)} + i * {28 * DAY // count}"
        times = ("scheduled_for", "created_at", "queued_at", "started_at", "finished_at")
        if "reason" in changes:
            changes["until"] = f"{at} + {SECOND}"
        return runs("history", count, done, **dict.fromkeys(times, at), **changes)

    def earlier(*times):
        return {name: f"{name} - i" for name in times}

    history(size, job="'busy'", trigger="'busy'")
    history(size, job=own, trigger="NULL", origin="'enqueue'")
    middle = history(size * 44 // 10, trigger=trigger)
    history(size * 4 // 10, trigger=trigger, state="'skipped'", reason="'misfire'")
    failed = history(size * 2 // 10, trigger=trigger, state="'failed'", error="'it broke'")
    runs("live_runs", size // 2, queued, **earlier("ready_at", "sent_at", "queued_at"))
    runs("live_runs", size * 3 // 2, pending, **earlier("ready_at"))
    runs(
        "live_runs",
        size,
        delayed,
        scheduled_for="scheduled_for + i",
        next_action_at="next_action_at + i",
    )
    database.disconnect()
    return {
        "failed": failed,
        "queued": queued,
        "middle": f"{now - 5 * DAY}_{middle}",
        "week_ago": f"{scheduler.now - timedelta(days=7):%Y-%m-%dT%H:%M:%SZ}",
    }


def serve(stack, database, size):
    """Return a function that times one request."""
    stack.callback(database.drop)
    scheduler = stack.enter_context(ManualScheduler(database.url))
    names = fill(scheduler, database, size)
    server = stack.enter_context(serve_in_background(scheduler, port=0))
    client = stack.enter_context(httpx.Client(base_url=server.address, timeout=60, trust_env=False))

    def seconds(path):
        began = perf_counter()
        client.get(path.format(**names)).raise_for_status()
        return perf_counter() - began

    return seconds


def compare(store, size):
    """Print a line for each path, and return how many are too slow."""
    with ExitStack() as stack:
        if store == "sqlite":
            kind, place = Sqlite, stack.enter_context(tempfile.TemporaryDirectory())
        else:
            kind, place = Postgres, stack.enter_context(any_postgres())
        timers = [serve(stack, kind(place), count) for count in (max(size // 100, 1000), size)]
        print(f"\n{store}, {size:,} triggers: ms on the small store, ms on the big one, ratio")
        slow = 0
        for path in PATHS:
            rounds = [[seconds(path) for seconds in timers] for _ in range(ROUNDS + 1)]
            small, big = map(median, zip(*rounds[1:], strict=True))
            is_slow = big > MOST_SECONDS or big > max(MOST_RATIO * small, small + NOISE_SECONDS)
            slow += is_slow
            line = f"{small * 1000:7.1f} {big * 1000:7.1f} {big / small:6.1f}  {path}"
            print(f"{line}{'  TOO SLOW' if is_slow else ''}", flush=True)
        return slow


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--triggers", type=int, default=100_000, help="1,000 at the least")
    parser.add_argument("--store", choices=("sqlite", "postgres"))
    options = parser.parse_args()
    stores = [options.store] if options.store else ["sqlite", "postgres"]
    slow = sum(compare(store, max(options.triggers, 1000)) for store in stores)
    print(f"\n{slow} of {len(stores) * len(PATHS)} are too slow")
    return int(slow > 0)


if __name__ == "__main__":
    sys.exit(main())
