"""A job: a handler or a message to publish, its data and its options."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

from dispatcher.common.data import fingerprint, pack_data
from dispatcher.common.errors import InvalidInput
from dispatcher.common.keys import MAX_KEY_LENGTH, parse_key, parse_name
from dispatcher.common.models import Between, Longest, Priority, about, without_none
from dispatcher.common.times import format_duration, to_micros
from dispatcher.common.values import EMPTY_MAP, pack, unpack
from dispatcher.definitions.limit import Places, Rate, Rated
from dispatcher.definitions.stored import StoredOptions
from dispatcher.formats.publish import Publish, as_stored
from dispatcher.formats.rendering import check_data
from dispatcher.formats.replies import state_as_text
from dispatcher.protocol.messages import OnDuplicate
from dispatcher.protocol.topology import DEFAULT_QUEUE, checked_name

SHORTEST_LEASE = timedelta(seconds=3)
LONGEST_LEASE = timedelta(hours=1)

CHAINS = ("on_success", "on_failure")
# Schedulers look for the jobs that set these.
WATCHED_OPTIONS = ("expect_every", "retention", "failed_retention")
_NEED_A_WORKER = ("queue", "lease", "recover")
_NEED_A_REPLY = (
    "persist_state",
    "ordered",
    "overlap",
    "max_concurrent",
    "retries",
    "timeout",
    *CHAINS,
)


def _keys(values: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(parse_key(value, name) for value in values))


def _names(values: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(parse_name(value, name) for value in values))


def _queue_name(value: str, name: str) -> str:
    return checked_name(value.strip(), name)


Keys = Annotated[tuple[str, ...], Longest(1000), _keys]
Names = Annotated[tuple[str, ...], Longest(100), _names]
Description = Annotated[str, Longest(2000)]
Overlap = Literal["allow", "wait", "skip", "replace"]
OptionOrigin = Literal["decorator", "file", "add_job", "schedule"]


class JobOptions(Rated, StoredOptions):
    """Everything about a job except its key and data. Jobs with equal options share one."""

    other_options: ClassVar[frozenset[str]] = frozenset({"data", "replies"})

    handler: Annotated[str, parse_name] | None = None
    publish: Publish | None = None
    description: Description | None = None
    tags: Names = ()
    queue: Annotated[str, _queue_name] = DEFAULT_QUEUE
    priority: Priority = 0
    overlap: Overlap = "allow"
    max_concurrent: Places = 1
    rate_limit: Rate | None = None
    per: Annotated[str, parse_name] | None = None
    ordered: bool = False
    limit: Annotated[str, parse_name] | None = None
    retries: Annotated[int, Between(0, 10_000)] = 0
    backoff: timedelta = timedelta(seconds=10)
    timeout: timedelta | None = None
    lease: timedelta = timedelta(seconds=30)
    recover: bool = True
    persist_state: bool = False
    initial_state: Annotated[dict[str, Any], as_stored] | None = None
    on_success: Keys = ()
    on_failure: Keys = ()
    on_duplicate: OnDuplicate | None = None
    unique_for: timedelta | None = None
    debounce: timedelta | None = None
    max_wait: timedelta | None = None
    expires: timedelta | None = None
    expect_every: timedelta | None = None
    retention: timedelta | None = None
    failed_retention: timedelta | None = None
    renamed_from: Annotated[tuple[str, ...], Longest(100), _keys] | None = None

    @cached_property
    def needs_permit(self) -> bool:
        return self.publish is None and (self.is_exclusive or bool(self.limit) or not self.recover)

    @cached_property
    def is_limited(self) -> bool:
        """Whether its runs must wait in their lanes' queues to be admitted."""
        return self.is_exclusive or self.rate_limit is not None

    @cached_property
    def is_exclusive(self) -> bool:
        """Whether each of its lanes has only `max_concurrent` places."""
        return self.overlap != "allow"

    @cached_property
    def job_queue(self) -> str | None:
        """The job queue that its runs go to. A publish job has none."""
        return None if self.publish else self.queue

    def queue_for(self, own_queue: str | None) -> str | None:
        """The job queue of a run whose call may have named one."""
        return self.job_queue and (own_queue or self.job_queue)

    @cached_property
    def lease_micros(self) -> int:
        return to_micros(self.lease)

    @cached_property
    def timeout_micros(self) -> int | None:
        return None if self.timeout is None else to_micros(self.timeout)

    @cached_property
    def expires_micros(self) -> int | None:
        return None if self.expires is None else to_micros(self.expires)

    @cached_property
    def max_wait_micros(self) -> int | None:
        """How long after its first call a debounced run is due at the latest."""
        return None if self.debounce is None else to_micros(self.max_wait or 10 * self.debounce)

    def state_or_initial(self, stored: bytes | None) -> bytes:
        return stored or pack(self.initial_state or {})

    def lane_of(self, data: bytes) -> str:
        """Return the lane of a run with this data, or "" if the job or the data names none."""
        if self.per is None:
            return ""
        value = unpack(data)
        for name in [self.per] if self.per in value else self.per.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        text = str(value) if isinstance(value, str | int | float) else ""
        if len(text) <= MAX_KEY_LENGTH and text.isprintable():
            return text
        # A hash keeps apart the values that are cut or escaped.
        return f"{ascii(text[:40])[1:-1]}...{fingerprint(pack(text))}"

    @classmethod
    def _filled_in(cls, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        waits = fields.get("persist_state") is True or fields.get("ordered") is True
        return {"overlap": "wait", **fields} if waits else fields

    def _check(self) -> None:
        if (self.handler is None) == (self.publish is None):
            raise InvalidInput('give either handler = "module.function" or publish = {...}')
        if self.persist_state and (self.overlap == "allow" or self.max_concurrent > 1):
            raise InvalidInput(
                "persist_state needs one run at a time; "
                'remove overlap = "allow" and max_concurrent, or remove persist_state'
            )
        if self.initial_state is not None and not self.persist_state:
            raise InvalidInput("initial_state is never used without persist_state = true; add that")
        if self.persist_state and self.per:
            raise InvalidInput("persist_state keeps one state for the whole job; remove it, or per")
        if self.ordered and (self.overlap != "wait" or self.max_concurrent > 1):
            raise InvalidInput(
                "ordered runs a lane one run at a time, and drops none; "
                "remove overlap and max_concurrent, or remove ordered"
            )
        if self.max_concurrent > 1 and self.overlap == "allow":
            raise InvalidInput(
                f"max_concurrent = {self.max_concurrent} needs a policy for the runs beyond it; "
                'add overlap = "wait", "skip" or "replace"'
            )
        if not SHORTEST_LEASE <= self.lease <= LONGEST_LEASE:
            raise InvalidInput(
                f"lease {format_duration(self.lease)!r} is out of range; use 3s to 1h "
                "(heartbeats renew it, so it does not limit how long a job runs)"
            )
        for name in ("timeout", "expires", "unique_for", "debounce", *WATCHED_OPTIONS):
            if getattr(self, name) == timedelta(0):
                raise InvalidInput(f"{name} is zero; give a longer one, or leave it out for none")
        self._check_keys()
        if self.publish is not None:
            self._check_publishing(self.publish)

    def _check_keys(self) -> None:
        if self.debounce and self.unique_for:
            raise InvalidInput("debounce keeps the last call, and unique_for the first; remove one")
        for name, meaning in (("debounce", "replace"), ("unique_for", "keep")):
            if getattr(self, name) and self.on_duplicate not in (None, meaning):
                raise InvalidInput(
                    f"{name} means {meaning!r}, but on_duplicate is {self.on_duplicate!r}; "
                    "remove one"
                )
        if self.max_wait is not None and not (self.debounce and self.debounce <= self.max_wait):
            raise InvalidInput(
                f"max_wait {format_duration(self.max_wait)!r} needs a debounce that is no longer; "
                'set both, as in debounce = "5s" and max_wait = "1m"'
            )

    def _stated(self) -> dict[str, Any]:
        fields = super()._stated()
        if self.publish is not None:
            # Some formats imply a routing key, which an empty one overrides.
            fields["publish"]["routing_key"] = self.publish.routing_key
        return fields

    @classmethod
    def _understood(cls, fields: Mapping[str, Any], **kept: Any) -> tuple[Self, list[str]]:
        # The other options are tried on a job with a handler, which can have all of them.
        options, unknown = super()._understood(fields, handler="unknown")
        publish = None
        if "publish" in fields:
            publish = Publish()
            with suppress(InvalidInput):
                publish = Publish.parse(fields["publish"])
                unknown = [name for name in unknown if name != "publish"] or unknown
        handler = options.handler if options.handler == fields.get("handler") else None
        options = replace(options, handler=handler, publish=publish)
        return options, unknown or ["handler"]

    def _check_publishing(self, publish: Publish) -> None:
        changed = self.to_fields(defaults=False)
        state_as_text(self.initial_state or {}, "initial_state")
        for option in _NEED_A_WORKER:
            if option in changed:
                raise InvalidInput(f"{option} is for handlers, not for publish; remove it")
        if not publish.replies:
            for option in _NEED_A_REPLY:
                if option in changed:
                    raise InvalidInput(
                        f"{option} needs the consumer's reply; "
                        "add replies = true to publish, with a timeout, or remove it"
                    )
        elif self.timeout is None:
            raise InvalidInput(
                'replies = true needs a timeout, so that silence ends; add timeout = "5m", say'
            )
        elif self.overlap == "replace":
            raise InvalidInput(
                'overlap = "replace" cannot stop someone else\'s consumer; use "wait" or "skip"'
            )


@lru_cache(maxsize=4096)
def stored_options(packed: bytes) -> JobOptions:
    """Read what this release understands. No run may start while any option is `unknown`."""
    return JobOptions.from_stored(packed)


@dataclass(frozen=True, slots=True)
class JobDefinition:
    key: str
    options: JobOptions
    data: bytes
    # The options as each origin gave them. `options` is these merged; see layers.py.
    layers: bytes = EMPTY_MAP
    # Nobody states this job, and other jobs run its handler with options of their own.
    has_rivals: bool = False

    @classmethod
    def parse(
        cls, key: object, fields: Mapping[str, Any], origin: OptionOrigin = "add_job"
    ) -> Self:
        key = parse_key(key, "job key")
        with about(f"job {key!r}"):
            given = without_none(fields)
            data = pack_data(given.pop("data", None))
            if "replies" in given:
                if not isinstance(given.get("publish"), Mapping):
                    raise InvalidInput("replies is for publish jobs; a handler always reports")
                replies = given.pop("replies")
                given["publish"] = {**given["publish"], "replies": replies}
            options = JobOptions.parse(given)
            stated = {name: value for name, value in options.to_fields().items() if name in given}
            job = cls(key, options, data, pack({origin: stated}))
            if key in (options.renamed_from or ()):
                raise InvalidInput("renamed_from is the job's own key; give its earlier one")
            job.check_run_data(data)
            return job

    @classmethod
    def parse_all(cls, entries: Iterable[tuple[str, Mapping[str, Any]]]) -> Iterator[Self]:
        """Read a file's jobs. Those that differ only in key and data are checked once."""
        by_shape: dict[str, Self] = {}
        for key, fields in entries:
            shape = repr([item for item in fields.items() if item[0] != "data"])
            if (alike := by_shape.get(shape)) is None:
                yield by_shape.setdefault(shape, cls.parse(key, fields, "file"))
                continue
            key = parse_key(key, "job key")
            with about(f"job {key!r}"):
                job = cls(key, alike.options, pack_data(fields.get("data")), alike.layers)
                job.check_run_data(job.data)
            yield job

    @property
    def packed_options(self) -> bytes:
        return self.options.packed

    def lacks_lane(self) -> InvalidInput:
        return InvalidInput(
            f"job {self.key!r} has per = {self.options.per!r}, but the data has no such field, "
            "or an empty one; give it as text or a number"
        )

    def check_run_data(self, data: bytes) -> None:
        """Refuse data that this job's message format cannot carry."""
        if self.options.publish is not None and "publish" not in self.options.unknown:
            check_data(self.options.publish, unpack(data))
