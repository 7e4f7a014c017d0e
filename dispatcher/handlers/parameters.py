"""What a handler's signature says about the data that it takes."""

import inspect
import re
import zlib
from collections.abc import Callable, Mapping
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr


class Parameters:
    """The parameters of one handler. All but the context's are filled from a run's data."""

    def __init__(self, handler: str, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(
                f"handler {handler} yields, so calling it would do nothing; use return"
            )
        self._handler = handler
        self.context: str | None = None
        self.takes_any = False
        named = []
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.takes_any = True
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                raise InvalidInput(
                    f"handler {handler} takes {parameter.name!r} by position only, "
                    "but data arrives as keyword arguments; remove the '/'"
                )
            elif self.context is None and _is_context(parameter, function):
                self.context = parameter.name
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                named.append(parameter)
        self.names = tuple(each.name for each in named)
        self.required = tuple(each.name for each in named if each.default is each.empty)
        self._positional = tuple(each.name for each in named if each.kind is not each.KEYWORD_ONLY)
        # A handler whose only parameter is the context reads `context.data` instead.
        self.takes_data = bool(named) or self.takes_any or self.context is None

    @property
    def signature(self) -> str:
        return f"{zlib.crc32(repr((self.names, self.required)).encode()):08x}"

    def by_name(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
        """Return a call's arguments as data, if the function could be called with them."""
        if len(args) > len(self._positional):
            raise InvalidInput(
                f"{self._handler} was given {len(args)} arguments by position, but takes "
                f"{', '.join(self._positional) or 'none'}"
            )
        data = dict(zip(self._positional, args, strict=False))
        if twice := data.keys() & kwargs:
            raise InvalidInput(f"{self._handler} was given {min(twice)!r} twice; give it once")
        data |= kwargs
        if misfit := self.misfit(data):
            raise InvalidInput(misfit)
        return data

    def misfit(self, data: Mapping[Any, object]) -> str | None:
        """Say why `data` cannot be the handler's keyword arguments, if it can't."""
        name = self._handler
        for key in data if self.takes_data else ():
            if key == self.context:
                return f"data has {key!r}, the name of {name}'s context parameter; rename one"
            if not isinstance(key, str) or not (self.takes_any or key in self.names):
                hint = did_you_mean(str(key), self.names)
                hint = hint or f"; it takes {', '.join(self.names) or 'none'}"
                return f"data has {short_repr(key)}, but {name} has no such parameter{hint}"
        if missing := [repr(each) for each in self.required if each not in data]:
            return f"data lacks {', '.join(missing)}, which {name} requires"
        return None


def _is_context(parameter: inspect.Parameter, function: Callable[..., Any]) -> bool:
    """Whether it is annotated `Context`, alone or in a union, or is an untyped `context`."""
    # Imported here, because that module imports this one.
    from dispatcher.handlers.context import Context

    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    names = {"Any": Any, **getattr(inspect.unwrap(function), "__globals__", {})}
    try:
        [hint] = get_type_hints(SimpleNamespace(__annotations__={"": annotation}), names).values()
    except Exception:
        # Only the text is left when the name was imported in a function or for type checkers.
        return bool(re.fullmatch(r"['\"]?(\w+\.)*Context( \| None)?['\"]?", str(annotation)))
    if hint is Any:
        return parameter.name == "context"
    return Context in (get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,))
