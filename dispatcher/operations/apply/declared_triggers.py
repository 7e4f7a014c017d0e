"""Gives keys to a handler's declared triggers, and makes their definitions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dispatcher.common.values import pack
from dispatcher.definitions.announcement import DECLARED_BY, digest_of
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.operations.apply.references import require
from dispatcher.schedules import SCHEDULE_FIELDS
from dispatcher.store.database.transaction import Transaction

Fields = Mapping[str, Any]

# These say how alike two triggers must be to count as one, from the most alike to the least.
_LIKENESSES: tuple[Callable[[Fields], object], ...] = (
    lambda fields: {**fields, "key": None},
    lambda fields: fields.get("data") or object(),
    lambda fields: {name: fields[name] for name in fields.keys() & SCHEDULE_FIELDS},
    lambda fields: None,
)


def with_keys(
    handler: str, declared: Sequence[Fields], before: Mapping[str, Fields]
) -> dict[str, Fields]:
    """A trigger with no key takes that of the stored one most like it, with its progress."""
    keyed = {str(fields["key"]): fields for fields in declared if "key" in fields}
    left = [fields for fields in declared if "key" not in fields]
    for likeness in _LIKENESSES:
        for fields in list(left):
            wanted = likeness(fields)
            free = (key for key in before if key not in keyed)
            if alike := next((key for key in free if likeness(before[key]) == wanted), None):
                keyed[alike] = fields
                left.remove(fields)
    for fields in left:
        digest = digest_of(pack(fields))
        # An edited trigger may still have the key that these fields would give.
        while (key := f"{handler[:190]}:{digest[:6]}") in keyed:
            digest = digest_of(digest.encode())
        keyed[key] = fields
    return keyed


def definition_of(
    tx: Transaction, handler: str, key: str, fields: Fields, new_calendars: Collection[str] = ()
) -> TriggerDefinition:
    """Raises `InvalidInput` if this release or this store cannot have the trigger."""
    trigger = TriggerDefinition.parse(key, {**fields, "key": None, "job": handler})
    named = dict.fromkeys(trigger.options.calendars, ("trigger", key))
    require(tx, "calendar", named, new_calendars, set())
    return replace(trigger, source=DECLARED_BY + handler)
