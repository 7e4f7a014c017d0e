"""The cases for applying, exporting, renaming and removing definitions in bulk."""

from benchmarks.measurements import ours, teams
from benchmarks.peers import apscheduler_peer
from benchmarks.report import Row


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
        yield Row(work, "/s", got["apply"]["rate"], peer, theirs, at_least=8, headline=headline)
        work = f"`enqueue_many` of {count:,} runs, {store}"
        yield Row(work, "/s", got["many"]["rate"], peer, theirs, at_least=8)


def export(lab):
    """`export` and `plan --check` of 100,000 triggers, beside a tenth as many."""
    count = lab.scaled(100_000, least=1000)
    for store in lab.stores:
        entries = {size: (teams.export_and_check, store, size) for size in (count, count // 10)}
        many, few = lab.take_turns(entries, once=entries).values()
        for command in ("export", "plan --check"):
            work = f"`{command}` of {count:,} triggers, {store}"
            yield Row(work, " s", many[command], "a tenth as many", few[command], at_most=12)


def rename(lab):
    """How late another job gets while one with 100,000 waiting runs is renamed or removed."""
    count = lab.scaled(100_000, least=3000)
    for store in lab.stores:
        entries = {
            verb: (teams.lateness_during, store, count, verb) for verb in ("Renaming", "Removing")
        }
        for verb, got in lab.take_turns(entries, once=entries).items():
            work = f"{verb} a job with {count:,} waiting runs, {store}"
            yield Row(f"{work}: another job's latest start", " s", got["late"], at_most=1)
            yield Row(f"{work}: the command", " s", got["seconds"])
