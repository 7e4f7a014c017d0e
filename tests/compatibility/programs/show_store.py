"""Print, as JSON, all that the API tells of a store."""

import json
from collections.abc import Mapping

from dispatcher import Schedule, Scheduler


def plain(value):
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Schedule) or not hasattr(value, "__match_args__"):
        return repr(value)
    return {name: getattr(value, name) for name in value.__match_args__ if name[0] != "_"}


with Scheduler(create=False) as scheduler:
    content = {
        "jobs": [scheduler.get_job(job.key) for job in scheduler.jobs()],
        "triggers": [scheduler.get_trigger(trigger.key) for trigger in scheduler.triggers()],
        "upcoming": [scheduler.upcoming(each.key) for each in scheduler.triggers("later/*")],
        "calendars": scheduler.calendars(),
        "pauses": scheduler.pauses(),
        "changes": scheduler.changes(),
        "runs": [scheduler.get_run(run.id) for run in scheduler.runs()],
    }
print(json.dumps(content, default=plain))
