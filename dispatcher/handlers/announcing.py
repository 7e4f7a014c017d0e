"""Puts together what this process's handlers declare, for a worker to announce."""

import sys
from collections.abc import Container, Iterable
from types import ModuleType

from dispatcher.definitions.announcement import Announcement, Declared
from dispatcher.handlers.declarations import Declaration
from dispatcher.handlers.registry import find_handler, handler_names
from dispatcher.protocol.topology import DEFAULT_QUEUE

_NOT_USERS = sys.stdlib_module_names | {"consumers", "dispatcher"}


def declarations() -> dict[str, Declaration]:
    return {each.name: each.declaration for each in map(find_handler, handler_names()) if each}


def declared_queues() -> set[str]:
    return {DEFAULT_QUEUE, *(each.queue for each in declarations().values())}


def users_modules() -> frozenset[str]:
    """The loaded modules that have handlers, or that may have had some in another release."""
    with_handlers = {each.module for each in declarations().values()}
    packages = {module.partition(".")[0] for module in with_handlers}
    found = set(with_handlers)
    # Only `copy` is safe while another thread imports.
    for name, module in sys.modules.copy().items():
        if (package := name.partition(".")[0]) in _NOT_USERS or name.startswith("_"):
            continue
        # Asking a lazy module for an attribute would load it.
        file = (
            object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(module, ModuleType)
            else None
        )
        if package in packages or (isinstance(file, str) and "-packages" not in file):
            found.add(name)
    return frozenset(found)


def announcement(
    queues: Iterable[str], modules: frozenset[str], in_full: Container[str] | None = None
) -> Announcement:
    """Given `in_full`, any other handler declares only its options, and no job or trigger."""
    handlers = {}
    for name, each in declarations().items():
        if in_full is None or name in in_full:
            handlers[name] = Declared(each.module, each.options, each.triggers, bool(each.options))
        elif each.options:
            handlers[name] = Declared(each.module, each.options)
    return Announcement(handlers, modules, frozenset(queues))


def announcement_here() -> Announcement:
    """What a worker with this process's handlers would announce."""
    return announcement(declared_queues(), users_modules())
