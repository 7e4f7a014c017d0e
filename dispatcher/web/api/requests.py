"""The bodies of the API's requests. They name the fields, and `Scheduler` checks the values."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, model_validator

from dispatcher.common.errors import InvalidInput, refuse_unknown
from dispatcher.common.keys import Kind
from dispatcher.common.masking import refuse_masked
from dispatcher.handlers.request import RunRequest
from dispatcher.protocol.messages import OnDuplicate
from dispatcher.protocol.requests import MAX_MEMBERS

MOST_RUNS = 10_000

# With SkipValidation a type only describes the field to OpenAPI, so a wrong value gets the same
# error as in Python and on the command line.
InstantText = Annotated[str, SkipValidation, Field(examples=["2027-01-31T09:00:00Z"])]
DurationText = Annotated[str, SkipValidation, Field(examples=["90s", "2h"])]
Data = SkipValidation[dict[str, Any]]
AskedTime = Annotated[str, Field(examples=["2027-01-31T09:00:00Z", "yesterday", "2h ago"])]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _name_known_fields(cls, given: object) -> object:
        if isinstance(given, dict):
            refuse_unknown(given, cls.model_fields, "field")
        return given


class Selection(Body):
    selector: Annotated[str, Field(examples=["ops/dump", "ops/*", "tag:nightly", "*"])]
    kind: Kind | None = None
    reason: str | None = None
    dry_run: bool = False


class Resume(Selection):
    """If the selector has several pauses, give the `reason` of one ("" for none), or `all`."""

    all: bool = False


class Pause(Selection):
    duration: DurationText | None = None


class Timing(Body):
    after: DurationText | None = None
    at: InstantText | None = None
    timezone: Annotated[str, SkipValidation, Field(examples=["Europe/Berlin"])] | None = None


class Item(Timing):
    data: Data | None = None
    key: SkipValidation[str] | None = None
    on_duplicate: SkipValidation[OnDuplicate] | None = None
    unique_for: DurationText | None = None
    priority: SkipValidation[int] | None = None
    queue: SkipValidation[str] | None = None
    expires: DurationText | None = None
    meta: Data | None = None

    def request(self, idempotency_key: str | None, job: str | None = None) -> RunRequest:
        refuse_masked([self.data, self.meta])
        fields = {name: getattr(self, name) for name in Item.model_fields}
        if idempotency_key is not None:
            if self.key not in (None, idempotency_key) or self.on_duplicate not in (None, "keep"):
                raise InvalidInput(
                    'the header Idempotency-Key sets key, and on_duplicate "keep"; '
                    "leave those out of the body, or leave out the header"
                )
            fields |= {"key": idempotency_key, "unique_for": self.unique_for or "1d"}
        return RunRequest(**fields, job=job)


class Enqueue(Item):
    job: str


class EnqueueMany(Body):
    job: str
    items: Annotated[list[Item], Field(max_length=MOST_RUNS)]


class Member(Item):
    job: str | None = None


class EnqueueBatch(Body):
    """`job` is for the items that name none of their own."""

    job: str | None = None
    items: Annotated[list[Member], Field(max_length=MAX_MEMBERS)]
    then: Enqueue | None = None


class Fire(Body):
    job: str
    data: Data | None = None


class Target(Body):
    """A run's id, or its key and its job."""

    run: str | None = None
    key: str | None = None
    job: str | None = None


class Cancel(Target):
    """A run's id, or its key and its job, or a batch's id."""

    batch: str | None = None


class Move(Target, Timing):
    pass


class Retry(Body):
    runs: Annotated[list[str], Field(max_length=MOST_RUNS)]
    now: bool = False
    dry_run: bool = False


class RunFilters(Body):
    job: str | None = None
    trigger: str | None = None
    batch: str | None = None
    parent: str | None = None
    lane: str | None = None
    since: AskedTime | None = None
    until: AskedTime | None = None
    dry_run: bool = False


class CancelMany(RunFilters):
    """At least one filter is needed. The job "*" means every run."""

    state: str | list[str] = []


class RetryFailed(RunFilters):
    state: Literal["failed", "cancelled"] = "failed"
    finished_since: AskedTime | None = None
    finished_until: AskedTime | None = None
    now: bool = False


class Backfill(Body):
    trigger: str
    start: AskedTime
    end: AskedTime
    missing: bool = False
