"""The handlers of this process, by name. A worker runs nothing else."""

import inspect
import sys
import unicodedata
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.handlers.declarations import HandlerOptions
from dispatcher.handlers.handler import Handler as Handler

JobOrHandler = str | Callable[..., Any]

MAX_HANDLER_NAME_LENGTH = 200

_handlers: dict[str, Handler] = {}
_names: dict[Callable[..., Any], str] = {}


def _register(
    function: Any = None, /, *, name: str | None = None, **options: Unpack[HandlerOptions]
) -> Any:
    """Register a function, plain or async, as "module.function" or under `name`.

    The `Handler` that is returned calls like the function. A run's data arrives as keyword
    arguments, and its `Context` in the parameter that is annotated so, or else in one named
    `context`. `options` are those of its job, and its triggers.
    """
    if function is None:
        return partial(_register, name=name, **options)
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
    made = _handlers[name] = Handler(name, function, _module_of(function), options)
    _names[made] = name
    # `handler(function)` may be called without keeping what it returns.
    if not isinstance(function, Handler):
        _names[function] = name
    return made


if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from dispatcher.handlers.decorator_types import HandlerDecorator

handler: "HandlerDecorator" = _register


def find_handler(name: str) -> Handler | None:
    return _handlers.get(name)


def handler_names() -> list[str]:
    return sorted(_handlers)


def is_handler(target: object) -> "TypeIs[Callable[..., Any]]":
    """Whether it stands for a handler, and not a job's key. Django's tasks are not callable."""
    return callable(target) or hasattr(target, "module_path")


def handler_name(function: Callable[..., Any]) -> str:
    """The name that `function`, or the function that it wraps, is registered under."""
    if (task_name := getattr(function, "module_path", None)) in _handlers:
        # It is one of Django's tasks, whose function is registered within a wrapper.
        return str(task_name)
    name = _names.get(inspect.unwrap(function, stop=_names.__contains__))
    if name is None:
        raise InvalidInput(f"{_origin(function)} is not a handler; decorate it with @handler")
    return name


def handler_for(function: Callable[..., Any]) -> Handler:
    return function if isinstance(function, Handler) else _handlers[handler_name(function)]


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
