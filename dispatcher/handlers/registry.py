"""The handlers of this process, by name. A worker runs nothing else."""

import inspect
import re
import sys
import unicodedata
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints, overload

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.protocol.messages import Packed

Function = TypeVar("Function", bound=Callable[..., Any])
JobOrHandler = str | Callable[..., Any]

MAX_HANDLER_NAME_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Handler:
    """A function, with what its signature says about how to call it."""

    name: str
    function: Callable[..., Any]
    context_parameter: str | None
    parameters: tuple[str, ...]
    required: tuple[str, ...]
    takes_any: bool

    @property
    def takes_data(self) -> bool:
        """A handler whose only parameter is the context reads `context.data` instead."""
        return bool(self.parameters) or self.takes_any or self.context_parameter is None

    @property
    def signature(self) -> str:
        """A short text that differs between releases of the handler that take other data."""
        return f"{zlib.crc32(repr((self.parameters, self.required)).encode()):08x}"

    @property
    def packed_options(self) -> Packed | None:
        """The job's options that its decorator declares."""
        return None

    def to_plain(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        """Check data that was given by name, and return it as values that msgpack can carry."""
        return data

    def read_result(self, plain: Any) -> Any:
        """Return a stored result as the handler's annotation describes it."""
        return plain

    def misfit(self, data: Mapping[Any, object]) -> str | None:
        """Say why `data` cannot be this handler's keyword arguments, if it can't."""
        for key in data if self.takes_data else ():
            if key == self.context_parameter:
                return f"data has {key!r}, the name of {self.name}'s context parameter; rename one"
            if not isinstance(key, str) or not (self.takes_any or key in self.parameters):
                hint = did_you_mean(str(key), self.parameters)
                hint = hint or f"; it takes {', '.join(self.parameters) or 'none'}"
                return f"data has {short_repr(key)}, but {self.name} has no such parameter{hint}"
        if missing := [repr(name) for name in self.required if name not in data]:
            return f"data lacks {', '.join(missing)}, which {self.name} requires"
        return None


_handlers: dict[str, Handler] = {}
_names: dict[Callable[..., Any], str] = {}


@overload
def handler(function: Function, /, *, name: str | None = None) -> Function: ...
@overload
def handler(*, name: str | None = None) -> Callable[[Function], Function]: ...
def handler(function: Any = None, /, *, name: str | None = None) -> Any:
    """Register a function, plain or async, as "module.function" or under `name`.

    The function is returned unchanged. A run's data arrives as keyword arguments, and its
    `Context` in the parameter that is annotated so, or else in one named `context`.
    """
    if function is None:
        return lambda function: handler(function, name=name)
    if not callable(function):
        raise InvalidInput(
            f"@handler was given {short_repr(function)}; to set a name, write @handler(name=...)"
        )
    name = _checked_name(_default_name(function) if name is None else name)
    if (earlier := _handlers.get(name)) and not _may_replace(earlier.function, function):
        raise InvalidInput(
            f"handler name {name!r} is taken by {_origin(earlier.function)}; "
            f"give {_origin(function)} another with @handler(name=...)"
        )
    _handlers[name] = _inspect(name, function)
    _names[function] = name
    return function


def find_handler(name: str) -> Handler | None:
    return _handlers.get(name)


def handler_names() -> list[str]:
    return sorted(_handlers)


def handler_name(function: Callable[..., Any]) -> str:
    """The name that `function`, or the function that it wraps, is registered under."""
    name = _names.get(inspect.unwrap(function, stop=_names.__contains__))
    if name is None:
        raise InvalidInput(f"{_origin(function)} is not a handler; decorate it with @handler")
    return name


def handler_for(function: Callable[..., Any]) -> Handler:
    return _handlers[handler_name(function)]


def handler_signatures() -> list[str]:
    return [_handlers[name].signature for name in handler_names()]


def _module_of(function: object) -> str:
    """A script's module is named as it would be if a worker imported it."""
    name = str(getattr(function, "__module__", ""))
    if name not in ("__main__", "__mp_main__"):
        return name
    script = sys.modules[name]
    if spec := getattr(script, "__spec__", None):
        return str(spec.name)
    stem = Path(getattr(script, "__file__", "<stdin>")).stem
    return "main" if stem.startswith("<") else stem


def _origin(function: object) -> str:
    qualified = getattr(function, "__qualname__", None)
    return f"{_module_of(function)}.{qualified}" if qualified else short_repr(function)


def _default_name(function: object) -> str:
    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        raise InvalidInput(f"{_origin(function)} has no name; give it one with handler(name=...)")
    return f"{_module_of(function)}.{name}"


def _checked_name(name: object) -> str:
    fits = isinstance(name, str) and 0 < len(name) <= MAX_HANDLER_NAME_LENGTH
    if isinstance(name, str) and fits and name.isprintable() and name == name.strip():
        return unicodedata.normalize("NFC", name)
    raise InvalidInput(
        f"handler name {short_repr(name)} is not usable; "
        f"use 1 to {MAX_HANDLER_NAME_LENGTH} printable characters with no space around them"
    )


def _may_replace(earlier: object, later: object) -> bool:
    """A module may be loaded twice, and tests define handlers inside functions."""
    origins = (_origin(earlier), _origin(later))
    return origins[0] == origins[1] or any("<locals>" in origin for origin in origins)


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


def _inspect(name: str, function: Callable[..., Any]) -> Handler:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput(f"handler {name} yields, so calling it would do nothing; use return")
    context_parameter, takes_any = None, False
    named = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_any = True
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            raise InvalidInput(
                f"handler {name} takes {parameter.name!r} by position only, "
                "but data arrives as keyword arguments; remove the '/'"
            )
        elif context_parameter is None and _is_context(parameter, function):
            context_parameter = parameter.name
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            named.append(parameter)
    required = tuple(each.name for each in named if each.default is each.empty)
    parameters = tuple(each.name for each in named)
    return Handler(name, function, context_parameter, parameters, required, takes_any)
