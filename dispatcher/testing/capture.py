"""Sends the calls of the code under test to the test kit, and away from the real store."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from dispatcher.common.environment import variable
from dispatcher.scheduler import Scheduler, default


@contextmanager
def capturing(kit: Scheduler, other_schedulers: bool) -> Iterator[None]:
    """Capture handlers' `enqueue` and, if asked, every `Scheduler` that is not a kit itself.

    The class is patched, and not its instances, so that this reaches schedulers that don't exist
    yet, and methods that were looked up before the test.
    """
    with ExitStack() as stack:
        stack.enter_context(patch.object(default, "capturing", kit))
        if other_schedulers:
            for name, replacement in _replacements(kit).items():
                stack.enter_context(patch.object(Scheduler, name, replacement, create=True))
        yield


def _replacements(kit: Scheduler) -> dict[str, object]:
    def is_captured(scheduler: Scheduler) -> bool:
        return not getattr(scheduler, "is_test_kit", False)

    def attribute(name: str) -> property:
        return property(
            lambda self: vars(kit if is_captured(self) else self)[name],
            lambda self, value: vars(self).update({name: value}),
        )

    def method(name: str, when_captured: Any) -> Any:
        usual = getattr(Scheduler, name)
        return lambda self, *args, **options: (when_captured if is_captured(self) else usual)(
            self, *args, **options
        )

    def init(self: Scheduler, db: Any = None, *args: Any, **options: Any) -> None:
        # A SQLite store would be created at once. It is left for a first use after the test.
        db = db or variable("DISPATCHER_DB") or "memory"
        usual_init(self, db, *args, **options | {"create": False})
        if vars(self)["store"] is not db:
            vars(self)["store"]._create = options.get("create", True)

    def shutdown(self: Scheduler, wait: bool = True) -> None:
        # The test goes on, so only what the scheduler itself had opened is closed.
        vars(self)["runtime"].shutdown(wait)
        vars(self)["store"].close()

    usual_init: Any = Scheduler.__init__
    return {
        "store": attribute("store"),
        "runtime": attribute("runtime"),
        "__init__": method("__init__", init),
        "_handles": method("_handles", lambda _, ids: kit._handles(ids)),
        "start": method("start", lambda _: kit.start()),
        "shutdown": method("shutdown", shutdown),
    }
