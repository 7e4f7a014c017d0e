"""Users' code that runs when a process starts, at each enqueue and around each run."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from dispatcher.common.errors import InvalidInput, short_repr

if TYPE_CHECKING:
    from dispatcher.handlers.context import Context
    from dispatcher.handlers.request import RunRequest

StartHook = TypeVar("StartHook", bound=Callable[[], object])
RunHook = TypeVar("RunHook", bound=Callable[["Context"], Iterator[object]])
EnqueueHook = Callable[["RunRequest[Any]"], Mapping[str, Any] | None]

enqueue_hooks: list[EnqueueHook] = []
run_hooks: list[Callable[["Context"], AbstractContextManager[object]]] = []
_start_hooks_to_call: list[Callable[[], object]] = []


def on_process_start(function: StartHook) -> StartHook:
    """Call `function` once in each process that runs handlers, before its first run."""
    if inspect.iscoroutinefunction(function):
        raise InvalidInput(
            f"@on_process_start needs a plain function; {short_repr(function)} is async"
        )
    _start_hooks_to_call.append(function)
    return function


def around_run(function: RunHook) -> RunHook:
    """Wrap each run in a generator that takes the context and yields once.

    The handler's exception is raised at the `yield`. A hook can replace it, but not hide it.
    """
    yields: bool = inspect.isgeneratorfunction(function)
    if not yields:
        raise InvalidInput(
            f"@around_run needs a plain function that yields once; {short_repr(function)} isn't one"
        )
    run_hooks.append(contextmanager(function))
    return function


def on_enqueue(function: EnqueueHook) -> EnqueueHook:
    """Call `function` with each request. It may add to `request.meta`, or return what to add."""
    if inspect.iscoroutinefunction(function):
        raise InvalidInput(f"@on_enqueue needs a plain function; {short_repr(function)} is async")
    enqueue_hooks.append(function)
    return function


def call_start_hooks() -> None:
    while _start_hooks_to_call:
        hook = _start_hooks_to_call.pop(0)
        try:
            hook()
        except (Exception, SystemExit) as error:
            name = getattr(hook, "__qualname__", hook)
            raise InvalidInput(
                f"the process-start hook {name} raised {short_repr(error, 300)}"
            ) from error
