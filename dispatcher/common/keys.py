"""Keys (`group/name`), plain names, and selectors that match several keys."""

import unicodedata
from dataclasses import dataclass
from typing import Literal, Self
from uuid import UUID

from dispatcher.common.errors import InvalidInput, short_repr

DEFAULT_GROUP = "default"
MAX_KEY_LENGTH = 200
# This selector matches every job and trigger.
EVERYTHING = "*"

Kind = Literal["job", "trigger"]
RunKey = str | int | UUID

_UNPRINTABLE = {"Cc", "Cs", "Zl", "Zp"}


def parse_name(value: object, field: str) -> str:
    """Check a name, strip the spaces around it, and normalise its Unicode form."""
    if not isinstance(value, str) or not value.strip():
        raise InvalidInput(f"{field} is {short_repr(value)}; give it as text that is not empty")
    name = unicodedata.normalize("NFC", value.strip())
    if len(name) > MAX_KEY_LENGTH:
        raise InvalidInput(
            f"{field} {short_repr(value)} is too long; use {MAX_KEY_LENGTH} characters"
        )
    if not name.isprintable() and any(unicodedata.category(c) in _UNPRINTABLE for c in name):
        raise InvalidInput(f"{field} {short_repr(value)} holds a control character; remove it")
    return name


def parse_run_key(value: object) -> str:
    """A UUID or a whole number stands for its text."""
    is_number = isinstance(value, int) and not isinstance(value, bool) and abs(value) < 10**200
    return parse_name(str(value) if is_number or isinstance(value, UUID) else value, "key")


def parse_key(value: object, field: str = "key") -> str:
    """Return the one spelling of a key, in which the default group is left out."""
    parts = [part.strip() for part in parse_name(value, field).split("/")]
    key = "/".join(parts)
    if len(parts) == 2 and parts[0] == DEFAULT_GROUP:
        key = parts[1]
    if len(parts) > 2 or not all(parts) or "*" in key or key.startswith("tag:"):
        raise InvalidInput(
            f'{field} {short_repr(value)} is not a key; write "name" or "group/name", '
            'with no other "/", no "*" and no leading "tag:"'
        )
    return key


def group_of(key: str) -> str:
    return key.rpartition("/")[0] or DEFAULT_GROUP


def _is_everything(text: object) -> bool:
    return isinstance(text, str) and "".join(text.split()) in (EVERYTHING, "*/*")


@dataclass(frozen=True, slots=True)
class Selector:
    """One key, every key in a group (`ops/*`), or every job with a tag (`tag:nightly`)."""

    by: Literal["key", "group", "tag"]
    value: str

    @classmethod
    def parse(cls, text: object) -> Self:
        if _is_everything(text):
            raise InvalidInput(
                f'{short_repr(text)} would select everything; give a key, "group/*" or "tag:name"'
            )
        if isinstance(text, str) and text.strip().startswith("tag:"):
            return cls("tag", parse_name(text.strip().removeprefix("tag:"), "tag"))
        if isinstance(text, str) and text.strip().endswith("/*"):
            return cls("group", parse_name(text.strip().removesuffix("/*"), "group"))
        return cls("key", parse_key(text))

    @classmethod
    def unless_everything(cls, text: object) -> Self | None:
        """Like `parse`, but return None for "*", as for no selector at all."""
        return None if text is None or _is_everything(text) else cls.parse(text)

    @classmethod
    def stored(cls, text: str) -> Self | None:
        """Read a pause's selector, which an earlier release may have stored."""
        if text.endswith("/*"):
            return cls("group", text.removesuffix("/*"))
        return cls.unless_everything(text)

    @classmethod
    def matching(cls, key: str, tags: tuple[str, ...] = ()) -> list[str]:
        """The text of every selector that matches this key."""
        return [key, f"{group_of(key)}/*", *(f"tag:{tag}" for tag in tags)]

    def __str__(self) -> str:
        return {"key": self.value, "group": f"{self.value}/*", "tag": f"tag:{self.value}"}[self.by]
