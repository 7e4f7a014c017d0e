"""What the scheduler raises, beside `InvalidInput`."""

from consumers.errors import DispatcherError, InvalidInput


class NotFound(InvalidInput):
    """No job, trigger, calendar or run has this key or id."""


class StoreUnavailable(DispatcherError):
    """The database cannot be reached or written to just now. Trying again may work."""


class StoreBusy(StoreUnavailable):
    """Another transaction holds rows that this one needs. Nothing was changed."""


class StoreRefused(InvalidInput):
    """The database cannot serve as given: a wrong password or name, or another schema version."""


class EngineFailed(DispatcherError):
    """The scheduler could not start, or has stopped because one of its services died."""


class WebMissing(DispatcherError, ModuleNotFoundError):
    """The dashboard was asked for, and its libraries are not installed."""


class RunFailed(DispatcherError):
    """The run ended with no result: `state` is "failed", "cancelled" or "skipped"."""

    def __init__(self, run_id: str, state: str, error: str, traceback: str | None = None) -> None:
        super().__init__(run_id, state, error, traceback)
        self.run_id = run_id
        self.state = state
        self.error = error
        self.traceback = traceback
        if traceback:
            self.add_note(f"In the worker:\n{traceback}")

    def __str__(self) -> str:
        return f"run {self.run_id} {self.state}: {self.error}"
