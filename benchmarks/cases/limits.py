"""The cases for lanes, limits and batches. The store is PostgreSQL."""

from benchmarks import fillings
from benchmarks.measurements import limits
from benchmarks.peers import pgqueuer_peer
from benchmarks.report import US, Row


def lanes(lab):
    """One run in each of 10,000 lanes, beside 10,000 in one; and beside a million idle lanes."""
    count, idle = lab.scaled(10_000, least=100), lab.scaled(1_000_000)
    # One lane with few places would be slow for that reason, and so too easy to beat.
    limit = {"overlap": "wait", "max_concurrent": 500}
    entries = {
        "one, no limit": (limits.lanes, count, 1, {}),
        "many, no limit": (limits.lanes, count, count, {}),
        "one, limited": (limits.lanes, count, 1, limit),
        "many, limited": (limits.lanes, count, count, limit),
        "idle": (limits.lanes, count, count, limit, fillings.idle_lanes, idle),
    }
    got = lab.take_turns(entries, once=entries)
    for kind in ("no limit", "limited"):
        work = f"Scheduler's time for a run in each of {count:,} lanes, {kind}"
        many, one = got[f"many, {kind}"]["µs"], got[f"one, {kind}"]["µs"]
        yield Row(work, " µs", many, "one lane", one, at_most=2)
    work, none = f"Beside {idle:,} idle lanes", got["many, limited"]["µs"]
    yield Row(f"{work}: the same", " µs", got["idle"]["µs"], "none", none, at_most=1.2)
    yield Row(f"{work}: an idle scheduler", "% of a core", got["idle"]["idle"], at_most=2)
    yield Row(f"Rows kept for {count:,} lanes that have emptied", "", got["idle"]["rows"])


def tenants(lab):
    """Until a quiet tenant's run starts, behind 100,000 jobs of 50 ms from another."""
    count = lab.scaled(100_000, least=10_000)
    entries = {
        "no limit": (limits.quiet_tenant, count, {}),
        "8 at a time for each": (
            limits.quiet_tenant,
            count,
            {"overlap": "wait", "max_concurrent": 8},
        ),
    }
    for name, got in lab.take_turns(entries, once=entries).items():
        work = f"A quiet tenant's run behind {count:,}, {name}"
        yield Row(f"{work}: just after they were enqueued", " s", got["first"], at_most=3)
        yield Row(
            f"{work}: the worst of the next {limits.QUIET_RUNS}", " s", got["later"], at_most=3
        )


def limited(lab):
    """No-op jobs limited to one at a time, and to eight."""
    for places, target in ((1, 12), (8, 8)):
        count, few = (lab.scaled(each * places, least=10 * places) for each in (400, 40))
        default, fitted = "PgQueuer", f"PgQueuer, `batch_size={places}`"
        entries = {US: (limits.limited, count, places)}
        peers = {
            default: (pgqueuer_peer.limited, few, places, pgqueuer_peer.DEFAULT_BATCH),
            fitted: (pgqueuer_peer.limited, count, places, places),
        }
        got = lab.take_turns(entries, peers, once=[*entries, *peers])
        work, ours = f"No-op jobs, {places} at a time", got[US]["rate"]
        for peer in peers:
            yield Row(work, "/s", ours, peer, got[peer]["rate"], at_least=target)


def batch(lab):
    """A batch of 100,000 no-op jobs and its `then`, beside as many plain runs."""
    count = lab.scaled(100_000, least=1000)
    entries = {"batch": (limits.drain, count, True), "plain": (limits.drain, count, False)}
    ours, plain = (got["seconds"] for got in lab.take_turns(entries, once=entries).values())
    yield Row(f"Draining a batch of {count:,}", " s", ours, "plain runs", plain, at_most=1.3)
