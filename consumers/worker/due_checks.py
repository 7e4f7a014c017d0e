"""When to look at each task in the pool again, so that a tick's work doesn't grow with the pool."""

from consumers.worker.task import Task

TICK_SECONDS = 0.05


class DueChecks:
    """Tasks are grouped by tick. Unlike a heap, that lets one which has ended go at once."""

    def __init__(self) -> None:
        self._by_tick: dict[int, dict[Task, None]] = {}
        self._next_tick = 0

    def add(self, task: Task, at: float) -> None:
        tick = task.check_tick = max(int(at / TICK_SECONDS), self._next_tick)
        self._by_tick.setdefault(tick, {})[task] = None

    def remove(self, task: Task) -> None:
        if tasks := self._by_tick.get(task.check_tick):
            tasks.pop(task, None)
            if not tasks:
                del self._by_tick[task.check_tick]

    def take_due(self, now: float) -> list[Task]:
        """Take out the tasks that are due before this tick ends."""
        passed = range(self._next_tick, int(now / TICK_SECONDS) + 1)
        self._next_tick = passed.stop
        is_long_gap = len(passed) > len(self._by_tick)
        ticks = [tick for tick in self._by_tick if tick in passed] if is_long_gap else passed
        return [task for tick in ticks for task in self._by_tick.pop(tick, ())]
