"""The cases: what work is done, at what size, beside whom, and against which target."""

from statistics import median

from benchmarks import (
    backlogs,
    everyday_cases,
    feeds,
    fillings,
    limit_cases,
    ours,
    store_costs,
    teams,
    typed_calls,
)
from benchmarks.peers import apscheduler_peer, pgqueuer_peer, pika_peer, quartz_peer, taskiq_peer
from benchmarks.report import POSTGRES, US, Row

BURST = 10_000
MILLION = 1_000_000
STEADY_FIRES = 350
STEADY_GAP = 0.02
STREAM_RATE = 300
MEGABYTES = 120
# With no worker to make room, a queue's window would hold back all but a few runs.
NO_WINDOW = '`ahead = "all"`'


def burst(lab, expressions=1):
    """Cron triggers due at once, with one expression, until the broker has confirmed them all."""
    count = lab.scaled(BURST)
    for store in lab.stores:
        peers = {"APScheduler": (apscheduler_peer.burst, store, count, expressions)}
        if store == POSTGRES:
            peers["Quartz"] = (quartz_peer.burst, count, expressions)
        got = lab.take_turns({US: (ours.burst, store, count, expressions)}, peers, once=peers)
        variety = f", {expressions:,} expressions" if expressions > 1 else ""
        work = f"{count:,} triggers due at once{variety}, {NO_WINDOW}, {store}"
        for peer in peers:
            target = 25 if peer == "APScheduler" and not variety else 8
            headline = None if variety else f"Firing a burst, {store}"
            yield Row(
                work, "/s", got[US]["rate"], peer, got[peer]["rate"], target, headline=headline
            )
        yield Row(f"{work}: commits per fire", "", got[US]["commits"])
        yield Row(f"{work}: peak memory", " MB", got[US]["memory"], at_most=MEGABYTES)


def varied(lab):
    """The same burst with 1,000 different expressions."""
    return burst(lab, min(1000, lab.scaled(BURST)))


def bare(lab):
    """The burst as a share of pika's bare pipelined publishing."""
    count = lab.scaled(BURST)
    got = lab.take_turns(
        {store: (ours.burst, store, count, 1) for store in lab.stores},
        {"pika": (pika_peer.burst, count)},
    )
    for store in lab.stores:
        work = f"{count:,} triggers due at once, {NO_WINDOW}, {store}"
        yield Row(work, "/s", got[store]["rate"], "bare pika", got["pika"]["rate"], 0.5)


def publish(lab):
    """The burst for a job that publishes 200 bytes of JSON, and more from each trigger."""
    count, peer = lab.scaled(BURST), "APScheduler"
    for store in lab.stores:
        got = lab.take_turns(
            {US: (ours.publishing_burst, store, count)},
            {peer: (apscheduler_peer.burst, store, count, 1, "publish_json")},
            once=[peer],
        )
        work = f"{count:,} triggers of a `publish` job due at once, with data, {store}"
        yield Row(work, "/s", got[US]["rate"], peer, got[peer]["rate"], 18)


def coroutines(lab):
    """One-second coroutines through one worker process, until every result is stored."""
    # No contender is held back by its concurrency: both peers are fastest with no limit.
    count = slots = lab.scaled(30_000, least=300)
    store = lab.stores[-1]
    peers = {"Taskiq": (taskiq_peer, 1.5), "PgQueuer": (pgqueuer_peer, 1)}
    got = lab.take_turns(
        {US: (ours.coroutines, store, count, slots)},
        {peer: (module.coroutines, count, slots) for peer, (module, _) in peers.items()},
    )
    work = f"{count:,} one-second coroutines in one process, {store}"
    for peer, (_, target) in peers.items():
        theirs = got[peer]["rate"]
        yield Row(work, "/s", got[US]["rate"], peer, theirs, target, headline="Coroutines")
    yield Row(f"{work}: the worker's peak memory", " MB", got[US]["memory"], at_most=300)


