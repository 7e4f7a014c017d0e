"""`Handler`, which `@handler` makes of a function."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, Unpack

from typing_extensions import ParamSpec, TypeVar

from dispatcher.handlers.parameters import Parameters
from dispatcher.protocol.messages import Packed

if TYPE_CHECKING:
    from dispatcher.handlers.call import Call, CallOptions
    from dispatcher.handlers.request import RunRequest
    from dispatcher.scheduler.run_handle import Run

P = ParamSpec("P", default=...)
R_co = TypeVar("R_co", covariant=True, default=Any)
Function_co = TypeVar(
    "Function_co", bound=Callable[..., Any], covariant=True, default=Callable[..., Any]
)


class Handler(Generic[P, R_co, Function_co]):
    """A function that workers can run. Calling it runs it here and now; `enqueue` makes a run.

    In `Handler[P, R]`, `P` is its parameters without the context, and `R` is a run's result.
    """

    __slots__ = ("__dict__", "__weakref__", "context_parameter", "function", "name", "parameters")

    __name__: str
    __qualname__: str

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.name = name
        self.function = function
        self.parameters = Parameters(name, function)
        self.context_parameter = self.parameters.context
        # `functools.wraps` copies these, so a decorator above `@handler` keeps them.
        for method in ("enqueue", "request", "using"):
            vars(self)[method] = MethodType(getattr(Handler, method), self)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run[R_co]":
        """Have a worker call the function with these arguments. `using` sets options."""
        return self.using().enqueue(*args, **kwargs)

    def request(self, /, *args: P.args, **kwargs: P.kwargs) -> "RunRequest[R_co]":
        """Describe a run without making it, for `context.enqueue` or `enqueue_many`."""
        return self.using().request(*args, **kwargs)

    def using(self, **options: "Unpack[CallOptions]") -> "Call[P, R_co]":
        """Set options for a call, as in `send.using(after="2h").enqueue(...)`."""
        # Imported here, because that module imports this one.
        from dispatcher.handlers.call import Call

        return Call(self, options)

    if TYPE_CHECKING:
        __call__: Function_co
    else:

        def __call__(self, /, *args, **kwargs):
            return self.function(*args, **kwargs)

        def __getattr__(self, name):
            # With the function's `__code__` and defaults, `inspect` takes this for a function.
            return getattr(object.__getattribute__(self, "function"), name)

        def __get__(self, instance, owner=None):
            is_method = instance is not None and inspect.isfunction(self.function)
            return MethodType(self, instance) if is_method else self

    def __repr__(self) -> str:
        return f"<handler {self.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by reference, as a function does."""
        found: object = sys.modules.get(self.__module__)
        for part in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, part, None)
        return self.__qualname__ if found is self else (Handler, (self.name, self.function))

    # The rest serves Dispatcher's own code, and is not API.

    @property
    def is_async(self) -> bool:
        """Whether it is written with `async def`, perhaps beneath decorators."""
        is_async = inspect.iscoroutinefunction
        inner = inspect.unwrap(self.function, stop=is_async)
        return is_async(inner) or is_async(type(inner).__call__)

    @property
    def signature(self) -> str:
        """A short text that differs between releases of the handler that take other data."""
        return self.parameters.signature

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
        return self.parameters.misfit(data)
