"""The deliveries that a worker holds, and the attempts that it recently stopped or reported."""

from collections import OrderedDict
from itertools import islice

from consumers.worker.task import Attempt, Task
from dispatcher.protocol.fields import MAX_ENTRIES, MAX_PROGRESS_ENTRIES
from dispatcher.protocol.messages import Held, RunProgress

REMEMBERED_STOPS = 100_000
REMEMBERED_RESULTS = 4_096


class Recent:
    """A set that forgets its oldest members."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._members: OrderedDict[Attempt, None] = OrderedDict()

    def add(self, attempt: Attempt) -> None:
        self._members[attempt] = None
        if len(self._members) > self._limit:
            self._members.popitem(last=False)

    def __contains__(self, attempt: Attempt) -> bool:
        return attempt in self._members


class HeldTasks:
    """Only the coordinator changes this. Any thread may call `snapshot` and `progress`."""

    def __init__(self) -> None:
        self.by_delivery: dict[str, Task] = {}
        # While an attempt has a task here, another delivery of that attempt does not run.
        self.by_attempt: dict[Attempt, Task] = {}
        self.stopped = Recent(REMEMBERED_STOPS)
        # An ack can be lost with its link after the result is confirmed, so the job comes again.
        self.reported = Recent(REMEMBERED_RESULTS)

    def add(self, task: Task) -> None:
        self.by_delivery[task.delivery] = self.by_attempt[task.attempt] = task

    def disown(self, task: Task) -> None:
        """Let the attempt come again as a new task, while this one's report is still on its way."""
        if self.by_attempt.get(attempt := task.attempt) is task:
            del self.by_attempt[attempt]

    def remove(self, task: Task) -> None:
        task.stage = "ended"
        self.by_delivery.pop(task.delivery, None)
        self.disown(task)

    def snapshot(self) -> tuple[list[Held], int | None]:
        """Return all the deliveries that are held, and the shortest of their leases."""
        tasks = list(self.by_delivery.copy().values())
        if len(tasks) > MAX_ENTRIES:
            # A longer heartbeat would be refused. The broker still has what was not announced.
            tasks = sorted(tasks, key=lambda task: not task.has_announced)[:MAX_ENTRIES]
        held = [Held(*task.attempt, task.delivery) for task in tasks]
        return held, min((task.message.lease for task in tasks), default=None)

    def progress(self) -> list[RunProgress]:
        """Return the progress of the tasks that have any. Of too many, the oldest are kept."""
        tasks = self.by_delivery.copy().values()
        found = (RunProgress._make(task.attempt + task.progress) for task in tasks if task.progress)
        return list(islice(found, MAX_PROGRESS_ENTRIES))
