"""The handlers of this process, by name. A worker runs nothing else."""

import inspect
import unicodedata
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.definitions.job import CHAINS
from dispatcher.handlers.declarations import HandlerOptions
from dispatcher.handlers.handler import Handler as Handler
from dispatcher.handlers.loading import module_of

JobOrHandler = str | Callable[..., Any]

MAX_HANDLER_NAME_LENGTH = 200

_handlers: dict[str, Handler] = {}
# This has the present name of each handler that is `renamed_from` another.
_renamed: dict[str, str] = {}
_made_from: dict[Callable[..., Any], Handler] = {}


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
    made = Handler(name, function, module_of(function), with_job_keys(options))
    if earlier := _handlers.get(name):
        _replace(earlier, made)
    _handlers[name] = _made_from[made] = made
    _renamed.update(dict.fromkeys(made.declaration.options.get("renamed_from", ()), name))
    # `handler(function)` may be called without keeping what it returns.
    if not isinstance(function, Handler):
        _made_from[function] = made
    return made


if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from dispatcher.handlers.decorator_types import HandlerDecorator

handler: "HandlerDecorator" = _register


def find_handler(name: str) -> Handler | None:
    return _handlers.get(name) or _handlers.get(_renamed.get(name, ""))


def handler_names() -> list[str]:
    """Every name that this process can run, including renamed handlers' earlier ones."""
    return sorted(filter(find_handler, _handlers.keys() | _renamed.keys()))


def is_handler(target: object) -> "TypeIs[Callable[..., Any]]":
    """Whether it stands for a handler, and not a job's key. Django's tasks are not callable."""
    return callable(target) or hasattr(target, "module_path")


def handler_name(function: Callable[..., Any]) -> str:
    """The name that `function`, or the function that it wraps, is registered under."""
    if (task_name := getattr(function, "module_path", None)) in _handlers:
        # It is one of Django's tasks, whose function is registered within a wrapper.
        return str(task_name)
    made = _made_from.get(inspect.unwrap(function, stop=_made_from.__contains__))
    if made is None:
        raise InvalidInput(f"{_origin(function)} is not a handler; decorate it with @handler")
    return unless_replaced(made).name


def handler_for(function: Callable[..., Any]) -> Handler:
    if isinstance(function, Handler):
        return unless_replaced(function)
    return _handlers[handler_name(function)]


def job_key(job: JobOrHandler) -> str:
    """A handler stands for the job that is named after it."""
    return handler_name(job) if is_handler(job) else job


def followers_in(options: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return each of `on_success` and `on_failure` that holds a handler, as a list."""
    given = {name: options.get(name) for name in CHAINS}
    listed = {k: list(v) if isinstance(v, list | tuple) else [v] for k, v in given.items()}
    return {name: each for name, each in listed.items() if any(map(is_handler, each))}


def with_job_keys(options: Mapping[str, Any]) -> dict[str, Any]:
    keys = {name: list(map(job_key, each)) for name, each in followers_in(options).items()}
    return {**options, **keys}


def unless_replaced(made: Handler) -> Handler:
    """Refuse a handler whose name now runs something else."""
    if _handlers.get(made.name, made).work is not made.work:
        raise InvalidInput(
            f"handler {made.name!r} has been replaced by a later one, which would run instead; "
            "use that one, or give each its own name with @handler(name=...)"
        )
    return made


def handler_signatures() -> list[str]:
    return [each.signature for each in map(find_handler, handler_names()) if each]


def _origin(function: object) -> str:
    qualified = getattr(function, "__qualname__", None)
    return f"{module_of(function)}.{qualified}" if qualified else short_repr(function)


def _default_name(function: object) -> str:
    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        raise InvalidInput(f"{_origin(function)} has no name; give it one with handler(name=...)")
    return f"{module_of(function)}.{name}"


def _checked_name(name: object) -> str:
    fits = isinstance(name, str) and 0 < len(name) <= MAX_HANDLER_NAME_LENGTH
    if isinstance(name, str) and fits and name.isprintable() and name == name.strip():
        return unicodedata.normalize("NFC", name)
    raise InvalidInput(
        f"handler name {short_repr(name)} is not usable; "
        f"use 1 to {MAX_HANDLER_NAME_LENGTH} printable characters with no space around them"
    )


def _replace(earlier: Handler, later: Handler) -> None:
    """Refuse a name that is taken, unless its module is loaded again or a test reuses it."""
    first, second = earlier.load, later.load
    one, other = earlier.function, later.function
    is_again = bool(first and second and second.repeats(first))
    is_one_import = bool(first and second) and not is_again
    if other in (one, earlier) and not (is_one_import and earlier.declaration != later.declaration):
        later.work = earlier.work
        return
    names = [getattr(each, "__qualname__", None) or repr(each) for each in (one, other)]
    is_local = any("<locals>" in name for name in names)
    is_alike = names[0] == names[1] and (is_again or module_of(one) == module_of(other))
    is_again_at_line = bool(first and second and is_again and second.is_at_line_of(first))
    if is_one_import or not (is_alike or is_local or is_again_at_line):
        raise InvalidInput(
            f"handler name {later.name!r} is taken by {_origin(one)}"
            f"{f' ({first})' if first else ''}; {_fix_for(earlier, later)}"
        )
    # Closures and bound methods that share a name may each do something else.
    is_plain = is_alike and not is_local and not inspect.ismethod(other)
    if is_again_at_line or (is_again and is_plain):
        later.work = earlier.work


def _fix_for(earlier: Handler, later: Handler) -> str:
    function = later.function
    if function in (earlier.function, earlier):
        return "register it once, with all its options, and with triggers=[...] if it has several"
    if _origin(function) != _origin(earlier.function):
        return f"give {_origin(function)} another with @handler(name=...)"
    if inspect.ismethod(function):
        return "give each instance's method its own with handler(method, name=...)"
    if "<locals>" in _origin(function):
        return (
            "if that is a decorator's wrapper, put @functools.wraps(function) on it, "
            "and otherwise give each its own with @handler(name=...)"
        )
    return "it is defined twice, so rename or remove one"
