"""Package exports that are imported on first use (PEP 562)."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_exports(package: str, by_module: Mapping[str, str]) -> Callable[[str], object]:
    """Return a `__getattr__` for `package`.

    `by_module` gives the names that each of its submodules provides, with spaces between them.
    """
    sources = {name: module for module, names in by_module.items() for name in names.split()}

    def find(name: str) -> object:
        if name not in sources:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"{package}.{sources[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return find
