"""Hides what looks like a secret, wherever data is shown to people."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import readable

MASK = "***"

_SECRET_KEY = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|cookie|apikey|token(?!s|i[sz])"
    r"|(api|access|private|signing|encryption|license|ssh)_key|(^|_)(pass|pwd|auth|pin|jwt)(_|$)"
)
# This matches up to the last "@", since people leave one unescaped in a password.
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)\S{1,500}@")
_NAME = r"(?:passw(?:or)?d|pwd|secret|token|(?:api|access|secret|private)[-_]?key)"
_NAMED_PASSWORD = re.compile(rf"(?i)({_NAME}=)[^\s&'\"]+")
# This matches a secret in the repr of an object or a dict, or in JSON, as errors quote them.
_QUOTED_PASSWORD = re.compile(rf"""(?i)({_NAME}(?:=|['"]: ?)(['"]))(?:\\.|(?!\2)[^\\\n])+""")
_MASKED_TEXT = re.compile(
    rf"""(?i)://[^\s:/@]{{0,200}}:\*{{3}}@|{_NAME}(?:=['"]?|['"]: ?['"])\*{{3}}(?![^\s&'"])"""
)


def masked(value: Any) -> Any:
    """A copy without the values under secret-looking keys, and without passwords in URLs."""
    if isinstance(value, Mapping):
        return {key: MASK if _is_secret(key) else masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    if isinstance(value, str):
        text = _QUOTED_PASSWORD.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}@", value))
        return _NAMED_PASSWORD.sub(rf"\1{MASK}", text)
    return value


def masked_text(text: str, limit: int) -> str:
    """Make an error's text safe to store and to log: masked, and cut in the middle if too long."""
    # The first cut bounds the work. It may split a secret, but the second cut removes that part.
    return readable(masked(readable(text, 10 * limit)), limit)


def masked_exception(error: BaseException) -> BaseException:
    """Mask the texts in an exception and in its causes, for code that is given the object.

    Returns it, or a stand-in with its name and traceback if a text is not made from `args`.
    """
    unseen, seen, shows_secret = [error], set(), False
    while unseen:
        each = unseen.pop()
        seen.add(id(each))
        # An exception's class may refuse to be changed, as a frozen dataclass does.
        with suppress(Exception):
            each.args = tuple(masked(arg) if type(arg) is str else arg for arg in each.args)
        shows_secret = shows_secret or masked(text := text_of(each)) != text
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        linked = (each.__cause__, each.__context__, *members)
        unseen += [other for other in linked if other is not None and id(other) not in seen]
    if not shows_secret:
        return error
    kind = type(type(error).__name__, (Exception,), {"__module__": type(error).__module__})
    stand_in: BaseException = kind(masked(text_of(error)))
    return stand_in.with_traceback(error.__traceback__)


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "(its message cannot be shown)"


def refuse_masked(value: Any) -> None:
    """Refuse a value that came from `masked`: storing it would put the mask over the secret."""
    # This does not recurse, because nothing has limited the depth of nesting yet.
    unseen: list[tuple[object, Any]] = [("", value)]
    while unseen:
        key, item = unseen.pop()
        if isinstance(item, Mapping):
            unseen.extend(item.items())
        elif isinstance(item, list):
            unseen.extend((key, each) for each in item)
        elif isinstance(item, str) and MASK in item and _is_mask(key, item):
            raise InvalidInput(
                f"{short_repr(key)} holds {MASK}, which is how a secret is shown, not the secret; "
                "send the real value"
            )


def _is_mask(key: object, text: str) -> bool:
    if text == MASK:
        return _is_secret(key)
    return bool(_MASKED_TEXT.search(text))


def _is_secret(key: object) -> bool:
    words = re.sub(r"[-.\s]|(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()
    return bool(_SECRET_KEY.search(words))
