"""What routes are given: the scheduler, and values from a query."""

from datetime import datetime
from typing import Annotated

from fastapi import Depends, Request

from dispatcher.scheduler import Scheduler
from dispatcher.schedules.parsing import parse_instant


async def _scheduler(request: Request) -> Scheduler:
    scheduler: Scheduler = request.app.state.scheduler
    return scheduler


TheScheduler = Annotated[Scheduler, Depends(_scheduler)]


def optional_instant(text: str | None, field: str) -> datetime | None:
    if not text:
        return None
    # An offset's plus sign, pasted into a URL as it is, arrives as a space.
    head, _, tail = text.rpartition(" ")
    if ":" in head and tail[:1].isdigit():
        text = f"{head}+{tail}"
    return parse_instant(text, field, None)
