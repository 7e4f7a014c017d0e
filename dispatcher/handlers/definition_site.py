"""The scope in which a handler was defined: its local names, and the decorators above it."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from dispatcher.common.errors import InvalidInput


class DefinitionSite:
    """Make it while `@handler` is being applied."""

    def __init__(self, function: Callable[..., Any]) -> None:
        inner = inspect.unwrap(function)
        while (wrapped := getattr(inner, "func", None)) is not None:  # It is a partial.
            inner = inspect.unwrap(wrapped)
        if not inspect.isroutine(inner):
            inner = inner.__init__ if isinstance(inner, type) else type(inner).__call__  # type: ignore[misc]
        self._name: str = getattr(inner, "__name__", "")
        self._globals: dict[str, Any] = getattr(inner, "__globals__", {})
        self._locals: dict[str, Any] = {}
        self.has_decorator_above = False
        # It is kept only if a decorator above will bind the name in a function or a class.
        self._frame: FrameType | None = None
        code = getattr(inner, "__code__", None)
        if code and (frame := _defining_frame(code)):
            # A function's first line is that of its first decorator.
            last_line = max(line or 0 for _, _, line in code.co_lines())
            self.has_decorator_above = code.co_firstlineno < frame.f_lineno < last_line
            if (scope := frame.f_locals) is not frame.f_globals:
                words = re.findall(r"\w+", str(inner.__annotations__))
                self._locals = {word: scope[word] for word in words if word in scope}
                self._frame = frame if self.has_decorator_above else None

    @property
    def names(self) -> dict[str, Any]:
        """The names that the handler's annotations may use."""
        return {"Any": Any, **self._globals, **self._locals}

    def wrapper_of(self, handler: Any) -> Callable[..., Any] | None:
        """Return what the decorators above `@handler` made of it, if they wrapped it."""
        scope: Mapping[str, Any] = self._frame.f_locals if self._frame else self._globals
        found = scope.get(self._name)
        # A user's own decorator may call `handler` and return the function that it was given.
        given = inspect.unwrap(handler.function, stop=lambda each: each is found)
        if found is given or isinstance(found, type(handler)):
            return None
        target = handler.function if self.has_decorator_above else handler
        if callable(found) and _leads_to(found, target, set()):
            return found  # type: ignore[no-any-return]
        if self.has_decorator_above:
            raise InvalidInput(
                f"a worker cannot run the decorator above @handler on {handler.name}; "
                "write @handler first, above the others"
            )
        return None


def _defining_frame(code: CodeType) -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and not any(each is code for each in frame.f_code.co_consts):
        frame = frame.f_back
    return frame


def _leads_to(wrapper: object, handler: object, seen: set[int]) -> bool:
    """Whether it wraps the handler, with `functools.wraps` or else in a closure."""
    if wrapper is handler:
        return True
    if id(wrapper) in seen or not callable(wrapper):
        return False
    seen.add(id(wrapper))
    inner = [getattr(wrapper, "__wrapped__", None)]
    for cell in getattr(wrapper, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is empty.
            inner.append(cell.cell_contents)
    return any(_leads_to(each, handler, seen) for each in inner)
