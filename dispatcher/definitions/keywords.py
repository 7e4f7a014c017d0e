"""The options of definitions as keyword arguments, for type checkers. The models check them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, time
from typing import Any, Literal, TypedDict

from dispatcher.common.times import Duration
from dispatcher.definitions.job import Overlap
from dispatcher.formats.publish import Format
from dispatcher.protocol.messages import OnDuplicate
from dispatcher.schedules import Misfire, OnExcluded
from dispatcher.schedules.cron.parser import Dialect
from dispatcher.schedules.schedule import Moment, Zone

# A job's key, or a handler.
Follower = str | Callable[..., Any]


class SharedKeywords(TypedDict, total=False):
    """The options that both jobs and triggers have."""

    data: Mapping[str, Any] | None
    description: str | None
    priority: int | None


class JobKeywords(SharedKeywords, total=False):
    """The options of a job that runs a handler."""

    tags: str | Sequence[str] | None
    queue: str | None
    overlap: Overlap | None
    max_concurrent: int | None
    rate_limit: str | None
    per: str | None
    ordered: bool | None
    limit: str | None
    retries: int | None
    backoff: Duration | None
    timeout: Duration | None
    lease: Duration | None
    recover: bool | None
    persist_state: bool | None
    initial_state: Mapping[str, Any] | None
    on_success: Follower | Sequence[Follower] | None
    on_failure: Follower | Sequence[Follower] | None
    on_duplicate: OnDuplicate | None
    unique_for: Duration | None
    debounce: Duration | None
    max_wait: Duration | None
    expires: Duration | None
    expect_every: Duration | None
    retention: Duration | None
    failed_retention: Duration | None
    renamed_from: str | Sequence[str] | None


class PublishKeywords(TypedDict, total=False):
    format: Format
    exchange: str
    routing_key: str
    headers: Mapping[str, Any] | None
    properties: Mapping[str, Any] | None
    replies: bool
    task: str | None
    args: Sequence[Any] | None
    body: str | bytes | None
    body_base64: str | None
    type: str | None
    source: str | None
    subject: str | None
    timezone: str | None


class AnyJobKeywords(JobKeywords, total=False):
    """The options of a job that runs a handler or publishes a message."""

    publish: PublishKeywords | None
    replies: bool | None


class FiringKeywords(SharedKeywords, total=False):
    """The options of a trigger, apart from its schedule."""

    calendars: str | Sequence[str] | None
    on_excluded: OnExcluded | None
    misfire: Misfire | None
    misfire_threshold: Duration | None
    catch_up: bool | None
    jitter: Duration | None
    paused: bool | None


class TriggerKeywords(FiringKeywords, total=False):
    """The options of a trigger, with those that make its schedule."""

    cron: str | None
    every: Duration | None
    calendar_interval: str | None
    rrule: str | None
    at: Moment | None
    dialect: Dialect | None
    window: Sequence[str | time] | None
    weekdays: Iterable[str] | None
    timezone: Zone | None
    start: Moment | None
    end: Moment | None
    count: int | None
    first_defined: Moment | None


class ScheduleKeywords(JobKeywords, FiringKeywords, total=False):
    """The options of a job and of its trigger, whose schedule is given apart."""

    start: Literal["now"] | None


class CalendarKeywords(TypedDict, total=False):
    holidays: str | None
    dates: date | str | Iterable[date | str] | None
    weekdays: Iterable[str] | None
    month_days: int | str | Iterable[int] | None
    annual: Iterable[str] | None
    between: Sequence[str | time] | None
    cron: str | None
    ics: str | bytes | os.PathLike[str] | None
    dialect: Dialect | None
    invert: bool | None
    timezone: Zone | None
