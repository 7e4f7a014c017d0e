"""Requests for permits that have no answer yet, and tasks that are parked behind them.

A request may be granted after its worker has died, which costs the run an attempt: with
`recover = false`, its only one. So we send each store no more requests than we have slots.
"""

from collections import Counter
from dataclasses import dataclass

from consumers.worker.prefetch import AHEAD_BYTES
from consumers.worker.task import Task

# A request keeps a slot free for this long. Waiting messages are given back only after longer.
SLOT_SECONDS = 0.3
FIRST_REPEAT_SECONDS = 1.0
PATIENCE_SECONDS = 60.0
MAX_PARKED = 256


@dataclass(slots=True)
class _Request:
    asked_at: float
    repeat_at: float


class Permits:
    def __init__(self) -> None:
        self._requests: dict[Task, _Request] = {}
        self._asked_of: Counter[str] = Counter()
        self._parked: list[Task] = []
        # The reports queues of stores whose schedulers have left a request unanswered.
        self._silent: set[str] = set()

    def __len__(self) -> int:
        return len(self._requests) + len(self._parked)

    def tasks(self) -> list[Task]:
        return [*self._requests, *self._parked]

    def may_ask(self, task: Task, slots: int) -> bool:
        return self._asked_of[task.reply_to] < slots

    @property
    def may_park(self) -> bool:
        size = sum(len(task.body) for task in self._parked)
        return len(self._parked) < MAX_PARKED and size < AHEAD_BYTES

    def add(self, task: Task, now: float) -> None:
        self._requests[task] = _Request(now, now + FIRST_REPEAT_SECONDS)
        self._asked_of[task.reply_to] += 1

    def park(self, task: Task) -> None:
        self._parked.append(task)

    def unpark(self, slots: int) -> list[Task]:
        """Take out the tasks whose stores have room for a request again."""
        tasks = [task for task in self._parked if self.may_ask(task, slots)]
        self._parked = [task for task in self._parked if not self.may_ask(task, slots)]
        return tasks

    def remove(self, task: Task, was_answered: bool = False) -> None:
        if task in self._parked:
            self._parked.remove(task)
        if self._requests.pop(task, None):
            self._asked_of -= Counter([task.reply_to])
        if was_answered:
            self._silent.discard(task.reply_to)

    def deserves_slot(self, task: Task, now: float) -> bool:
        """Keep a slot free only while an answer is likely, so that other jobs drain."""
        if now - self._requests[task].asked_at >= SLOT_SECONDS:
            self._silent.add(task.reply_to)
        return task.reply_to not in self._silent

    def expired(self, now: float) -> list[Task]:
        since = {task: each.asked_at for task, each in self._requests.items()}
        since |= {task: task.waiting_since for task in self._parked}
        return [task for task, at in since.items() if now - at >= PATIENCE_SECONDS]

    def to_repeat(self, now: float) -> list[Task]:
        """An answer can be lost with the inbox. Ask again, at doubling intervals."""
        due = []
        for task, request in self._requests.items():
            if now >= request.repeat_at and task.is_covered:
                request.repeat_at = now + max(now - request.asked_at, FIRST_REPEAT_SECONDS)
                due.append(task)
        return due

    def repeat_soon(self) -> None:
        for request in self._requests.values():
            request.repeat_at = min(request.repeat_at, request.asked_at)
