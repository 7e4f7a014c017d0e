"""The cases for what an application does all day. Every part runs, and the store is PostgreSQL."""

from benchmarks.databases import POSTGRES
from benchmarks.measurements import everyday, feeds, ours, ways
from benchmarks.measurements.distance import far_away
from benchmarks.peers import celery_peer, dramatiq_peer, pgqueuer_peer, taskiq_peer
from benchmarks.report import US, Row

PEERS = {
    "Celery": celery_peer,
    "PgQueuer": pgqueuer_peer,
    "Dramatiq": dramatiq_peer,
    "Taskiq": taskiq_peer,
}


def _beside_peers(lab, measure, *arguments, peers=PEERS):
    entries = {name: (measure, PEERS[name], *arguments) for name in peers}
    return lab.take_turns({US: (measure, ours, *arguments)}, entries)


def calls(lab):
    """One `enqueue` after another, while the jobs are run."""
    count = lab.scaled(5000, least=100)
    got = _beside_peers(lab, everyday.calls, count)
    for peer in PEERS:
        work, target = "One `enqueue` after another", {"Celery": 2, "PgQueuer": 1}.get(peer)
        mine, theirs = got[US]["calls"], got[peer]["calls"]
        headline = "Enqueueing" if target else None
        yield Row(work, "/s", mine, peer, theirs, at_least=target, headline=headline)
    for peer in PEERS:
        work = "The same, until every job has finished"
        yield Row(work, "/s", got[US]["results"], peer, got[peer]["results"])


def latency(lab):
    """From a lone `enqueue` to the handler's start, and to its result."""
    got = _beside_peers(lab, everyday.latency, lab.scaled(100, least=10))
    for figure, end, most in (("start", "the handler's start", 2), ("result", "the result", 3)):
        for peer in ("Celery", "PgQueuer") if figure == "result" else PEERS:
            work, target = f"From `enqueue` to {end}, median", most if peer == "Celery" else None
            yield Row(work, " ms", got[US][figure], peer, got[peer][figure], at_most=target)


def noops(lab):
    """A backlog of 30,000 no-op jobs, until every result is stored."""
    count = lab.scaled(30_000, least=2000)
    pools = {"async": 1000, "thread": 8, "process": 2}
    got = lab.take_turns(
        {pool: (ours.noops, count, pool, slots) for pool, slots in pools.items()},
        {peer: (module.noops, count) for peer, module in PEERS.items()},
        once=["Celery", "Taskiq"],
    )
    # Each peer is compared with the pool that is most like its own.
    alike = {"PgQueuer": "async", "Taskiq": "async", "Dramatiq": "thread", "Celery": "process"}
    for peer, pool in alike.items():
        work, target = f"{count:,} stored no-ops, {pool} pool", 1.2 if peer == "PgQueuer" else None
        mine, theirs = got[pool]["rate"], got[peer]["rate"]
        yield Row(work, "/s", mine, peer, theirs, at_least=target, headline="Stored no-op jobs")


def callers(lab):
    """Eight processes that each enqueue one job after another, while the jobs are run."""
    count, peers = lab.scaled(8000, least=160), ("Celery", "PgQueuer")
    got = _beside_peers(lab, everyday.calls, count, 8, peers=peers)
    for peer in peers:
        yield Row("Eight callers at once", "/s", got[US]["calls"], peer, got[peer]["calls"])


def distant(lab):
    """Calls, latency and a backlog, with the database a millisecond away."""
    count, peer = lab.scaled(30_000, least=2000), "PgQueuer"
    measures = {
        "one `enqueue` after another": (everyday.calls, lab.scaled(1500), "calls", "/s"),
        "from `enqueue` to the handler's start": (everyday.latency, 40, "start", " ms"),
    }
    for work, (measure, size, figure, unit) in measures.items():
        got = lab.take_turns(
            {US: (far_away, measure, ours, size)}, {peer: (far_away, measure, PEERS[peer], size)}
        )
        yield Row(f"1 ms away: {work}", unit, got[US][figure], peer, got[peer][figure])
    got = lab.take_turns(
        {US: (far_away, ours.noops, count, "async", 1000)},
        {peer: (far_away, pgqueuer_peer.noops, count)},
    )
    yield Row(f"1 ms away: {count:,} stored no-ops", "/s", got[US]["rate"], peer, got[peer]["rate"])
    yield Row("1 ms away: the round trip as measured", " ms", got[US]["trip"])


def entrances(lab):
    """Each way to enqueue, beside a plain call: near the database, and a millisecond away."""
    count, plain = lab.scaled(1000, least=20), "a plain call"
    near = {
        plain: (ways.python, ways.plain, count),
        "`aenqueue`": (ways.python, ways.awaited, count),
        "with 100 kB of data": (ways.python, ways.large, count),
        "with a key": (ways.python, ways.keyed, count),
        "in the caller's transaction": (ways.python, ways.in_transaction, count),
        "in Django's `atomic()`": (ways.python, ways.in_django, count),
        "over HTTP": (ways.http, count),
        "`dispatcher enqueue`": (ways.command_line,),
    }
    far = {name: (far_away, *entry) for name, entry in near.items()}
    for place, entries in (("", near), (", 1 ms away", far)):
        got = lab.take_turns(entries, once=entries)
        for name in list(entries)[1:]:
            work = f"One call after another{place}: {name}"
            yield Row(work, "/s", got[name]["rate"], plain, got[plain]["rate"])


def imports(lab):
    """A whole program that imports the client and enqueues once; and `--help`."""
    got = lab.take_turns(
        {US: (ours.first_call,), "ours": (everyday.program, "-m", "dispatcher", "--help")},
        {
            "Celery": (celery_peer.first_call,),
            "theirs": (everyday.program, "-m", "celery", "--help"),
        },
    )
    work = f"A program that imports the client and enqueues once, {POSTGRES}"
    yield Row(work, " s", got[US]["seconds"], "Celery", got["Celery"]["seconds"])
    yield Row("`--help`", " s", got["ours"]["seconds"], "Celery", got["theirs"]["seconds"])


def feed(lab):
    """A feed takes in 50,000 JSON messages, beside bare pika inserting them into PostgreSQL."""
    count = lab.scaled(50_000, least=10_000)
    entries = {
        "plain": (feeds.with_feed, count, False),
        "with keys": (feeds.with_feed, count, True),
    }
    got = lab.take_turns(entries, {"bare pika": (feeds.with_bare_pika, count)})
    work, bare = f"A feed takes in {count:,} messages", got["bare pika"]["rate"]
    yield Row(work, "/s", got["plain"]["rate"], "bare pika", bare, at_least=0.5)
    yield Row(f"{work}, each with a key and a delay", "/s", got["with keys"]["rate"])
