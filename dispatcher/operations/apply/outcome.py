"""The records that `apply`, `plan` and the removals return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from dispatcher.definitions.job import OptionOrigin


@dataclass(frozen=True, slots=True)
class OutsideChange:
    """An entry in the change log that the definition's own file did not make."""

    action: str
    who: str | None
    origin: str | None
    changed_at: datetime


@dataclass(frozen=True, slots=True)
class Change:
    """What applying does to one definition: it is added, changed or removed."""

    kind: str
    key: str
    action: str
    # For a changed definition, this has the old and new value of each field that differs.
    differences: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    # Only `plan` fills in the rest, for triggers. Fires are in the trigger's zone. A calendar,
    # and whatever is removed, has its notes from `apply` too.
    fires_before: Sequence[datetime] = ()
    fires_after: Sequence[datetime] = ()
    description: str | None = None
    notes: Sequence[str] = ()
    # For a job, this says where each option that is set comes from.
    origins: Mapping[str, OptionOrigin] = field(default_factory=dict)
    # For a removed job, this counts the enqueued runs that are cancelled.
    runs: int = 0
    # In a plan, these are the edits that this change would undo, newest first.
    outside: Sequence[OutsideChange] = ()


@dataclass(frozen=True, slots=True)
class Applied:
    """The changes that were made or planned, and how many definitions stayed the same."""

    changes: Sequence[Change]
    unchanged: int
    # Without `prune`, this has the kind and key of what the file defined and no longer has.
    unpruned: Sequence[tuple[str, str]] = ()
