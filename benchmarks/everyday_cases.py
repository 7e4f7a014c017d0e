"""The cases for what an application does all day. Every part runs, and the store is PostgreSQL."""

from benchmarks import everyday, ours
from benchmarks.peers import celery_peer, dramatiq_peer, pgqueuer_peer, taskiq_peer
from benchmarks.report import POSTGRES, US, Row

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
        yield Row(work, "/s", mine, peer, theirs, target, headline=target and "Enqueueing")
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
        yield Row(work, "/s", mine, peer, theirs, target, headline="Stored no-op jobs")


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