def results(lab):
    """A burst of fires, until every result is stored."""
    count, peer = lab.scaled(BURST), "APScheduler + Celery"
    for store in lab.stores:
        got = lab.take_turns(
            {US: (ours.results, store, count)},
            {peer: (apscheduler_peer.feeding_celery, store, count)},
            once=[peer],
        )
        work, headline = f"{count:,} fires to stored results, {store}", f"Fire to result, {store}"
        yield Row(work, "/s", got[US]["rate"], peer, got[peer]["rate"], 3, headline=headline)


def lateness(lab):
    """Lateness at 50 fires a second: we store a million more triggers, the peers no more."""
    count, stored = _steady_fires(lab), lab.scaled(MILLION)
    for store in lab.stores:
        peers = {"APScheduler": (apscheduler_peer.lateness, store, count, STEADY_GAP)}
        if store == POSTGRES:
            peers["Quartz"] = (quartz_peer.lateness, count, STEADY_GAP)
        entry = {US: (ours.lateness, store, count, STEADY_GAP, stored)}
        got = lab.take_turns(entry, peers, once=[US, *peers])
        for figure, name in (("median", "median"), ("p99", "99th percentile")):
            _, best = min((median(got[peer][figure] or [0]), peer) for peer in peers)
            work = f"Lateness with {stored:,} triggers stored, {NO_WINDOW}, {store}: {name}"
            yield Row(work, " ms", got[US][figure], best, got[best][figure], at_most=2)


def startup(lab):
    """Time to the first fire, and memory, with 100,000 triggers stored and with a million."""
    for store in lab.stores:
        sizes = {f"{size:,} triggers": size for size in map(lab.scaled, (100_000, MILLION))}
        entries = {name: (ours.startup, store, _steady_fires(lab), n) for name, n in sizes.items()}
        for name, got in lab.take_turns(entries, once=entries).items():
            setting = f"with {name}, {NO_WINDOW}, {store}"
            yield Row(f"Start-up {setting}", " s", got["seconds"], at_most=2)
            yield Row(f"Peak memory {setting}", " MB", got["memory"], at_most=MEGABYTES)


def _steady_fires(lab):
    # The same in both cases, so that they share one filled store.
    return lab.scaled(STEADY_FIRES, least=50)


def idle(lab):
    """An idle scheduler's processor time."""
    entries = {store: (ours.idle, store, lab.scaled(5)) for store in lab.stores}
    for store, got in lab.take_turns(entries).items():
        yield Row(f"Idle scheduler, {store}", "% of a core", got["share"], at_most=2)


def typed(lab):
    """The caller's processor time for a typed `enqueue` with a model, and for a plain one."""
    count = lab.scaled(2000, least=20)
    entries = {store: (typed_calls.costs, store, count) for store in lab.stores}
    for store, got in lab.take_turns(entries).items():
        work = f"Typed `enqueue` with a model, {store}"
        yield Row(work, " µs", got["typed"], "a plain one", got["plain"], at_most=1.3)


def apply(lab):
    """`dispatcher apply` of 100,000 triggers, and `enqueue_many`; APScheduler adds 3,000 jobs."""
    count, peer = lab.scaled(100_000), "APScheduler"
    for store in lab.stores:
        got = lab.take_turns(
            {"apply": (ours.apply, store, count), "many": (ours.enqueue_many, store, count)},
            {peer: (apscheduler_peer.add, store, lab.scaled(3000))},
            once=["apply", "many", peer],
        )
        work, theirs = f"`apply` of {count:,} triggers, {store}", got[peer]["rate"]
        headline = f"Adding triggers, {store}"
        yield Row(work, "/s", got["apply"]["rate"], peer, theirs, 8, headline=headline)
        work = f"`enqueue_many` of {count:,} runs, {store}"
        yield Row(work, "/s", got["many"]["rate"], peer, theirs, 8)


