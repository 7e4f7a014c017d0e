"""The task that must have the worker to itself, and how long the other slots may idle for it.

The first wait is short. Each later wait for the same attempt is twice as long, so that one outlasts
the worker's jobs in the end. We never wait twice for the same job, since it may run for hours.
"""

from collections.abc import Iterable

from consumers.worker.task import Attempt, Task

FIRST_WAIT_SECONDS = 3.0
REMEMBERED_WAITS = 4_096


class LoneTask:
    def __init__(self) -> None:
        self._task: Task | None = None
        self._next_waits: dict[Attempt, float] = {}
        # The deliveries that were still running when the last wait ended.
        self._waited_for: set[str] = set()

    @property
    def task(self) -> Task | None:
        """While there is one, no other task may begin."""
        return self._task if self._task and self._task.stage != "ended" else None

    def is_worth_waiting_for(self, running: Iterable[str]) -> bool:
        return self._waited_for.isdisjoint(running)

    def choose(self, task: Task) -> None:
        self._task = task

    def has_waited_too_long(self, task: Task, now: float) -> bool:
        return task.stage != "pooled" and now - task.waiting_since >= self._wait_for(task)

    def note_failed_wait(self, task: Task, running: Iterable[str]) -> None:
        self._waited_for = set(running)
        self._next_waits[task.attempt] = 2 * self._wait_for(task)
        if len(self._next_waits) > REMEMBERED_WAITS:
            del self._next_waits[next(iter(self._next_waits))]

    def _wait_for(self, task: Task) -> float:
        return self._next_waits.get(task.attempt, FIRST_WAIT_SECONDS)
