"""Types for routes' parameters: the scheduler, and times in a query string."""

from typing import Annotated

from fastapi import Depends, Request
from pydantic import AfterValidator

from dispatcher.scheduler import Scheduler


async def _scheduler(request: Request) -> Scheduler:
    scheduler: Scheduler = request.app.state.scheduler
    return scheduler


TheScheduler = Annotated[Scheduler, Depends(_scheduler)]


def _restore_plus(text: str) -> str:
    """Undo the decoding that turns the plus sign of a pasted offset into a space."""
    head, _, tail = text.strip().rpartition(" ")
    return f"{head}+{tail}" if ":" in head and tail[:1].isdigit() else text


# A form sends its empty fields too, so blank text means that no time was given.
QueryTime = Annotated[
    str | None, AfterValidator(lambda text: _restore_plus(text) if text and text.strip() else None)
]
RequiredQueryTime = Annotated[str, AfterValidator(_restore_plus)]
