"""What a web framework's integration, such as `dispatcher.django`, tells the layers below it."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Framework(Protocol):
    """Stores and schedulers are `Any` here, since this layer may not import them."""

    def import_handlers(self) -> None:
        """Import the modules in which the framework's users keep their handlers."""

    def scheduler(self) -> Any:
        """Return the scheduler that the settings name. It may change, so ask at each call."""

    def open_store(self) -> Any:
        """Return a new `Store` for the database that the settings name."""

    def store_for_test(self) -> Any:
        """Return an empty `Store` that rolls back with the current test, or None if none can."""

    def run_in_test(self, coroutine: Coroutine[Any, Any, Any], loop: "AbstractEventLoop") -> Any:
        """Run a handler's coroutine on `loop`, so that it sees the current test's transaction."""

    async def call_in_test(self, function: Callable[[], Any]) -> Any:
        """Await a blocking call, on the thread that has the current test's transaction."""


# The integration sets this while the framework starts.
current: Framework | None = None


def setting(key: str) -> str | None:
    """Say how the framework's settings spell this key, for advice in an error."""
    return f'DISPATCHER["{key}"] in the settings' if current else None
