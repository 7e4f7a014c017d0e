"""The tasks that fill a pool's slots, keep one free, or wait for one."""

import time
from collections import Counter, deque
from itertools import chain, islice, takewhile

from consumers.pools.interface import Pool
from consumers.worker.due_checks import DueChecks
from consumers.worker.task import Task
from dispatcher.common.times import SECOND

GIVE_BACK_AFTER_SECONDS = 0.5


class Slots:
    """Only the coordinator's thread changes this."""

    def __init__(self, pool: Pool) -> None:
        self.waiting: deque[Task] = deque()
        self.pooled: dict[str, Task] = {}
        # Tasks that keep a slot free while they wait for a confirm or a permit.
        self.reserving: set[Task] = set()
        # Pooled tasks that have run for long enough to be announced.
        self.long_running: set[Task] = set()
        self.checks = DueChecks()
        self._pool = pool
        # Pooled tasks whose messages are not acked yet, and how many of them each epoch has.
        self._unacked: set[Task] = set()
        self._unacked_by_epoch: Counter[int] = Counter()

    @property
    def taken(self) -> int:
        return len(self.pooled) + len(self.reserving)

    def bytes_ahead(self) -> int:
        """Return the size of the messages for which there is no slot yet."""
        if self.taken + len(self.waiting) <= self._pool.slots:
            return 0
        tasks = chain(self.pooled.values(), self.reserving, self.waiting)
        return sum(len(task.body) for task in islice(tasks, self._pool.slots, None))

    def unacked(self, epoch: int) -> int:
        """Count the tasks that have a slot, and still use up this epoch's prefetch."""
        reserved = sum(task.epoch == epoch and bool(task.receipts) for task in self.reserving)
        return self._unacked_by_epoch[epoch] + reserved

    def note_acked(self, task: Task) -> None:
        if task in self._unacked:
            self._unacked.remove(task)
            self._unacked_by_epoch[task.epoch] -= 1
            if not self._unacked_by_epoch[task.epoch]:
                del self._unacked_by_epoch[task.epoch]

    def submit(self, tasks: list[Task]) -> None:
        now = time.monotonic()
        for task in tasks:
            task.stage, self.pooled[task.delivery] = "pooled", task
            self.check_unbegun_later(task, now)
            if task.receipts:
                self._unacked.add(task)
                self._unacked_by_epoch[task.epoch] += 1
        self._pool.submit(tasks)

    def check_unbegun_later(self, task: Task, now: float) -> None:
        """It may begin at any moment, and so may time out as soon as its timeout from now."""
        timeout = (task.message.timeout or SECOND) / SECOND
        self.checks.add(task, now + min(timeout, GIVE_BACK_AFTER_SECONDS))

    def take_out(self, delivery: str) -> Task | None:
        """Forget a task that has left the pool, and return it."""
        if task := self.pooled.pop(delivery, None):
            self.checks.remove(task)
            self.long_running.discard(task)
            self.note_acked(task)
        return task

    def put_first(self, tasks: list[Task]) -> None:
        """Put these tasks at the front of the waiting ones, behind only those already cleared."""
        ahead = takewhile(lambda other: other.has_announced and other.is_cleared, self.waiting)
        for place, task in enumerate(tasks, len(list(ahead))):
            task.stage = "waiting"
            self.waiting.insert(place, task)

    def recall(self) -> None:
        """Make the pool's unbegun tasks wait again."""
        for work in reversed(self._pool.recall()):
            if task := self.take_out(work.delivery):
                task.stage = "waiting"
                self.waiting.appendleft(task)

    def withdraw(self, task: Task) -> None:
        if task.stage == "waiting":
            self.waiting.remove(task)
        self.reserving.discard(task)
