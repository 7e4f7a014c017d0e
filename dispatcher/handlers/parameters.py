"""What a handler's signature says about the data that it takes, and about its result."""

import dis
import inspect
import re
import zlib
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import FunctionType
from typing import Any, Unpack, get_args, get_origin

from dispatcher.common.data import DataPath
from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.values import describe_error
from dispatcher.handlers.annotations import UNIONS, bare, fields_of, outline, resolve
from dispatcher.handlers.converter import Converter
from dispatcher.handlers.defaults import is_same
from dispatcher.handlers.definition_site import DefinitionSite
from dispatcher.handlers.losses import OtherRelease

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Parameters:
    """The parameters of one handler. All but the context's are filled from a run's data.

    Annotations are read on first use, when the names that follow in the module exist too.
    """

    def __init__(self, handler: str, function: Callable[..., Any], site: DefinitionSite) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(
                f"handler {handler} yields, so calling it would do nothing; use return"
            )
        self._handler, self._site = handler, site
        signature = inspect.signature(function)
        self._returns = signature.return_annotation
        self.context: str | None = None
        self._rest: inspect.Parameter | None = None
        self._named: dict[str, inspect.Parameter] = {}
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self._rest = parameter
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                raise InvalidInput(
                    f"handler {handler} takes {name!r} by position only, "
                    "but data arrives as keyword arguments; remove the '/'"
                )
            elif self.context is None and self._is_context(parameter):
                self.context = name
            elif parameter.kind in _BY_NAME:
                self._named[name] = parameter
        named = self._named.values()
        self._required = {each.name for each in named if each.default is each.empty}
        self._positional = [each.name for each in named if each.kind is not each.KEYWORD_ONLY]
        self._supplied = self._required & _supplied_by_wrappers(function, [*signature.parameters])
        self._required -= self._supplied
        self._likely_mistake = self._find_mistake(function)
        # A handler whose only parameter is the context reads `context.data` instead.
        self.takes_data = bool(named or self._rest) or self.context is None
        self._named = _added_by_wrappers(function, self.context) | self._named

    @cached_property
    def signature(self) -> str:
        """A short text that differs between releases of the handler that take other data."""
        converters = {**self._converters, "**": self._for_others}
        parts = [(name, outline([converters[name].hint])) for name in sorted(converters)]
        described = repr((parts, sorted(self._required), self.takes_data, bool(self._rest)))
        return f"{zlib.crc32(described.encode()):08x}"

    @cached_property
    def result(self) -> Converter:
        converter = self._converter(self._returns)
        if get_origin(converter.hint) in (abc.Awaitable, abc.Coroutine):
            return Converter(get_args(converter.hint)[-1])
        return converter

    def by_name(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, object]:
        """Return a call's arguments as data. `to_plain` checks for unknown ones."""
        if len(args) > len(self._positional):
            raise InvalidInput(
                f"{self._handler} was given {len(args)} by position, but its positional "
                f"parameters are: {', '.join(self._positional) or 'none'}"
            )
        positional = self._positional
        if self._supplied and not self._required <= {*positional[: len(args)], *kwargs}:
            # The caller has left out what a decorator supplies.
            rest = [name for name in positional if name not in self._supplied]
            positional = rest if len(args) <= len(rest) else positional
        data = dict(zip(positional, args, strict=False))
        if twice := data.keys() & kwargs:
            raise InvalidInput(f"{self._handler} was given {min(twice)!r} twice; give it once")
        data |= kwargs
        if not self._required <= data.keys():
            raise InvalidInput(self.misfit(data))
        return data

    def misfit(self, data: Mapping[Any, object]) -> str | None:
        """Say why `data` cannot be the handler's keyword arguments, if it can't."""
        return self._unknown(data) or self.lack(data)

    def lack(self, data: Mapping[Any, object], fix: str | None = None) -> str | None:
        """Name the required arguments that `data` lacks, if there are any."""
        if not (missing := [repr(each) for each in sorted(self._required - data.keys())]):
            return None
        lack = f"data lacks {', '.join(missing)}, which {self._handler} requires"
        return f"{lack}; {fix}" if (fix := self._likely_mistake or fix) else lack

    def takes(self, name: str) -> bool:
        return name in self._named or self._rest is not None

    def _find_mistake(self, function: object) -> str | None:
        """Say what to do about a parameter that was probably not meant to come from the data."""
        owner = getattr(function, "__qualname__", "").rpartition(".")[0]
        first = next(iter(self._named), None)
        if first in self._required & {"self", "cls"} and owner and not owner.endswith("<locals>"):
            return (
                f"it is a method, and a worker has no {first!r} to give it, so make it a function "
                "or a static method, or register a bound one with handler(instance.method)"
            )
        for name in sorted(self._required & {"ctx", "self"}) if self.context is None else ():
            if self._named[name].annotation is inspect.Parameter.empty:
                return f"if {name!r} is for the run's context, write `{name}: Context`"
        return None

    def check_per(self, per: str) -> None:
        """Refuse a `per` that no data of this handler could have."""
        if self._unknown({per: None}) and self._unknown({(name := per.split(".")[0]): None}):
            hint = did_you_mean(name, self._named)
            raise InvalidInput(
                f"handler {self._handler!r}: per is {per!r}, but it has no parameter {name!r}"
                + (hint or f"; it takes {', '.join(self._named) or 'none'}")
            )

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The plain form of each default that has one."""
        found = {}
        for name, each in self._named.items():
            if each.default is not each.empty:
                with suppress(InvalidInput):
                    found[name] = self._converters[name].to_plain(each.default, name, exact=True)
        return found

    def default_paths(self, data: Mapping[str, Any]) -> Iterator[DataPath]:
        """Yield the paths in plain `data` of the arguments and fields at their defaults."""
        defaults = self.defaults
        for name, plain in data.items():
            if name in defaults and is_same(plain, defaults[name]):
                yield (name,)
            elif type(plain) in (dict, list):
                converter = self._converters.get(name, self._for_others)
                yield from ((name, *path) for path in converter.default_paths(plain))

    def _unknown(self, data: Mapping[Any, object]) -> str | None:
        """Name a key of `data` that the handler has no parameter for, if there is one."""
        name = self._handler
        for key in data if self.takes_data else ():
            if key == self.context:
                return f"data has {key!r}, the name of {name}'s context parameter; rename one"
            if not (key in self._named or (self._rest and isinstance(key, str))):
                hint = did_you_mean(str(key), self._named)
                hint = hint or f"; it takes {', '.join(self._named) or 'none'}"
                return f"data has {short_repr(key)}, but {name} has no such parameter{hint}"
        return None

    def to_plain(self, data: Mapping[str, Any], *, exact: bool) -> dict[str, Any]:
        """Convert each argument by its annotation. `Converter.to_plain` explains `exact`."""
        if unknown := self._unknown(data):
            raise InvalidInput(unknown)
        converters, others = self._converters, self._for_others
        return {
            name: converters.get(name, others).to_plain(value, self._field(name), exact=exact)
            for name, value in data.items()
        }

    def from_plain(self, data: dict[str, Any]) -> dict[str, Any]:
        """Return a run's data as the handler's keyword arguments."""
        if self._is_plain:
            return data
        converters, others = self._converters, self._for_others
        return {
            name: converters.get(name, others).from_plain(value, self._field(name))
            for name, value in data.items()
        }

    def from_foreign(self, data: dict[str, Any]) -> dict[str, Any]:
        """Like `from_plain`, for data that no caller has checked. Extra fields are left out."""
        converters, others = self._converters, self._for_others
        known = {k: item for k, item in data.items() if self.takes(k) and k != self.context}
        if lack := self.lack(known):
            raise OtherRelease(lack)
        return {
            name: converters.get(name, others).from_foreign(value, self._field(name))
            for name, value in known.items()
        }

    def _field(self, name: str) -> str:
        return f"{self._handler}'s argument {name!r:.80}"

    @cached_property
    def _is_plain(self) -> bool:
        return all(each.is_plain for each in (*self._converters.values(), self._for_others))

    @cached_property
    def _converters(self) -> dict[str, Converter]:
        converters = {}
        if get_origin(rest := self._for_rest.hint) is Unpack:
            fields = fields_of(get_args(rest)[0])
            converters = {name: Converter(bare(hint)) for name, (hint, _) in fields.items()}
        for name, each in self._named.items():
            converters[name] = self._converter(each.annotation, or_none=each.default is None)
        return converters

    @cached_property
    def _for_rest(self) -> Converter:
        return self._converter(self._rest.annotation if self._rest else Any)

    @cached_property
    def _for_others(self) -> Converter:
        return Converter(Any) if get_origin(self._for_rest.hint) is Unpack else self._for_rest

    def _converter(self, annotation: object, *, or_none: bool = False) -> Converter:
        if annotation is inspect.Parameter.empty:
            return Converter(Any)
        try:
            hint = resolve(annotation, self._site.names)
            return Converter(hint | None if or_none and hint is not Any else hint)
        except Exception as error:
            return Converter(Any, unresolved=describe_error(error))

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        """Whether it is annotated `Context`, alone or in a union, or is an untyped `context`."""
        # Imported here, because that module imports this one.
        from dispatcher.handlers.context import Context

        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        try:
            hint = bare(resolve(annotation, self._site.names))
        except Exception:
            # Only the text is left when the name was imported for type checkers alone.
            return bool(re.fullmatch(r"['\"]?(\w+\.)*Context( \| None)?['\"]?", str(annotation)))
        if hint is Any:
            return parameter.name == "context"
        return Context in (map(bare, get_args(hint)) if get_origin(hint) in UNIONS else (hint,))


def _added_by_wrappers(function: Any, context: str | None) -> dict[str, inspect.Parameter]:
    """Return the parameters that decorators beneath `@handler` name for themselves."""
    added: dict[str, inspect.Parameter] = {}
    while hasattr(function, "__wrapped__") and not hasattr(function, "__signature__"):
        if inspect.isfunction(function):
            for name, each in inspect.signature(function, follow_wrapped=False).parameters.items():
                if each.kind in _BY_NAME and name != context:
                    added[name] = each
        function = function.__wrapped__
    return added


def _supplied_by_wrappers(function: Any, parameters: list[str]) -> set[str]:
    """Guess from their code which arguments the decorators beneath `@handler` may supply.

    A wrong guess only leaves it to the worker to find that an argument is missing.
    """
    supplied: set[Any] = set()
    leading = 0
    while hasattr(function, "__wrapped__") and not hasattr(function, "__signature__"):
        if type(function) is FunctionType:
            # These hold the keywords of its calls, and the keys that it sets in `kwargs`.
            for constant in function.__code__.co_consts:
                supplied.update(constant if type(constant) is tuple else [constant])
            # This is how `function(first, *args)` is compiled.
            leading += any(each.opname == "LIST_EXTEND" for each in dis.get_instructions(function))
        function = function.__wrapped__
    return supplied.union(parameters[:leading])
