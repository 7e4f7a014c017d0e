"""Parameters that several routes take, and the refusal of those that a route does not."""

from typing import Annotated, Any

from fastapi import Body, Path, Query, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query as QueryParameter

from dispatcher.common.errors import InvalidInput, refuse_unknown, short_repr

_SELECTOR = "A key, `group/*` or `tag:name`."

Selector = Annotated[str | None, Query(description=_SELECTOR)]
SelectorInPath = Annotated[str, Path(description=_SELECTOR, examples=["reports/*"])]
JobKey = Annotated[str, Path(description="The job's key.", examples=["reports/send"])]
TriggerKey = Annotated[str, Path(description="The trigger's key.", examples=["reports/daily"])]
OfTrigger = Annotated[str, Query(description="The trigger's key.", examples=["reports/daily"])]
CalendarName = Annotated[str, Path(description="The calendar's name.", examples=["weekend"])]
LimitName = Annotated[str, Path(description="The limit's name.", examples=["mail"])]
FeedQueue = Annotated[str, Path(description="The queue that it reads.", examples=["orders"])]

DryRun = Annotated[
    bool, Query(description="Say what would happen, and change nothing.", examples=[True])
]
Prune = Annotated[
    bool, Query(description="Remove what this `source` defined before, and no longer does.")
]
TakeOver = Annotated[bool, Query(description="Change definitions that another source owns.")]
CancelRuns = Annotated[
    bool, Query(description="Cancel the enqueued runs of a job that is removed.")
]


def fields_like(**example: object) -> Any:
    """Describe a body that is part of a schedule file."""
    return Body(description="The fields are those of the schedule file.", examples=[example])


async def refuse_unknown_parameters(request: Request) -> None:
    """A misspelt filter would otherwise match everything, and a misspelt `dry_run` would act."""
    if not (given := request.query_params):
        return
    taken = get_flat_params(request.scope["route"].dependant)
    if not (known := [each.alias for each in taken if isinstance(each.field_info, QueryParameter)]):
        name = short_repr(next(iter(given)))
        raise InvalidInput(f"unknown parameter {name}; this route takes none in its query")
    refuse_unknown(given, known, "parameter")
