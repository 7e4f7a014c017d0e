"""Users' code that runs round a process's life, at each enqueue and round each run."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from typing import TYPE_CHECKING, Any, TypeVar

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.masking import masked

if TYPE_CHECKING:
    from dispatcher.handlers.context import Context
    from dispatcher.handlers.request import RunRequest

StartHook = TypeVar("StartHook", bound=Callable[[], object])
Lifespan = TypeVar("Lifespan", bound=Callable[[], Iterator[object] | AsyncIterator[object]])
RunHook = TypeVar("RunHook", bound=Callable[["Context"], Iterator[object] | AsyncIterator[object]])
EnqueueHook = Callable[["RunRequest[Any]"], Mapping[str, Any] | None]

enqueue_hooks: list[EnqueueHook] = []
run_hooks: list[Callable[["Context"], AbstractContextManager[object]]] = []
async_run_hooks: list[Callable[["Context"], AbstractAsyncContextManager[object]]] = []
lifespan_hooks: list[Callable[[], Any]] = []
_start_hooks_to_call: list[Callable[[], object]] = []


def on_process_start(function: StartHook) -> StartHook:
    """Call `function` once in each process that runs handlers, before its first run."""
    if inspect.iscoroutinefunction(function):
        raise InvalidInput(
            f"@on_process_start needs a plain function; {short_repr(function)} is async, "
            "so use @lifespan"
        )
    _start_hooks_to_call.append(function)
    return function


def lifespan(function: Lifespan) -> Lifespan:
    """Run a generator, plain or async, round the life of each process that runs handlers.

    It runs up to its `yield` before the first job, and on from there after the last.
    """
    _require_generator(function, "lifespan")
    lifespan_hooks.append(function)
    return function


def around_run(function: RunHook) -> RunHook:
    """Wrap each run in a generator that takes the context and yields once.

    The handler's exception is raised at the `yield`. A hook can replace it, but not hide it.
    An async generator wraps the runs of async handlers, inside the plain hooks.
    """
    _require_generator(function, "around_run")
    generator: Callable[..., Any] = function
    if inspect.isasyncgenfunction(function):
        async_run_hooks.append(asynccontextmanager(generator))
    else:
        run_hooks.append(contextmanager(generator))
    return function


def _require_generator(function: object, decorator: str) -> None:
    if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise InvalidInput(
            f"@{decorator} needs a function that yields once, with no @contextmanager; "
            f"{short_repr(function)} isn't one"
        )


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
                f"the process-start hook {name} raised {masked(short_repr(error, 300))}"
            ) from error
