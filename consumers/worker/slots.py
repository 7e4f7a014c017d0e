"""The tasks that fill a pool's slots, keep one free, or wait for one."""

from collections import deque
from itertools import chain, islice, takewhile

from consumers.pools.interface import Pool
from consumers.worker.task import Task


class Slots:
    """Only the coordinator's thread changes this."""

    def __init__(self, pool: Pool) -> None:
        self.waiting: deque[Task] = deque()
        self.pooled: dict[str, Task] = {}
        # Tasks that keep a slot free while they wait for a confirm or a permit.
        self.reserving: set[Task] = set()
        self._pool = pool

    @property
    def taken(self) -> int:
        return len(self.pooled) + len(self.reserving)

    def bytes_ahead(self) -> int:
        """Return the size of the messages for which there is no slot yet."""
        tasks = chain(self.pooled.values(), self.reserving, self.waiting)
        return sum(len(task.body) for task in islice(tasks, self._pool.slots, None))

    def submit(self, tasks: list[Task]) -> None:
        for task in tasks:
            task.stage, self.pooled[task.delivery] = "pooled", task
        self._pool.submit(tasks)

    def put_first(self, tasks: list[Task]) -> None:
        """Put these tasks at the front of the waiting ones, behind only those already cleared."""
        ahead = takewhile(lambda other: other.has_announced and other.is_cleared, self.waiting)
        for place, task in enumerate(tasks, len(list(ahead))):
            task.stage = "waiting"
            self.waiting.insert(place, task)

    def recall(self) -> None:
        """Make the pool's unbegun tasks wait again."""
        for work in reversed(self._pool.recall()):
            task = self.pooled.pop(work.delivery)
            task.stage = "waiting"
            self.waiting.appendleft(task)

    def withdraw(self, task: Task) -> None:
        if task.stage == "waiting":
            self.waiting.remove(task)
        self.reserving.discard(task)
