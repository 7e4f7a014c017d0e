"""What `@handler(...)` declares: options for the jobs that run the handler, and triggers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from dispatcher.common.errors import InvalidInput, refuse_unknown, short_repr
from dispatcher.common.models import about, without_none
from dispatcher.common.values import pack, unpack
from dispatcher.definitions.job import JobOptions
from dispatcher.definitions.keywords import JobKeywords, TriggerKeywords
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.protocol.messages import Packed
from dispatcher.protocol.topology import DEFAULT_QUEUE

MOST_TRIGGERS = 1000

ToPlain = Callable[[Mapping[str, Any]], Mapping[str, Any]]


class DeclaredTrigger(TriggerKeywords, total=False):
    """One of `triggers=[...]`. Without a `key`, it is given one when it is first stored."""

    key: str | None


class HandlerOptions(JobKeywords, TriggerKeywords, total=False):
    """The options of `@handler`. docs/declarations.md explains them."""

    triggers: Sequence[DeclaredTrigger] | None


@dataclass(frozen=True, slots=True)
class Declaration:
    """A handler's checked options and triggers, as plain values."""

    module: str
    packed_options: Packed | None = None
    triggers: tuple[Mapping[str, Any], ...] = ()

    @classmethod
    def parse(
        cls, name: str, module: str, options: Mapping[str, Any], to_plain: ToPlain = dict
    ) -> Self:
        """Check a decorator's options. `to_plain` converts the data of its triggers."""
        with about(f"handler {name!r}"):
            if "bind" in options:
                raise InvalidInput(
                    "there is no option 'bind'; remove it, and make the first parameter "
                    "`context: Context` in place of `self`"
                )
            refuse_unknown(options, HandlerOptions.__optional_keys__)
            given = without_none(options)
            listed = given.pop("triggers", ())
            of_job = {key: given.pop(key) for key in JobOptions.options if key in given}
            job = JobOptions.parse({"handler": name, **of_job})
            if name in (job.renamed_from or ()):
                raise InvalidInput("renamed_from is the handler's own name; give its earlier one")
            if not isinstance(listed, list | tuple) or len(listed) > MOST_TRIGGERS:
                raise InvalidInput(
                    f"triggers is {short_repr(listed)}; give a list of up to {MOST_TRIGGERS}, "
                    'such as [{"cron": "0 9 * * *"}]'
                )
            if given and not given.keys() & {"cron", "every", "calendar_interval", "rrule", "at"}:
                raise InvalidInput(
                    f"{next(iter(given))} belongs to a trigger; "
                    "add cron= or every= beside it, or move it into each of triggers=[...]"
                )
            entries = [{"key": name, **given}, *listed] if given else listed
            triggers = tuple(_trigger(name, entry, to_plain) for entry in entries)
            _refuse_repeats(triggers)
            if job.per and not all(job.lane_of(pack(each.get("data", {}))) for each in triggers):
                raise InvalidInput(
                    f"per is {job.per!r}, but a trigger's data has no such field; "
                    "give it as text or a number"
                )
        checked = job.to_fields()
        stated = {key: checked[key] for key in of_job}
        return cls(module, Packed(pack(stated)) if stated else None, triggers)

    @property
    def options(self) -> dict[str, Any]:
        return unpack(self.packed_options) if self.packed_options else {}

    @property
    def queue(self) -> str:
        """The queue that its runs go to, unless a job or a call names another."""
        return str(self.options.get("queue", DEFAULT_QUEUE))


def _trigger(handler: str, entry: object, to_plain: ToPlain) -> dict[str, Any]:
    if not isinstance(entry, Mapping):
        raise InvalidInput(
            f'triggers holds {short_repr(entry)}; write each as a dict, such as {{"every": "1h"}}'
        )
    refuse_unknown(entry, DeclaredTrigger.__optional_keys__)
    fields = without_none(entry)
    key = fields.pop("key", None)
    if isinstance(fields.get("data"), Mapping):
        fields["data"] = to_plain(fields["data"])
    trigger = TriggerDefinition.parse(handler if key is None else key, {"job": handler, **fields})
    plain = trigger.schedule.to_fields() | trigger.options.to_fields(defaults=False)
    return without_none({"key": key and trigger.key, **plain, "data": unpack(trigger.data) or None})


def _refuse_repeats(triggers: Sequence[Mapping[str, Any]]) -> None:
    seen = set()
    for trigger in triggers:
        identity = trigger.get("key") or pack(trigger)
        if identity in seen:
            raise InvalidInput(
                f"the trigger {short_repr(trigger.get('key', trigger))} is declared twice; "
                'remove one, or give each a "key" of its own'
            )
        seen.add(identity)
