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
Job = Annotated[str, Field(description="The job's key.", examples=["reports/send"])]
DryRun = Annotated[
    bool, Field(description="Say what would happen, and change nothing.", examples=[True])
]
Now = Annotated[
    bool, Field(description="Don't wait for a run's own time, if that is still to come.")
]

_ITEMS = [{"data": {"to": "ops"}}, {"data": {"to": "sales"}, "after": "1h"}]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _name_known_fields(cls, given: object) -> object:
        if isinstance(given, dict):
            refuse_unknown(given, cls.model_fields, "field")
        return given


class Selection(Body):
    selector: Annotated[
        str, Field(description="A key, `group/*`, `tag:name` or `*`.", examples=["reports/*"])
    ]
    kind: Kind | None = Field(default=None, description="Only jobs, or only triggers.")
    reason: str | None = Field(
        default=None, description="Why it is paused. It tells two pauses apart."
    )
    dry_run: DryRun = False


class Resume(Selection):
    """If the selector has several pauses, give the `reason` of one ("" for none), or `all`."""

    all: bool = Field(default=False, description="Lift every pause of this selector.")


class Pause(Selection):
    duration: DurationText | None = Field(
        default=None,
        description="How long it lasts. Without it, until it is resumed.",
        examples=["1h"],
    )


class Timing(Body):
    after: DurationText | None = Field(
        default=None, description="It is due this long from now.", examples=["2h"]
    )
    at: InstantText | None = Field(default=None, description="It is due at this time.")
    timezone: Annotated[str, SkipValidation, Field(examples=["Europe/Berlin"])] | None = Field(
        default=None, description="The zone of an `at` that has none."
    )


class Item(Timing):
    data: Data | None = Field(
        default=None, description="It is merged over the job's data.", examples=[{"to": "ops"}]
    )
    key: SkipValidation[str] | None = Field(
        default=None,
        description="A name by which to find the run, or to avoid a second.",
        examples=["report-7"],
    )
    on_duplicate: SkipValidation[OnDuplicate] | None = Field(
        default=None, description="What happens if the key already has a run."
    )
    unique_for: DurationText | None = Field(
        default=None, description="Keep the key's first call until this long after it succeeds."
    )
    priority: SkipValidation[int] | None = Field(
        default=None, description="It replaces the job's. Higher is more urgent."
    )
    queue: SkipValidation[str] | None = Field(default=None, description="It replaces the job's.")
    expires: DurationText | None = Field(
        default=None, description="No attempt begins later than this long after it is due."
    )
    meta: Data | None = Field(default=None, description="The handler gets it as `context.meta`.")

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
    job: Job


class EnqueueMany(Body):
    job: Job
    items: Annotated[
        list[Item], Field(max_length=MOST_RUNS, description="One for each run.", examples=[_ITEMS])
    ]


class Member(Item):
    job: str | None = Field(default=None, description="The job, if it is not the batch's.")


class EnqueueBatch(Body):
    job: str | None = Field(
        default=None, description="The job of the items that name none.", examples=["reports/send"]
    )
    items: Annotated[
        list[Member], Field(max_length=MAX_MEMBERS, description="The members.", examples=[_ITEMS])
    ]
    then: Enqueue | None = Field(
        default=None, description="The run that follows when all have ended."
    )


class Fire(Body):
    job: Job
    data: Data | None = Field(default=None, description="It is merged over the job's data.")


class Target(Body):
    """A run's id, or its key and its job."""

    run: str | None = Field(default=None, description="The run's id.")
    key: str | None = Field(default=None, description="The run's key.", examples=["report-7"])
    job: str | None = Field(
        default=None, description="The job that has the key.", examples=["reports/send"]
    )


class Cancel(Target):
    """A run's id, or its key and its job, or a batch's id."""

    batch: str | None = Field(default=None, description="A batch's id, to cancel its members.")


class Move(Target, Timing):
    pass


class Retry(Body):
    runs: Annotated[
        list[str], Field(max_length=MOST_RUNS, description="Their ids.", examples=[["RUN_ID"]])
    ]
    now: Now = False
    dry_run: DryRun = False


class RunFilters(Body):
    job: str | None = Field(
        default=None, description="A key, `group/*` or `tag:name`.", examples=["reports/*"]
    )
    trigger: str | None = Field(default=None, description="A trigger's key.")
    batch: str | None = Field(default=None, description="A batch's id.")
    parent: str | None = Field(
        default=None, description="The id of the run or batch that it follows."
    )
    lane: str | None = Field(default=None, description="The value of the job's `per` field.")
    since: AskedTime | None = Field(default=None, description="Due at this time or later.")
    until: AskedTime | None = Field(default=None, description="Due at this time or earlier.")
    dry_run: DryRun = False


class CancelMany(RunFilters):
    """At least one filter is needed. The job "*" means every run."""

    state: str | list[str] = Field(default=[], description="Only runs in these states.")


class RetryFailed(RunFilters):
    state: Literal["failed", "cancelled"] = Field(
        default="failed", description="The state of the runs to retry."
    )
    finished_since: AskedTime | None = Field(
        default=None, description="Finished at this time or later."
    )
    finished_until: AskedTime | None = Field(
        default=None, description="Finished at this time or earlier."
    )
    now: Now = False


class Backfill(Body):
    trigger: str = Field(description="The trigger's key.", examples=["reports/daily"])
    start: AskedTime = Field(description="The first time.", examples=["2d ago"])
    end: AskedTime = Field(description="The last time.", examples=["now"])
    missing: bool = Field(default=False, description="Leave out the instants that have a run.")
