"""The cases for running jobs: how workers scale, and what runs cost the caller and the store."""

from benchmarks.databases import POSTGRES
from benchmarks.measurements import backlogs, ours, store_costs, typed_calls
from benchmarks.peers import pgqueuer_peer, taskiq_peer
from benchmarks.report import US, Row

STREAM_RATE = 300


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
        yield Row(work, "/s", got[US]["rate"], peer, theirs, at_least=target, headline="Coroutines")
    yield Row(f"{work}: the worker's peak memory", " MB", got[US]["memory"], at_most=300)


def workers(lab):
    """Jobs of 50 ms on 1, 2, 4 and 8 workers."""
    store, each = lab.stores[-1], lab.scaled(80, least=10)
    entries = {f"{n} of them": (ours.workers, store, n, each) for n in (1, 2, 4, 8)}
    alone, *others = lab.take_turns(entries, once=entries).values()
    for count, got in zip((2, 4, 8), others, strict=True):
        work = f"50 ms jobs on each of {count} workers, {store}"
        yield Row(work, "/s", got["rate"], "one worker", alone["rate"], at_least=0.9)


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


def backlog(lab):
    """With 100,000 runs behind busy workers: until an urgent run starts, and a pause acts."""
    count = lab.scaled(100_000, least=2000)
    entries = {store: (backlogs.urgent_run_and_pause, store, count) for store in lab.stores}
    for store, got in lab.take_turns(entries).items():
        work = f"With {count:,} runs waiting, {store}"
        yield Row(f"{work}: until an urgent run starts", " s", got["urgent"], at_most=3)
        yield Row(f"{work}: until a pause takes effect", " s", got["pause"], at_most=3)


def writes(lab):
    """What PostgreSQL writes for a no-op run; and for a long job beside a short one."""
    entries = {
        "`enqueue_many`": (store_costs.written, lab.scaled(10_000, least=500), None),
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


def snapshot(lab):
    """What PostgreSQL reads for each run, once another connection has long held a snapshot."""
    seconds = lab.scaled(120, least=20)
    entries = {US: (store_costs.read_under_snapshot, STREAM_RATE, seconds)}
    got = lab.take_turns(entries, once=entries)[US]
    work = f"{STREAM_RATE} runs a second, {seconds} s into a held snapshot, {POSTGRES}"
    for figure in ("entries", "pages"):
        name, free = f"{work}: index {figure} read for each", got[f"free {figure}"]
        yield Row(name, "", got[f"held {figure}"], "no snapshot", free, at_most=5)
