"""What type checkers know about `@handler`. Nothing imports this module at run time."""

# The overloads overlap on purpose: the first that fits is the right one.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from dispatcher.handlers.context import Context
from dispatcher.handlers.declarations import HandlerOptions
from dispatcher.handlers.handler import Handler

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Async = Coroutine[Any, Any, R]


class WithContext(Protocol[P, R_co]):
    def __call__(self, context: Context, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class Decorator(Protocol):
    """What `handler(...)` returns when it is given only options."""

    @overload
    def __call__(
        self, function: Callable[Concatenate[Context, P], Async[R]], /
    ) -> Handler[P, R, WithContext[P, Async[R]]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[Context, P], R], /
    ) -> Handler[P, R, WithContext[P, R]]: ...
    @overload
    def __call__(
        self, function: Callable[P, Async[R]], /
    ) -> Handler[P, R, Callable[P, Async[R]]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Handler[P, R, Callable[P, R]]: ...


class HandlerDecorator(Protocol):
    @overload
    def __call__(
        self,
        function: Callable[Concatenate[Context, P], Async[R]],
        /,
        *,
        name: str | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Handler[P, R, WithContext[P, Async[R]]]: ...
    @overload
    def __call__(
        self,
        function: Callable[Concatenate[Context, P], R],
        /,
        *,
        name: str | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Handler[P, R, WithContext[P, R]]: ...
    @overload
    def __call__(
        self,
        function: Callable[P, Async[R]],
        /,
        *,
        name: str | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Handler[P, R, Callable[P, Async[R]]]: ...
    @overload
    def __call__(
        self,
        function: Callable[P, R],
        /,
        *,
        name: str | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Handler[P, R, Callable[P, R]]: ...
    @overload
    def __call__(
        self, *, name: str | None = None, **options: Unpack[HandlerOptions]
    ) -> Decorator: ...
