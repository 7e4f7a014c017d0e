"""Types for routes' parameters: the scheduler, and times in a query string."""

from typing import Annotated, cast

from fastapi import Depends, Request
from pydantic import AfterValidator

from dispatcher.scheduler import Scheduler
from dispatcher.store.store import Store
from dispatcher.web.limited_scheduler import LimitedScheduler
from dispatcher.web.rights import caller_of


async def _scheduler(request: Request) -> Scheduler:
    scheduler: Scheduler = request.app.state.scheduler
    only = caller_of(request).only
    return scheduler if only is None else cast(Scheduler, LimitedScheduler(scheduler, only))


async def _store(request: Request) -> Store:
    store: Store = request.app.state.scheduler.store
    return store


TheScheduler = Annotated[Scheduler, Depends(_scheduler)]
# This ignores the token's selector. Read from it only what `TheScheduler` has agreed to show.
UnlimitedStore = Annotated[Store, Depends(_store)]


def _restore_plus(text: str) -> str:
    """Undo the decoding that turns the plus sign of a pasted offset into a space."""
    head, _, tail = text.strip().rpartition(" ")
    return f"{head}+{tail}" if ":" in head and tail[:1].isdigit() else text


# A form sends its empty fields too, so blank text means that no time was given.
QueryTime = Annotated[
    str | None, AfterValidator(lambda text: _restore_plus(text) if text and text.strip() else None)
]
RequiredQueryTime = Annotated[str, AfterValidator(_restore_plus)]
