"""Chooses the handlers whose declared triggers fire in a test.

If all did, what a test sees would depend on what earlier tests had imported.
"""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from dispatcher.common.errors import InvalidInput
from dispatcher.handlers.registry import Handler, find_handler, handler_name, handler_names

Source = Callable[..., Any] | ModuleType | str


class DeclaredHandlers:
    def __init__(self) -> None:
        self._asked_for: set[str] = set()
        self._earlier = set(_all())

    def add(self, source: Source) -> None:
        if not isinstance(source, str | ModuleType):
            self._asked_for.add(handler_name(source))
            return
        module = import_module(source) if isinstance(source, str) else source
        if not (found := _in_module(module)):
            raise InvalidInput(f"module {module.__name__} has no handlers; name the one that has")
        self._asked_for.update(each.name for each in found)

    def names(self) -> frozenset[str]:
        """Those that were asked for, and those with triggers that the test itself has defined."""
        new = (each for each in _all() if each.declaration.triggers and each not in self._earlier)
        return frozenset(self._asked_for | {each.name for each in new if _is_local(each)})


def has_triggers(module: ModuleType | None) -> bool:
    return module is not None and any(each.declaration.triggers for each in _in_module(module))


def _all() -> list[Handler]:
    return [found for name in handler_names() if (found := find_handler(name))]


def _in_module(module: ModuleType) -> list[Handler]:
    return [each for each in _all() if each.__module__ == module.__name__ and not _is_local(each)]


def _is_local(handler: Handler) -> bool:
    return "<locals>" in getattr(handler, "__qualname__", "")
