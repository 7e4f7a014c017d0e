"""A job queue's settings. A queue that has none works with the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from dispatcher.common.models import Model, about, without_none
from dispatcher.protocol.topology import checked_name


class QueueOptions(Model):
    ahead: Literal["window", "all"] = "window"


@dataclass(frozen=True, slots=True)
class QueueDefinition:
    key: str
    options: QueueOptions

    @classmethod
    def parse(cls, name: object, fields: Mapping[str, Any]) -> Self:
        name = checked_name(name.strip() if isinstance(name, str) else name, "queue")
        with about(f"queue {name!r}"):
            return cls(name, QueueOptions.parse(without_none(fields)))
