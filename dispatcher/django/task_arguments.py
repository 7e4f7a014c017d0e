"""A task's arguments as a run's data, which has names only, and back."""

import inspect
import json
from collections.abc import Mapping, Sequence
from inspect import Parameter
from itertools import takewhile
from typing import Any

from dispatcher.common.errors import InvalidInput
from dispatcher.django.task_api import normalize_json

# The data's key for positional arguments that have no name.
REST = "_args"


def as_json(value: object) -> Any:
    """Return a value as any backend would give it back, or raise TypeError or ValueError."""
    try:
        text = json.dumps(value)
    except TypeError:
        # Django takes a few more types, such as bytes, but is several times as slow.
        text = json.dumps(normalize_json(value))
    return json.loads(text)


class TaskArguments:
    def __init__(self, task: Any) -> None:
        self._name = task.module_path
        own = list(inspect.signature(task.func).parameters.values())[int(task.takes_context) :]
        kinds = [each.kind for each in own]
        self._by_position = [each.name for each in own if each.kind < Parameter.VAR_POSITIONAL]
        self._only_by_position = kinds.count(Parameter.POSITIONAL_ONLY)
        # A decorator may supply or take arguments that its function's signature doesn't show.
        is_open = hasattr(task.func, "__wrapped__")
        self._takes_rest = is_open or Parameter.VAR_POSITIONAL in kinds
        named = [
            # No annotation is kept, since Django converts no values.
            Parameter(each.name, each.KEYWORD_ONLY, default=each.default, annotation=object)
            for each in own
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and not is_open
        ]
        if self._takes_rest:
            named.append(Parameter(REST, Parameter.KEYWORD_ONLY, default=()))
        if is_open or Parameter.VAR_KEYWORD in kinds:
            named.append(Parameter("_kwargs", Parameter.VAR_KEYWORD))
        # This is the signature of a handler that takes the data.
        self.signature = inspect.Signature(named)

    def to_data(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        data = dict(zip(self._by_position, args, strict=False))
        if twice := data.keys() & kwargs:
            raise InvalidInput(f"{self._name} was given {min(twice)!r} twice; give it once")
        if rest := args[len(data) :]:
            if not self._takes_rest:
                raise InvalidInput(
                    f"{self._name} was given {len(args)} arguments by position, but takes "
                    f"{', '.join(self._by_position) or 'none'}"
                )
            data[REST] = rest
        return {**data, **kwargs}

    def from_data(self, data: Mapping[str, Any], count: int) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional arguments, of which the caller gave `count`, and the others."""
        kwargs = dict(data)
        rest = kwargs.pop(REST, [])
        names = self._by_position[: None if rest else max(count, self._only_by_position)]
        return [*(kwargs.pop(name) for name in takewhile(data.__contains__, names)), *rest], kwargs
