"""A limit that several jobs share, and the arithmetic of rates that jobs use too."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.keys import parse_name
from dispatcher.common.models import Between, about, without_none
from dispatcher.common.times import SECOND, format_duration, parse_duration, to_micros
from dispatcher.definitions.stored import StoredOptions

# Runs that pile up in a job queue while workers are away all start when they return. So a job with
# a rate limit may have only this much time's worth of runs there, and then waits as long again.
RATE_HEADROOM = 2 * SECOND


def _parse_rate(text: str) -> tuple[int, timedelta]:
    if match := re.fullmatch(r"\s*([1-9][0-9]{0,5})\s*/\s*([0-9]*)\s*(\w[\w\s]*)", text):
        with suppress(InvalidInput):
            if period := parse_duration(f"{match[2] or 1}{match[3]}"):
                return int(match[1]), period
    raise InvalidInput(
        f"rate_limit {short_repr(text)} is not a rate; write runs per period, "
        'such as "100/m" or "5/10s"'
    )


def _rate(value: str, _: str) -> str:
    count, period = _parse_rate(value)
    return f"{count}/{re.sub('^1(?=[a-z]+$)', '', format_duration(period))}"


Rate = Annotated[str, _rate]
Places = Annotated[int, Between(1, 10_000)]


class Rated:
    """What follows from the option `rate_limit`."""

    rate_limit: str | None

    @cached_property
    def spacing_micros(self) -> int | None:
        """How far apart the rate limit keeps admissions."""
        if self.rate_limit is None:
            return None
        count, period = _parse_rate(self.rate_limit)
        return -(-to_micros(period) // count)

    @cached_property
    def most_unstarted(self) -> int:
        """How many of its runs may be on their way to workers at once."""
        return -(-RATE_HEADROOM // (self.spacing_micros or 1))


class LimitOptions(Rated, StoredOptions):
    max_concurrent: Places | None = None
    rate_limit: Rate | None = None

    def _check(self) -> None:
        if self.max_concurrent is None and self.rate_limit is None:
            raise InvalidInput(
                'it limits nothing; give max_concurrent = 10, rate_limit = "100/m" or both'
            )

    @classmethod
    def _understood(cls, fields: Mapping[str, Any], **kept: Any) -> tuple[Self, list[str]]:
        return super()._understood(fields, max_concurrent=1)


@lru_cache(maxsize=1024)
def stored_limit(packed: bytes) -> LimitOptions:
    return LimitOptions.from_stored(packed)


@dataclass(frozen=True, slots=True)
class LimitDefinition:
    key: str
    options: LimitOptions

    @classmethod
    def parse(cls, name: object, fields: Mapping[str, Any]) -> Self:
        name = parse_name(name, "limit")
        with about(f"limit {name!r}"):
            return cls(name, LimitOptions.parse(without_none(fields)))
