"""Which module a function belongs to, and which load of a module is registering a handler."""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Self

_SCRIPTS = ("__main__", "__mp_main__")


def module_of(function: object) -> str:
    """A script's module is named as it would be if a worker imported it."""
    name = str(getattr(function, "__module__", ""))
    if name not in _SCRIPTS:
        return name
    script = sys.modules[name]
    if spec := getattr(script, "__spec__", None):
        return str(spec.name)
    file = getattr(script, "__file__", "<stdin>")
    return "main" if file.startswith("<") else _importable_name(file)


@cache
def _importable_name(file: str) -> str:
    """It begins with the packages that hold the file, below the current folder."""
    path = Path(file).absolute()
    parts, here = [path.stem], Path.cwd()
    for folder in path.parent.resolve().joinpath(path.name).parents:
        if here.is_relative_to(folder) or not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


@dataclass(frozen=True, eq=False)
class Load:
    """One pass through the top level of a module, a script or a notebook's cell, at one line."""

    code: CodeType
    names: dict[str, Any]
    line: int

    @classmethod
    def current(cls) -> Self | None:
        """Return None if the caller runs after the imports, as a test does."""
        frame: FrameType | None = sys._getframe(1)
        callers = set()
        while frame and frame.f_code.co_name != "<module>":
            callers.add(str(frame.f_globals.get("__name__")).partition(".")[0])
            frame = frame.f_back
        if frame is None:
            return None
        # A script is on the stack for the life of the process, beneath any test runner or server.
        # So is code that was executed and not imported, such as a pytest-xdist worker's.
        name = frame.f_globals.get("__name__")
        is_script = name in _SCRIPTS or frame.f_globals.get("__spec__") is None
        if is_script and callers - {"dispatcher", name, *_SCRIPTS}:
            return None
        return cls(frame.f_code, frame.f_globals, frame.f_lineno)

    def __str__(self) -> str:
        return f"{Path(self.code.co_filename).name}, line {self.line}"

    def repeats(self, earlier: "Load") -> bool:
        """Whether this is a later pass through the same module."""
        if self.code is earlier.code and self.names is earlier.names:
            return False
        is_named_alike = self.names.get("__name__") == earlier.names.get("__name__")
        return is_named_alike or self._has_file_of(earlier)

    def is_at_line_of(self, earlier: "Load") -> bool:
        return self.line == earlier.line and self._has_file_of(earlier)

    def _has_file_of(self, other: "Load") -> bool:
        one, two = self.code.co_filename, other.code.co_filename
        return not one.startswith("<") and Path(one).resolve() == Path(two).resolve()