def growth(lab):
    """A burst ten times the size; and one beside finished, delayed or waiting runs."""
    count, many, some = lab.scaled(BURST), lab.scaled(MILLION), lab.scaled(100_000)
    variants = {
        "ten times the size": (12, count * 10, 1),
        f"beside {many:,} finished runs": (1.2, count, many, fillings.beside_finished),
        f"beside {many:,} delayed runs": (1.2, count, many, fillings.beside_delayed),
        f"beside {some:,} runs behind a limit": (1.2, count, some, fillings.beside_waiting),
    }
    for store in lab.stores:
        entries = {name: (ours.burst, store, *rest) for name, (_, *rest) in variants.items()}
        got = lab.take_turns({"plain": (ours.burst, store, count, 1)} | entries, once=entries)
        for name, (most, *_) in variants.items():
            seconds, plain = got[name]["seconds"], got["plain"]["seconds"]
            work = f"Burst {name}, {NO_WINDOW}, {store}"
            yield Row(work, " s", seconds, "plain burst", plain, at_most=most)


def workers(lab):
    """Jobs of 50 ms on 1, 2, 4 and 8 workers."""
    store, each = lab.stores[-1], lab.scaled(80, least=10)
    entries = {f"{n} of them": (ours.workers, store, n, each) for n in (1, 2, 4, 8)}
    alone, *others = lab.take_turns(entries, once=entries).values()
    for count, got in zip((2, 4, 8), others, strict=True):
        work = f"50 ms jobs on each of {count} workers, {store}"
        yield Row(work, "/s", got["rate"], "one worker", alone["rate"], 0.9)


def writes(lab):
    """What PostgreSQL writes for a no-op run; and for a long job beside a short one."""
    if POSTGRES not in lab.stores:
        return
    entries = {
        "`enqueue_many`": (store_costs.written, lab.scaled(BURST, least=500), None),
        f"`enqueue` at {STREAM_RATE}/s": (
            store_costs.written,
            lab.scaled(3000, least=500),
            STREAM_RATE,
        ),
    }
    for name, got in lab.take_turns(entries, once=entries).items():
        work = f"One no-op run, from {name} to its result, {POSTGRES}"
        yield Row(f"{work}: index entries", "", got["entries"], at_most=12)
        yield Row(f"{work}: WAL", " kB", got["kilobytes"], at_most=2.5)
    entries = {f"{seconds} s": (store_costs.row_writes, seconds) for seconds in (2, 30)}
    short, long = (got["writes"] for got in lab.take_turns(entries, once=entries).values())
    yield Row(f"Writes of a 30 s job's row, {POSTGRES}", "", long, "a 2 s job", short, at_most=1)


def backlog(lab):
    """With 100,000 runs behind busy workers: until an urgent run starts, and a pause bites."""
    count = lab.scaled(100_000, least=2000)
    entries = {store: (backlogs.urgent_run_and_pause, store, count) for store in lab.stores}
    for store, got in lab.take_turns(entries).items():
        work = f"With {count:,} runs waiting, {store}"
        yield Row(f"{work}: until an urgent run starts", " s", got["urgent"], at_most=3)
        yield Row(f"{work}: until a pause bites", " s", got["pause"], at_most=3)


def snapshot(lab):
    """What PostgreSQL reads for each run, once another connection has long held a snapshot."""
    if POSTGRES not in lab.stores:
        return
    seconds = lab.scaled(120, least=20)
    entries = {US: (store_costs.read_under_snapshot, STREAM_RATE, seconds)}
    got = lab.take_turns(entries, once=entries)[US]
    work = f"{STREAM_RATE} runs a second, {seconds} s into a held snapshot, {POSTGRES}"
    for figure in ("entries", "pages"):
        name, free = f"{work}: index {figure} read for each", got[f"free {figure}"]
        yield Row(name, "", got[f"held {figure}"], "no snapshot", free, at_most=5)


CASES = {
    case.__name__: case
    for case in (
        *(everyday_cases.calls, everyday_cases.latency, everyday_cases.noops),
        *(everyday_cases.callers, everyday_cases.distant, everyday_cases.entrances),
        *(everyday_cases.imports, burst, publish, varied, bare, coroutines, results),
        *(idle, typed, workers, apply, lateness, startup, growth),
        *(writes, backlog, snapshot),
        *(limit_cases.lanes, limit_cases.tenants, limit_cases.limited, limit_cases.batch),
        *(feeds.feed, teams.rename, teams.export),
    )
}
