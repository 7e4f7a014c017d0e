"""The long version: every fault on every store where it applies. Run it as scripts/faults."""

import argparse
import contextlib
import io
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

from tests.faults import faults
from tests.faults.rig import Rig
from tests.faults.trial import all_say_not_ready, long_jobs_move, others_take_over, run_trial
from tests.support.servers import PrivatePostgres, PrivateRabbit, PrivateRabbitCluster

POSTGRES, SQLITE = ("PostgreSQL",), ("SQLite",)
LEASE = 6
# Longer than a lease, so that any lease which is wrongly judged meanwhile does end.
OUTAGE = LEASE + 2
SCHEDULER_TAKEOVER = 20
WORKER_TAKEOVER = LEASE + 10


@dataclass(frozen=True)
class Scenario:
    name: str
    fault: Callable
    stores: tuple = POSTGRES + SQLITE
    lasting: float = OUTAGE
    until: Callable | None = None
    within: float | None = None
    lease: int = LEASE
    may_repeat: bool = True
    nodes: tuple = (2, 2)
    proxied: bool = False
    url_options: str = ""
    # A broker of its own, where the shared one won't do.
    rabbit: Callable | None = None


def scenarios(seed):
    scheduler = partial(Scenario, lasting=0, until=others_take_over, within=SCHEDULER_TAKEOVER)
    worker = partial(Scenario, lasting=0, until=long_jobs_move, within=WORKER_TAKEOVER)
    harmless = partial(Scenario, may_repeat=False)
    brief = partial(Scenario, lasting=0)
    return [
        harmless("none; 3 schedulers, 3 workers", faults.nothing, nodes=(3, 3)),
        brief("random mix", faults.random_mix(seed, rounds=4, longest=OUTAGE), lease=10),
        scheduler("scheduler killed", faults.scheduler_killed_while_publishing, proxied=True),
        scheduler("scheduler frozen", faults.scheduler_frozen, POSTGRES),
        # It may hold the file's write lock, which nobody can take from it.
        Scenario("scheduler frozen", faults.scheduler_frozen, SQLITE),
        Scenario("all schedulers killed", faults.all_schedulers_killed),
        Scenario("all schedulers frozen", faults.all_schedulers_frozen),
        scheduler(
            "scheduler's link to the broker silent",
            faults.scheduler_cut_from_broker,
            proxied=True,
            within=None,
        ),
        scheduler(
            "scheduler's link to the store silent",
            faults.scheduler_cut_from_postgres,
            POSTGRES,
            proxied=True,
        ),
        harmless("schedulers' clocks an hour out", faults.clocks_an_hour_out, POSTGRES, lasting=4),
        worker("worker killed", faults.worker_killed),
        worker("worker killed; default lease", faults.worker_killed, POSTGRES, lease=30, within=40),
        worker("worker frozen", faults.worker_frozen),
        worker(
            "worker frozen; 3 s lease, heartbeat=3",
            faults.worker_frozen,
            POSTGRES,
            lease=3,
            within=13,
            url_options="?heartbeat=3",
        ),
        worker("worker's link silent", faults.worker_cut_from_broker, proxied=True),
        worker("worker's children killed", faults.child_killed),
        harmless("worker's children frozen", faults.child_frozen),
        brief("handler always crashes", faults.handler_always_crashes),
        Scenario("broker killed", faults.broker_killed, until=all_say_not_ready),
        brief("broker killed and erased", faults.broker_erased),
        brief("job queue purged", faults.queue_purged),
        brief("job queue deleted", faults.queue_deleted),
        brief("reports queue deleted", faults.reports_queue_deleted),
        harmless(
            "heartbeats exchange deleted", faults.heartbeats_exchange_deleted, lease=10, lasting=12
        ),
        Scenario("memory alarm", faults.memory_alarm),
        harmless(
            "ack timeout of 5 s",
            faults.ack_timeout_passes,
            lasting=0,
            rabbit=partial(PrivateRabbit, consumer_timeout=5),
        ),
        scheduler(
            "3 brokers; queue's leader killed",
            faults.leader_killed,
            within=None,
            rabbit=PrivateRabbitCluster,
        ),
        scheduler(
            "3 brokers; ours cut off from the others",
            faults.node_cut_from_its_cluster,
            within=None,
            rabbit=PrivateRabbitCluster,
        ),
        Scenario("reports repeated, reordered, stale", faults.reports_replayed, lasting=3),
        Scenario("store killed", faults.postgres_killed, POSTGRES),
        brief("store's connections cut", faults.postgres_connections_cut, POSTGRES),
        Scenario("store read-only", faults.postgres_read_only, POSTGRES),
        Scenario("store locked", faults.sqlite_locked, SQLITE),
        Scenario("store's disk full", faults.sqlite_disk_full, SQLITE),
    ]


