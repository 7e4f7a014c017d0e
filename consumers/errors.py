"""Errors that both the scheduler and its workers raise."""

import difflib
from collections.abc import Iterable


class DispatcherError(Exception):
    """Base of every error whose message is written for people: one line, with the fix."""


class InvalidInput(DispatcherError, ValueError):
    """A value that cannot be used. Nothing was changed."""


def shown(value: object, limit: int = 80) -> str:
    """Quote a user's value for a message: on one line, escaped, and of bounded length."""
    try:
        text = repr(value)
    except RecursionError:
        # msgpack decodes deeper nesting than Python can print.
        return f"a deeply nested {type(value).__name__}"
    return text if len(text) <= limit else f"{text[:limit]}..."


def did_you_mean(value: str, choices: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for a near miss, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(value[:200].casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[near[0]]!r}?" if near else ""
