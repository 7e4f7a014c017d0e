"""`Handler`, which `@handler` makes of a function."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, Unpack

from typing_extensions import ParamSpec, TypeVar

from dispatcher.common.errors import InvalidInput, NoResult
from dispatcher.handlers.declarations import Declaration
from dispatcher.handlers.definition_site import DefinitionSite
from dispatcher.handlers.loading import Load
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

OTHER_QUEUES_CALLS = {
    "delay": "enqueue(...)",
    "defer": "enqueue(...)",
    "send": "enqueue(...)",
    "apply_async": "using(after=..., queue=...).enqueue(...)",
    "s": "request(...)",
    "si": "request(...)",
}


def no_such_call(handler: str, name: str) -> AttributeError:
    fix = f"; write .{OTHER_QUEUES_CALLS[name]}" if name in OTHER_QUEUES_CALLS else ""
    return AttributeError(f"{handler} has no {name!r}{fix}")


class Handler(Generic[P, R_co, Function_co]):
    """A function that workers can run. Calling it runs it here and now; `enqueue` makes a run.

    In `Handler[P, R]`, `P` is its parameters without the context, and `R` is a run's result.
    """

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_outermost",
        "_site",
        "context_parameter",
        "declaration",
        "function",
        "load",
        "name",
        "parameters",
        "work",
    )

    __name__: str
    __qualname__: str

    def __init__(
        self, name: str, function: Callable[..., Any], module: str, options: Mapping[str, Any]
    ) -> None:
        functools.update_wrapper(self, function)
        self.name = name
        self.function = function
        self.load = Load.current()
        # Handlers share this if they are the same definition, loaded more than once.
        self.work = object()
        self._site = DefinitionSite(function)
        self._outermost: Callable[..., Any] | None = None
        self.parameters = Parameters(name, function, self._site)
        self.context_parameter = self.parameters.context
        self.declaration = Declaration.parse(name, module, options, self._trigger_data_to_plain)
        if per := self.declaration.options.get("per"):
            self.parameters.check_per(per)
        self._refuse_incomplete_triggers()
        # `functools.wraps` copies these, so a decorator above `@handler` keeps them.
        for method in ("enqueue", "aenqueue", "request", "using"):
            vars(self)[method] = MethodType(getattr(Handler, method), self)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run[R_co]":
        """Have a worker call the function with these arguments. `using` sets options."""
        return self.using().enqueue(*args, **kwargs)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run[R_co]":
        """Like `enqueue`, without blocking the event loop."""
        return await self.using().aenqueue(*args, **kwargs)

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
            function = object.__getattribute__(self, "function")
            if name in OTHER_QUEUES_CALLS and not hasattr(function, name):
                raise no_such_call(self.name, name)
            return getattr(function, name)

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
        if found is self:
            return self.__qualname__
        return _imported_handler, (self.__module__, self.name)

    # The rest serves Dispatcher's own code, and is not API.

    @property
    def outermost(self) -> Callable[..., Any]:
        """What a worker calls: the function, within any decorators above `@handler` too."""
        if self._outermost is None:
            self._outermost = self._site.wrapper_of(self) or self.function
        return self._outermost

    @property
    def may_be_given_arguments(self) -> bool:
        """Whether it has another decorator, which may supply or take any argument."""
        return hasattr(self.function, "__wrapped__") or self._site.has_decorator_above

    @property
    def is_async(self) -> bool:
        """Whether calling it only makes a coroutine. A plain decorator may block, so it is not."""
        try:
            function = self.outermost
        except InvalidInput:
            return False  # The call reports it.
        return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    @property
    def signature(self) -> str:
        """A short text that differs between releases of the handler that take other data."""
        return self.parameters.signature

    @property
    def packed_options(self) -> Packed | None:
        """The job's options that its decorator declares."""
        return self.declaration.packed_options

    def to_plain(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        """Check data that was given by name, and return it as values that msgpack can carry."""
        return self.parameters.to_plain(data, exact=False)

    def _trigger_data_to_plain(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        # The module is still being imported, so what its annotations say now is not kept.
        return Parameters(self.name, self.function, self._site).to_plain(data, exact=False)

    def _refuse_incomplete_triggers(self) -> None:
        if self.may_be_given_arguments:
            return
        for trigger in self.declaration.triggers:
            if lack := self.parameters.lack(trigger.get("data", {}), "add it to data={...}"):
                raise InvalidInput(f"a trigger's {lack}")

    def read_result(self, plain: Any) -> Any:
        """Return a stored result as the handler's annotation describes it."""
        if plain is None:
            return None
        try:
            # A later release's worker may have added fields, which this caller has no use for.
            return self.parameters.result.from_plain(plain, "its result", whole=False)
        except InvalidInput as error:
            raise NoResult(
                f"{self.name} succeeded, but {error}; record().result has it as stored"
            ) from None

    def misfit(self, data: Mapping[Any, object]) -> str | None:
        """Say why `data` cannot be this handler's keyword arguments, if it can't."""
        return self.parameters.misfit(data)


def _imported_handler(module: str, name: str) -> Handler | None:
    # Imported here, because that module imports this one.
    from dispatcher.handlers.registry import find_handler

    import_module(module)
    return find_handler(name)
