"""How much each job queue may be sent. What does not fit stays in the store's backlog."""

import sys
from dataclasses import dataclass

from dispatcher.common.times import SECOND
from dispatcher.store import backlog, nodes, windows
from dispatcher.store.database.transaction import Transaction

# A queue with no worker is sent this many runs, so that one which starts finds work at once.
FEW = 8
RUNS_PER_SLOT = 2
# Counting the window is most of the cost of filling it, and a larger one would be no faster.
MOST_FOR_PACE = 4000
MOST_BYTES = 32 * 1024 * 1024
WORKERS_KEPT_FOR = SECOND // 4


@dataclass(slots=True)
class Room:
    """What more a queue may be sent in this transaction."""

    has_backlog: bool
    runs: int = sys.maxsize
    size: int = sys.maxsize

    def take(self, size: int) -> bool:
        if self.runs <= 0 or size > self.size:
            return False
        self.runs, self.size = self.runs - 1, self.size - size
        return True


class Windows:
    """The threads that fire, publish and measure share this. Each replaces a field whole."""

    def __init__(self) -> None:
        # The queues that had a backlog and no room, when `PublishRuns` last looked.
        self.full: frozenset[str] = frozenset()
        # How many runs consumers have taken from each of those without reporting them yet.
        self.unreported: dict[str, int] = {}
        self._workers: list[nodes.NodeRow] = []
        self._workers_read_at = 0

    def room(self, tx: Transaction, queue: str | None) -> Room:
        """Lock a queue's window until the transaction ends, and return the room in it."""
        if queue is None:
            return Room(backlog.has_publish_jobs(tx))
        window = windows.read(tx, queue, lock=True)
        if window.is_unlimited:
            return Room(window.has_backlog)
        if not window.is_locked:
            # Another thread or scheduler is filling it just now.
            return Room(window.has_backlog, runs=0)
        in_queue = max(0, window.runs - self.unreported.get(queue, 0))
        runs = max(0, self.capacity(tx, queue, window) - in_queue)
        return Room(window.has_backlog, runs, MOST_BYTES - window.size)

    def capacity(self, tx: Transaction, queue: str, window: windows.Window) -> int:
        """Return how many runs may wait in the queue.

        Each run that is taken adds to the pace, so with quick jobs this doubles every round trip.
        """
        if abs(tx.now - self._workers_read_at) >= WORKERS_KEPT_FOR:
            self._workers, self._workers_read_at = nodes.live(tx), tx.now
        slots = sum(worker.slots_for(queue) for worker in self._workers)
        return max(FEW, RUNS_PER_SLOT * slots + min(window.pace, MOST_FOR_PACE))
