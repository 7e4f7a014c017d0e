"""The `doctor` checks of lanes and shared limits."""

from collections.abc import Iterator
from itertools import islice

from dispatcher.common.times import SECOND
from dispatcher.definitions.limit import stored_limit
from dispatcher.diagnosis.explain_limits import define_limit, free_the_lane, starved_of_places
from dispatcher.diagnosis.results import Finding
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import UPGRADE, lane_name, named
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.named_options import limits
from dispatcher.store.queries import limit_use

CAP = 1000
# Short holds are how a handler is meant to answer a busy service.
LONG_HOLD = 300 * SECOND


def held_lanes(snapshot: Snapshot) -> Iterator[Finding]:
    failures = limit_use.held_by_failures(snapshot.tx, CAP)
    for job, lane, run_id, failed_at in sorted(failures, key=lambda row: row.finished_at):
        message = (
            f"Run {run_id} failed at {snapshot.when(failed_at)}, and holds {lane_name(job, lane)}."
        )
        yield Finding("lanes", "problem", message, free_the_lane(run_id))
    holds = limit_use.holds(snapshot.tx, CAP)
    long_holds = {lane: end for lane, end in holds.items() if end > snapshot.now + LONG_HOLD}
    for held, until in long_holds.items():
        message = f"Retry(hold=True) holds back {lane_name(*held)} until {snapshot.when(until)}."
        yield Finding("lanes", "warning", message, "Its runs go on by themselves after that.")
    if not failures and not long_holds:
        yield Finding("lanes", "ok", "No lane is held by a failure, or by a long hold.")


def undefined_limits(tx: Transaction) -> dict[str, str]:
    """Return each limit that jobs name and that does not exist, with the first such job."""
    jobs = dict(islice(limit_use.named_limits(tx), CAP))
    stored = limits.stored(tx, list(jobs))
    return {name: job for name, job in jobs.items() if name not in stored}


def shared_limits(snapshot: Snapshot) -> Iterator[Finding]:
    found = [
        Finding(
            "limits",
            "problem",
            f"Job {job!r} names the shared limit {name!r}, which is not defined, "
            "so none of its runs can start.",
            define_limit(name),
        )
        for name, job in undefined_limits(snapshot.tx).items()
    ]
    for row in limits.every(snapshot.tx, CAP):
        if unknown := named(stored_limit(row.options).unknown):
            message = f"The shared limit {row.key!r} has options of a newer release: {unknown}."
            found.append(Finding("limits", "problem", message, UPGRADE))
        elif (told := starved_of_places(snapshot, row.key)) and limit_use.waiting(
            snapshot.tx, row.key
        ):
            found.append(Finding("limits", "problem", told.lines[0], told.advice))
    yield from found or [Finding("limits", "ok", "No shared limit is undefined or stuck.")]
