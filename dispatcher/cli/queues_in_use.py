"""Finds the job queues that are in use, and a file's settings for queues that are not."""

from dispatcher.common.errors import did_you_mean
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.handlers.announcing import declared_queues
from dispatcher.scheduler import Scheduler


def queues_of_jobs(scheduler: Scheduler) -> set[str]:
    """Return the queues of the stored jobs, and of the handlers that this process has loaded."""
    named = (job.options.get("queue") for job in scheduler.jobs() if job.handler)
    return {*declared_queues(), *filter(None, named)}


def unused_queue_notes(scheduler: Scheduler, wanted: Definitions) -> list[str]:
    """Such a queue is probably mistyped. It is not refused, since a call may name any queue."""
    unused = {queue.key for queue in wanted.queues}
    used = {job.options.queue for job in wanted.jobs}
    if unused - used and scheduler.store.exists():
        used |= queues_of_jobs(scheduler)
        used |= {queue for node in scheduler.workers() for queue in node.queues}
    used |= declared_queues()
    return [
        f"No job or worker uses the queue {name!r}, so its settings have no effect"
        + (did_you_mean(name, used) or "; check its name.")
        for name in sorted(unused - used)
    ]
