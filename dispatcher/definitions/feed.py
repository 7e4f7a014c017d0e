"""A feed: a queue of the user's, whose messages become runs of one job."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Self

from dispatcher.broker.properties import check_name
from dispatcher.common.errors import InvalidInput
from dispatcher.common.keys import parse_key, parse_name
from dispatcher.common.models import Between, about, without_none
from dispatcher.definitions.job import Description
from dispatcher.definitions.stored import StoredOptions


class FeedOptions(StoredOptions):
    job: Annotated[str, parse_key] = ""
    max_backlog: Annotated[int, Between(1, 10_000_000)] = 100_000
    description: Description | None = None

    def _check(self) -> None:
        if not self.job:
            raise InvalidInput('job is missing; add job = "KEY"')

    @classmethod
    def _understood(cls, fields: Mapping[str, Any], **kept: Any) -> tuple[Self, list[str]]:
        return super()._understood(fields, job=fields["job"])


@lru_cache(maxsize=1024)
def stored_feed(packed: bytes) -> FeedOptions:
    return FeedOptions.from_stored(packed)


@dataclass(frozen=True, slots=True)
class FeedDefinition:
    # This is the queue's name in RabbitMQ.
    key: str
    options: FeedOptions

    @classmethod
    def parse(cls, name: object, fields: Mapping[str, Any]) -> Self:
        check_name(name := parse_name(name, "feed"), "feed")
        with about(f"feed {name!r}"):
            return cls(name, FeedOptions.parse(without_none(fields)))
