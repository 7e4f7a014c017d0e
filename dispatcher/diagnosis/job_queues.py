"""Reads a stored job's queue and handler, without validating its other options."""

from typing import NamedTuple

from dispatcher.common.values import unpack
from dispatcher.protocol.scanning import UNREADABLE
from dispatcher.protocol.topology import DEFAULT_QUEUE
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import health

JOBS_PER_READ = 5000


class Target(NamedTuple):
    """Both are None for a job that publishes to someone else, or that cannot be read."""

    queue: str | None = None
    handler: str | None = None


def target_of(packed_options: bytes) -> Target:
    try:
        options = unpack(packed_options)
    except UNREADABLE:
        return Target()
    if not isinstance(options, dict) or not options.get("handler"):
        return Target()
    return Target(options.get("queue", DEFAULT_QUEUE), options["handler"])


class NamedQueues:
    """The queues that jobs name. Each read goes through some of the jobs, and recalls the rest."""

    def __init__(self) -> None:
        # These are the last key that was read, and the queues of this pass and the one before.
        self._progress: tuple[str, set[str], set[str]] = ("", set(), set())

    def read(self, tx: Transaction) -> set[str]:
        after, found, earlier = self._progress
        jobs = health.packed_job_options(tx, JOBS_PER_READ, after)
        targets = map(target_of, {packed for _, packed in jobs})
        found = found | {target.queue for target in targets if target.queue is not None}
        if len(jobs) < JOBS_PER_READ:
            self._progress = ("", set(), found)
            return found
        self._progress = (jobs[-1][0], found, earlier)
        return found | earlier