# Each process keeps its servers from one trial to the next. Their janitors end them with it.
_servers = {}


def _shared(kind):
    if kind not in _servers:
        _servers[kind] = kind()
    _servers[kind].start()
    return _servers[kind]


def attempt(seed, number, store):
    """Run one scenario, and return its row of the table and what went wrong, if anything."""
    scenario, outcome, problem = scenarios(seed)[number], None, None
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            own = scenario.rabbit and stack.enter_context(scenario.rabbit())
            postgres = _shared(PrivatePostgres) if store in POSTGRES else None
            rabbit = own or _shared(PrivateRabbit)
            url = rabbit.url + scenario.url_options
            rig = Rig(rabbit, postgres, broker_url=url, proxied=scenario.proxied)
            outcome = run_trial(
                stack.enter_context(rig),
                scenario.fault,
                lasting=scenario.lasting,
                until=scenario.until,
                lease=scenario.lease,
                may_repeat=scenario.may_repeat,
                nodes=scenario.nodes,
            )
        if scenario.within and outcome.takeover > scenario.within:
            problem = f"the takeover took {outcome.takeover:.1f} s; {scenario.within} s is promised"
    except Exception:
        problem = traceback.format_exc()
        while _servers:
            _servers.popitem()[1].close()
    cells = [""] * 5
    if outcome:
        takeover = "" if outcome.takeover is None else f"{outcome.takeover:.1f} s"
        cells = [outcome.ran, outcome.skipped, outcome.given_up, outcome.duplicates, takeover]
    return _row(scenario.name, store, *cells, "FAILED" if problem else "held"), problem


def _row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser("scripts/faults", description="Run the long fault suite.")
    parser.add_argument(
        "-k",
        action="append",
        metavar="WORDS",
        help='only trials whose fault and store have these, as in "frozen sqlite"; repeatable',
    )
    parser.add_argument("--jobs", type=int, default=3, choices=range(1, 9), help="trials at once")
    parser.add_argument("--seed", type=int, default=1, help="for the random mix")
    options = parser.parse_args()
    chosen = [
        (options.seed, number, store)
        for number, scenario in enumerate(scenarios(options.seed))
        for store in scenario.stores
        if any(
            all(word in f"{scenario.name} {store}".lower() for word in words.lower().split())
            for words in options.k or [""]
        )
    ]
    if not chosen:
        names = dict.fromkeys(scenario.name for scenario in scenarios(options.seed))
        parser.error("-k matches none of these faults:\n  " + "\n  ".join(names))
    began, failures = time.monotonic(), 0
    print(_row("Fault", "Store", "Ran", "Skipped", "Given up", "Duplicates", "Takeover", "Checks"))
    print("|---|---|--:|--:|--:|--:|--:|---|", flush=True)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for row, problem in pool.map(attempt, *zip(*chosen, strict=True)):
            print(row, flush=True)
            if problem:
                failures += 1
                print(f"{row}\n{problem}", file=sys.stderr, flush=True)
    print(
        f"\n{len(chosen) - failures} of {len(chosen)} trials passed in "
        f"{time.monotonic() - began:.0f} s, {options.jobs} at a time, with seed {options.seed}; "
        f"{os.cpu_count()} cores, load average {os.getloadavg()[1]:.1f}."
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
