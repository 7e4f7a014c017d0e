"""The API's answers: records as JSON with secrets masked, and pages of them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, make_dataclass
from datetime import timedelta
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Query, Response

from dispatcher.common.masking import masked
from dispatcher.operations.as_json import to_plain
from dispatcher.operations.search import FoundRuns
from dispatcher.schedules import Calendar, Schedule
from dispatcher.web.withheld import shown

Record = TypeVar("Record")

Limit = Annotated[int, Query(ge=1, le=1000, description="The most items that a page has.")]
After = Annotated[str | None, Query(description="The `next` of the page before.")]


@dataclass
class Error:
    error: str


@dataclass
class Page(Generic[Record]):
    """One page of a listing. `next` is null on the last page."""

    items: Sequence[Record]
    next: str | None = None

    @classmethod
    def of(
        cls, found: Sequence[Record], limit: int, position: Callable[[Record], str]
    ) -> "Page[Record]":
        """Make a page from up to `limit` + 1 records. The extra one shows that more follow."""
        return cls(found[:limit], position(found[limit - 1]) if len(found) > limit else None)


def as_sent(record: Any) -> Any:
    """Describe a record to OpenAPI, with the types that `to_plain` gives its fields."""
    plain: dict[Any, Any] = {Schedule: dict[str, Any], Calendar: dict[str, Any], timedelta: float}
    types = [(field.name, plain.get(field.type, field.type)) for field in fields(record)]
    return make_dataclass(record.__name__, types)


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        plain = masked(to_plain(shown(content)))
        if isinstance(content, Page | FoundRuns):
            # `next` is left unmasked, since a key that looks like a secret must still work in it.
            plain["next"] = content.next
        return json.dumps(plain, allow_nan=False).encode()
