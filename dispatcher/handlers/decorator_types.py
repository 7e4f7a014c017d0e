"""What type checkers know about `@handler`. Nothing imports this module at run time.

Each protocol for a function matches it twice: `Whole` is all of its parameters, and `Rest` is
those after the first. That keeps the overloads' parameters equal once they are inferred. If they
differed, mypy would give up on any handler with an `Any` in its signature.
"""

# The overloads overlap on purpose: the first that fits is the right one.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from dispatcher.handlers.context import Context
from dispatcher.handlers.declarations import HandlerOptions
from dispatcher.handlers.handler import Handler

Whole = ParamSpec("Whole")
Rest = ParamSpec("Rest")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Async = Coroutine[Any, Any, R]


class Options(HandlerOptions, total=False):
    name: str | None


class UntypedContext(Protocol[Whole, Rest, R_co]):
    """Its first parameter is named `context`, and has no annotation."""

    @overload
    def __call__(self, context: object, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Whole.args, **kwargs: Whole.kwargs) -> R_co: ...


class AnythingFirst(Protocol[Whole, Rest, R_co]):
    """Its first parameter would take a context only because it takes anything."""

    @overload
    def __call__(self, first: object, /, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Whole.args, **kwargs: Whole.kwargs) -> R_co: ...


class ContextFirst(Protocol[Whole, Rest, R_co]):
    """Its first parameter is annotated `Context`."""

    @overload
    def __call__(self, context: Context, /, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Whole.args, **kwargs: Whole.kwargs) -> R_co: ...


class HandlerDecorator(Protocol):
    @overload
    def __call__(
        self, function: UntypedContext[Whole, Rest, Async[R]], /, **options: Unpack[Options]
    ) -> Handler[Rest, R, Callable[Whole, Async[R]]]: ...
    @overload
    def __call__(
        self, function: UntypedContext[Whole, Rest, R], /, **options: Unpack[Options]
    ) -> Handler[Rest, R, Callable[Whole, R]]: ...
    @overload
    def __call__(
        self, function: AnythingFirst[Whole, Rest, Async[R]], /, **options: Unpack[Options]
    ) -> Handler[Whole, R, Callable[Whole, Async[R]]]: ...
    @overload
    def __call__(
        self, function: AnythingFirst[Whole, Rest, R], /, **options: Unpack[Options]
    ) -> Handler[Whole, R, Callable[Whole, R]]: ...
    @overload
    def __call__(
        self, function: ContextFirst[Whole, Rest, Async[R]], /, **options: Unpack[Options]
    ) -> Handler[Rest, R, Callable[Whole, Async[R]]]: ...
    @overload
    def __call__(
        self, function: ContextFirst[Whole, Rest, R], /, **options: Unpack[Options]
    ) -> Handler[Rest, R, Callable[Whole, R]]: ...
    @overload
    def __call__(
        self, function: Callable[Whole, Async[R]], /, **options: Unpack[Options]
    ) -> Handler[Whole, R, Callable[Whole, Async[R]]]: ...
    @overload
    def __call__(
        self, function: Callable[Whole, R], /, **options: Unpack[Options]
    ) -> Handler[Whole, R, Callable[Whole, R]]: ...
    @overload
    def __call__(self, **options: Unpack[Options]) -> Self: ...
