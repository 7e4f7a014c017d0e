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

from tests.faults import backlog_trials, broker_trials, faults, store_trials, worker_trials
from tests.faults.rig import Rig
from tests.faults.trial import (
    all_say_not_ready,
    long_jobs_move,
    others_take_over,
    run_steps,
    run_trial,
)
from tests.support.servers import PrivatePostgres, PrivateRabbit, PrivateRabbitCluster

POSTGRES, SQLITE = ("PostgreSQL",), ("SQLite",)
LEASE = 6
# Longer than a lease, so that any lease which is wrongly judged meanwhile does end.
OUTAGE = LEASE + 2
SCHEDULER_TAKEOVER = 20
WORKER_TAKEOVER = LEASE + 10
A_FEW_SECONDS = 5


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

    def run(self, rig):
        options = {name: getattr(self, name) for name in ("lasting", "until", "may_repeat")}
        return run_trial(rig, self.fault, lease=self.lease, nodes=self.nodes, **options)


class Steps(Scenario):
    """Its `fault` is a whole trial, which takes no load but its own."""

    def run(self, rig):
        return run_steps(rig, self.fault, lease=self.lease)


def scenarios(seed):
    return [*_faults_under_load(seed), *_trials_with_steps()]


def _faults_under_load(seed):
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
        brief("reports queue deleted", faults.reports_queue_deleted, POSTGRES),
        brief("results queue deleted", faults.results_queue_deleted, SQLITE),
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


def _trials_with_steps():
    backlog, broker, store, worker = backlog_trials, broker_trials, store_trials, worker_trials
    postgres, sqlite = partial(Steps, stores=POSTGRES), partial(Steps, stores=SQLITE)
    prompt = partial(postgres, within=A_FEW_SECONDS)
    return [
        postgres("backlog; 3 schedulers", backlog.window_holds_with_three_schedulers),
        sqlite("backlog; minimal worker", backlog.minimal_worker_is_kept_busy),
        prompt("backlog; job paused", backlog.pause_stops_a_backlog),
        prompt("backlog; urgent run", backlog.urgent_run_overtakes_a_backlog, stores=SQLITE),
        prompt("no worker; run cancelled", backlog.cancel_with_no_worker_is_final),
        sqlite("no worker; job removed", backlog.removed_job_never_runs),
        sqlite("no worker; job's queue changed", backlog.moved_job_leaves_no_copies),
        sqlite("one worker lacks the handler", worker.worker_without_the_handler_slows_nothing),
        sqlite("three deploys in one job", worker.deploys_cost_a_long_job_nothing, lease=3),
        sqlite("job kills its worker", worker.only_the_job_that_kills_workers_fails, lease=3),
        sqlite(
            "job holds the GIL for four leases",
            worker.first_success_ends_a_run_that_stalls_its_workers,
            lease=3,
            url_options="?heartbeat=3",
        ),
        Steps("scheduler started on a copy", store.copy_of_a_live_store_is_refused),
        sqlite("store restored; fire repeated", store.fire_repeated_after_a_restore_keeps_its_id),
        prompt("caller's transaction holds keys", store.held_keys_delay_only_their_runs),
        prompt("caller's transaction holds cancels", store.held_cancels_delay_only_their_runs),
        sqlite(
            "3 brokers; queue's leader frozen",
            broker.paused_leader_repeats_nothing,
            rabbit=PrivateRabbitCluster,
        ),
        sqlite(
            "large runs; broker short of memory",
            broker.large_backlog_fits_a_small_broker,
            lease=30,
            rabbit=partial(PrivateRabbit, {"vm_memory_high_watermark.absolute": "280MB"}),
        ),
        sqlite("large runs; all sent ahead", broker.worker_takes_few_large_runs_at_once, lease=30),
        postgres(
            "large states granted together",
            broker.large_states_are_granted_together,
            lease=30,
            # This is the default from RabbitMQ 4 on.
            rabbit=partial(PrivateRabbit, {"max_message_size": 16 * 1024 * 1024}),
        ),
        sqlite("max-length policy", broker.length_policy_loses_no_report, lease=3),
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
            outcome = scenario.run(stack.enter_context(rig))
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
