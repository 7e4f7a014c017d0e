"""What a web framework's integration, such as `dispatcher.django`, tells the layers below it."""

from collections.abc import Coroutine
from typing import Any, Protocol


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

    def run_in_test(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run a handler's coroutine to its end, so that it sees the current test's transaction."""


# The integration sets this while the framework starts.
current: Framework | None = None
