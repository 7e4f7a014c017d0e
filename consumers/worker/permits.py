"""Requests for permits that have no answer yet."""

from dataclasses import dataclass

from consumers.worker.task import Task

# Under the time after which waiting messages are given back.
SLOT_SECONDS = 0.3
FIRST_REPEAT_SECONDS = 1.0
PATIENCE_SECONDS = 60.0
MAX_REQUESTS = 256


@dataclass(slots=True)
class _Request:
    asked_at: float
    repeat_at: float


class Permits:
    def __init__(self) -> None:
        self._requests: dict[Task, _Request] = {}
        # The reports queues of stores whose schedulers have left a request unanswered.
        self._silent: set[str] = set()

    def __len__(self) -> int:
        return len(self._requests)

    def tasks(self) -> list[Task]:
        return list(self._requests)

    def has_room(self, slots: int) -> bool:
        return len(self._requests) < MAX_REQUESTS + slots

    def add(self, task: Task, now: float) -> None:
        self._requests[task] = _Request(now, now + FIRST_REPEAT_SECONDS)

    def remove(self, task: Task, was_answered: bool = False) -> None:
        self._requests.pop(task, None)
        if was_answered:
            self._silent.discard(task.reply_to)

    def deserves_slot(self, task: Task, now: float) -> bool:
        """Keep a slot free only while an answer is likely, so that other jobs drain."""
        if now - self._requests[task].asked_at >= SLOT_SECONDS:
            self._silent.add(task.reply_to)
        return task.reply_to not in self._silent

    def expired(self, now: float) -> list[Task]:
        return [
            task
            for task, request in self._requests.items()
            if now - request.asked_at >= PATIENCE_SECONDS
        ]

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
