"""The errors that Dispatcher raises, and helpers for writing their messages."""

import difflib
from collections.abc import Iterable


class DispatcherError(Exception):
    """Base of every error whose message is written for people: one line, with the fix."""


class InvalidInput(DispatcherError, ValueError):
    """A value that cannot be used. Nothing was changed."""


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


class NoResult(DispatcherError):
    """The run succeeded, but what its handler returned could not be stored or read back."""


def short_repr(value: object, limit: int = 80) -> str:
    """Quote a user's value for a message: on one line, escaped, and of bounded length."""
    try:
        text = repr(value)
    except RecursionError:
        # msgpack decodes deeper nesting than Python can print.
        return f"a deeply nested {type(value).__name__}"
    return text if len(text) <= limit else f"{text[:limit]}..."


def a_type(value: object) -> str:
    """Name a value's type with its article: "an int", "a UUID"."""
    name = type(value).__name__
    is_vowel = name[:1].lower() in "aeio" or name.lower().startswith(("un", "up"))
    return f"{'an' if is_vowel else 'a'} {name}"


def did_you_mean(value: str, choices: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for a near miss, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = value[:200].casefold()
    # A name may lack only its module or its group.
    near = sorted(each for each in by_folded if each.endswith((f".{folded}", f"/{folded}")))
    near = near or difflib.get_close_matches(folded, by_folded, n=1)
    return f"; did you mean {by_folded[near[0]]!r}?" if near else ""


def refuse_unknown(names: Iterable[object], known: Iterable[str], noun: str = "option") -> None:
    allowed = set(known)
    for name in names:
        if name not in allowed:
            hint = did_you_mean(str(name), allowed) or f"; use {', '.join(sorted(allowed))}"
            raise InvalidInput(f"unknown {noun} {short_repr(name)}{hint}")
