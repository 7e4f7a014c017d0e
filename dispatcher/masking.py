"""Hiding what looks like a secret, wherever data is shown to people."""

import re
from collections.abc import Mapping
from typing import Any

MASK = "***"

_SECRET_KEY = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|cookie|apikey|token(?!s|i[sz])"
    r"|(api|access|private|signing|encryption|license|ssh)_key|(^|_)(pass|pwd|auth|pin|jwt)(_|$)"
)
# Up to the last "@", since people do leave one unescaped in a password.
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)\S{1,500}@")
_NAMED_PASSWORD = re.compile(r"(?i)((?:password|secret|token|api_?key)=)[^\s&'\"]+")


def masked(value: Any) -> Any:
    """A copy without the values under secret-looking keys, and without passwords in URLs."""
    if isinstance(value, Mapping):
        return {key: MASK if _is_secret(key) else masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    if isinstance(value, str):
        return _NAMED_PASSWORD.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}@", value))
    return value


def _is_secret(key: object) -> bool:
    words = re.sub(r"[-.\s]|(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()
    return bool(_SECRET_KEY.search(words))
