"""A steady load with pruning on: nothing may be lost, and memory and lateness must stay flat."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.faults.jobs import UNFINISHED
from tests.faults.rig import Rig
from tests.support import janitor
from tests.support.servers import PrivatePostgres, PrivateRabbit
from tests.support.waiting import wait_until

RETENTION_SECONDS = 15
LEAD_SECONDS = 8
FEWEST_PERIODS = 6


def megabytes(nodes):
    pids = ",".join(str(pid) for node in nodes for pid in janitor.family(node.pid))
    sizes = subprocess.check_output(["ps", "-o", "rss=", "-p", pids], text=True)
    return sum(map(int, sizes.split())) / 1024


def define(rig, rate, seconds):
    """Make `rate` triggers that fire each second, evenly spread. Return each one's first fire."""
    origin = (int(time.time()) + LEAD_SECONDS) * 1000
    firsts = [origin + number * 1000 // rate for number in range(rate)]
    triggers = {
        f"tick-{number}": {
            "job": "tick",
            "every": "1s",
            "start": datetime.fromtimestamp(first / 1000, UTC),
            "count": seconds,
            "data": {"number": number},
        }
        for number, first in enumerate(firsts)
    }
    job = {"handler": "tick", "data": {"folder": str(rig.folder)}}
    rig.client.apply({"jobs": {"tick": job}, "triggers": triggers})
    assert time.time() < origin / 1000, "defining the triggers took past their first fire"
    return firsts


def read_ticks(folder):
    for path in folder.glob("*.ticks"):
        with path.open() as file:
            for number, due, late in map(str.split, file):
                yield int(number), round(float(due) * 1000), float(late) * 1000


def is_flat(values, factor, slack):
    """Compare the last third with the first, leaving out the first period, which warms up."""
    third = len(values) // 3
    early, late = statistics.median(values[1 : 1 + third]), statistics.median(values[-third:])
    return late <= early * factor + slack, f"{early:.0f} then {late:.0f}"


def soak(rig, rate, seconds):
    rig.staff(schedulers=2, workers=2)
    firsts = define(rig, rate, seconds)
    periods = max(FEWEST_PERIODS, seconds // 60)
    length, origin = seconds / periods, firsts[0] / 1000
    memory = []
    for period in range(1, periods + 1):
        time.sleep(max(0, origin + period * length - time.time()))
        assert all(node.is_running for node in rig.nodes), f"a node exited:\n{rig.logs()}"
        memory.append((megabytes(rig.schedulers), megabytes(rig.workers)))
        print(f"{period * length:.0f} s of {seconds}", file=sys.stderr, flush=True)
    old = datetime.now(UTC) - timedelta(seconds=2 * RETENTION_SECONDS)
    unpruned = rig.client.runs(state="succeeded", until=old, limit=1)
    wait_until(
        lambda: (
            all(trigger.next_fire_at is None for trigger in rig.client.triggers())
            and not rig.client.runs(state=UNFINISHED, limit=1)
        ),
        120,
        "the last runs to end",
    )

    ran, lateness = Counter(), [[] for _ in range(periods)]
    for number, due, late in read_ticks(rig.folder):
        ran[number, due] += 1
        lateness[min(int((due / 1000 - origin) / length), periods - 1)].append(late)
    due = {(n, first + 1000 * step) for n, first in enumerate(firsts) for step in range(seconds)}
    lost, stray, twice = len(due - ran.keys()), len(ran.keys() - due), ran.total() - len(ran)

    print("| Until | Runs | Median lateness | 99th centile | Worst | Schedulers | Workers |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    centiles = [statistics.quantiles(each, n=100) for each in lateness]
    for period, (each, cuts, sizes) in enumerate(zip(lateness, centiles, memory, strict=True), 1):
        print(
            f"| {period * length:.0f} s | {len(each)} | {cuts[49]:.0f} ms | {cuts[98]:.0f} ms "
            f"| {max(each):.0f} ms | {sizes[0]:.0f} MiB | {sizes[1]:.0f} MiB |"
        )
    return {
        "every fire ran once": (
            not (lost or stray or twice),
            f"{len(due)} due, {lost} lost, {twice} repeated, {stray} not due",
        ),
        "pruning kept up": (not unpruned, f"retention {RETENTION_SECONDS} s"),
        "schedulers' memory is flat": is_flat([each[0] for each in memory], 1.05, 5),
        "workers' memory is flat": is_flat([each[1] for each in memory], 1.05, 5),
        "median lateness is flat": is_flat([cuts[49] for cuts in centiles], 1.5, 20),
        "99th centile is flat": is_flat([cuts[98] for cuts in centiles], 2, 100),
    }


def main():
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=15, help="1 to 120; default 15")
    parser.add_argument("--rate", type=int, default=500, help="fires a second, 1 to 2000")
    parser.add_argument("--store", choices=["postgres", "sqlite"], default="postgres")
    options = parser.parse_args()
    if not (1 <= options.minutes <= 120 and 1 <= options.rate <= 2000):
        parser.error("use 1 to 120 minutes, and a rate from 1 to 2000")
    with (
        PrivateRabbit() as rabbit,
        PrivatePostgres() if options.store == "postgres" else contextlib.nullcontext() as postgres,
        Rig(rabbit, postgres, settings={"DISPATCHER_RETENTION": f"{RETENTION_SECONDS}s"}) as rig,
    ):
        verdicts = soak(rig, options.rate, options.minutes * 60)
    print()
    for claim, (holds, detail) in verdicts.items():
        print(f"{'ok    ' if holds else 'FAILED'} {claim}: {detail}")
    return int(not all(holds for holds, _ in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
