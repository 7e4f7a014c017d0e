"""Every page and listing on a big store, beside the same on a hundredth of it.

    python -m benchmarks.pages [--triggers 100000] [--store sqlite|postgres] [--only PATTERN]

A store has ten runs for each trigger, and awkward shapes: one job has all the triggers, one
trigger has a tenth of the runs, three tenths are a backlog, and each of the day's failures has an
error of its own. Each figure is the median of five requests over HTTP, to the two stores in turn.
Exits with 1 if a page takes over 100 ms, or a search that scans takes over a second.
"""

import argparse
import re
import sys
import tempfile
from contextlib import ExitStack
from datetime import timedelta
from statistics import median
from time import perf_counter

import httpx

from benchmarks.databases import Postgres, Sqlite
from consumers import handler
from dispatcher import RunRequest
from dispatcher.common.times import SECOND, to_micros
from dispatcher.store.ids import id_floor
from dispatcher.store.queries.trigger_states import STANDINGS
from dispatcher.testing import ManualScheduler
from dispatcher.web import serve_in_background
from tests.support.servers import any_postgres

ROUNDS = 5
MOST_SECONDS = 0.1
MOST_SECONDS_TO_SCAN = 1
MINUTE = 60 * SECOND
DAY = 1440 * MINUTE

DATA = {"order": 1000008, "customer": {"id": "c-42", "email": "a@example.com"}, "note": "x" * 120}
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
    "key=order-1000007",
    "key=nothing",
    "state=unfinished",
    "state=failed&finished_since=1h ago",
    "state=failed&finished_since=24h ago&job=hub",
    "finished_since=1h ago",
    "batch={batch}",
    "batch={batch}&state=failed",
    "lane=t7",
]
# The API looks for these until it has a page, or for as long as a search may take.
SELDOM_MET = [
    "queue=default",
    "queue=nothing",
    "finished_until={week_ago}",
    *(f"waits_for={cause}" for cause in ("worker", "time", "pause")),
    "failure=KeyError: no order …&state=failed",
]
SCANS = [
    *(f"/runs?data={text}" for text in ("order=1000007", "order=1", "nothing", "1000007")),
    *(f"/runs?error={text}" for text in ("order 1000007", "no ORDER", "nothing")),
    "/runs?data=order=1000007&job=own/*",
    "/runs?count=1",
    "/search?q=order=1000007",
    "/failures?period=all&count=1",
    "/ask/runs?action=retry&state=failed",
    "/ask/runs?action=cancel&waits_for=time",
    *(f"/api/runs?{query}" for query in SELDOM_MET),
]
WHY = ["hub", "busy", "busy&at={week_ago}", "all/1000007", "own/1000001", "{failed}", "{queued}"]
SELECTORS = ["all/*", "own/*", "nothing/*", "tag:hub", "tag:many", "tag:nothing"]
PATHS = [
    *("/", "/problems", "/pauses", "/changes", "/batches", "/batches/{batch}", "/limits", "/feeds"),
    *(f"{page}?q={q}" for page in ("/triggers", "/jobs") for q in ("", "LL/1", "zzz", *SELECTORS)),
    *(f"/triggers?state={state}" for state in STANDINGS),
    *(f"/failures?period={period}" for period in ("1h", "24h", "all")),
    *(f"/search?q={q}" for q in ("hub", "l/10999", "order-1000007", "{failed}")),
    *(f"/runs?{query}" for query in SELDOM_MET),
    "/triggers?after=all/1000500",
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
def noop(**data):
    pass


def fill(scheduler, database, size):
    """The engine writes one row of each kind, and SQL multiplies them. Returns names for PATHS."""
    job = {"handler": "pages.noop"}
    scheduler.apply(
        {
            "jobs": {"hub": {**job, "tags": "hub"}, "busy": job},
            "triggers": {
                "model": {"job": "hub", "cron": "0 * * * *", "data": DATA},
                "busy": {"job": "busy", "every": "10m"},
            },
        }
    )
    scheduler.advance("1h")
    now, done = to_micros(scheduler.now), scheduler.runs(job="hub")[0].id
    batch = scheduler.enqueue_batch([RunRequest(job="hub")]).id
    scheduler.run_due()
    scheduler.pause("tag:many", reason="so that paused triggers must be counted")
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

    def history(count, span=29 * DAY, **changes):
        at = f"{now - span + len(first_ids)} + CAST(i AS bigint) * {span * 28 // 29 // count}"
        times = ("scheduled_for", "created_at", "queued_at", "started_at", "finished_at")
        if "reason" in changes:
            changes["until"] = f"{at} + {SECOND}"
        return runs("history", count, done, **dict.fromkeys(times, at), **changes)

    def earlier(*times):
        return {name: f"{name} - i" for name in times}

    history(size, job="'busy'", trigger="'busy'")
    enqueued = {"job": own, "trigger": "NULL", "origin": "'enqueue'"}
    history(size * 8 // 10, **enqueued, key="'order-' || (1000000 + i)")
    history(size // 10, **enqueued, lane="'t' || i % 100")
    history(size // 10, **enqueued, batch=f"'{batch}'")
    middle = history(size * 44 // 10, trigger=trigger)
    history(size * 4 // 10, trigger=trigger, state="'skipped'", reason="'misfire'")
    failure = {"trigger": trigger, "state": "'failed'", "error": "'KeyError: no order ' || i"}
    history(size // 10, **failure)
    failed = history(size // 10, DAY, **failure)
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
        "batch": batch,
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
    parser.add_argument("--store", choices=("sqlite", "postgres"))
    parser.add_argument("--only", default="", help="a regular expression for the paths to time")
    options = parser.parse_args()
    paths = [path for path in (*PATHS, *SCANS) if re.search(options.only, path)]
    stores = [options.store] if options.store else ["sqlite", "postgres"]
    slow = sum(compare(store, max(options.triggers, 1000), paths) for store in stores)
    print(f"\n{slow} of {len(stores) * len(paths)} are too slow")
    return int(slow > 0)


if __name__ == "__main__":
    sys.exit(main())
