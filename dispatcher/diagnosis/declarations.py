"""The `doctor` check of what handlers declare."""

from collections.abc import Iterator

from dispatcher.common.values import unpack
from dispatcher.definitions.announcement import declarer_of
from dispatcher.diagnosis.results import Finding
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import brief, named
from dispatcher.operations.apply.standing import Standing
from dispatcher.store import declarations, triggers


def check(snapshot: Snapshot) -> Iterator[Finding]:
    standing = Standing(snapshot.tx, declarations.announcers(snapshot.tx))
    found = [
        Finding(
            "declarations",
            "problem",
            f"What handler {row.key!r} declares is not all applied: {brief(row.problem)}",
            "Do as that says. Otherwise mend the decorator, define what it names, "
            "or upgrade the schedulers.",
        )
        for row in standing.rows.values()
        if row.problem and row.key in standing.handlers
    ]
    by_workers: dict[tuple[str, ...], list[str]] = {}
    for handler, workers in standing.dissenters.items():
        by_workers.setdefault(tuple(sorted(workers)), []).append(handler)
    found += [
        Finding(
            "declarations",
            "warning",
            f"Workers disagree on {named(handlers)}; "
            f"what is stored stands, against {named(list(workers))}.",
            "This ends when a deploy does. Otherwise, stop the workers that have the wrong code.",
        )
        for workers, handlers in by_workers.items()
    ]
    yield from found or [Finding("declarations", "ok", _all_is_well(snapshot, standing))]


def _all_is_well(snapshot: Snapshot, standing: Standing) -> str:
    keys = [key for row in standing.rows.values() for key in unpack(row.triggers)]
    stated = [row.key for row in triggers.get(snapshot.tx, keys) if not declarer_of(row.source)]
    overridden = f" A file or a call overrides the declared trigger {named(stated)}."
    return "Workers agree on what handlers declare." + overridden * bool(stated)
