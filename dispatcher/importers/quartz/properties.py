"""Reads the text of a Java `.properties` file, and fills Spring's placeholders from one."""

import re
from collections.abc import Mapping
from datetime import timedelta

import javaproperties

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.masking import masked
from dispatcher.importers.draft import NotCarried

THRESHOLD = "org.quartz.jobStore.misfireThreshold"

_MOST_PLACEHOLDERS = 100
_LONGEST_VALUE = 1_000_000

# The second form is the expression with which a bean of <util:properties> is read.
_PLACEHOLDER = re.compile(
    r"""\$\{(?P<name>[^{}:$]*)(?::(?P<default>(?:[^{}]|\{[^{}]*\})*+))?\}"""
    r"""|#\{\s*\w+\[\s*['"](?P<quoted>[^'"{}]*)['"]\s*\]\s*\}"""
)


def parse_properties(text: str) -> dict[str, str]:
    try:
        return javaproperties.loads(text)
    except javaproperties.InvalidUEscapeError as error:
        raise NotCarried(
            f"The properties hold {short_repr(error.escape)}, which Java refuses too. "
            "Write a backslash as two."
        ) from None


def misfire_threshold(properties: Mapping[str, object]) -> timedelta | None:
    # Quartz.NET's name for it has no "org.".
    given = properties.get(THRESHOLD, properties.get(THRESHOLD.removeprefix("org.")))
    if given is None:
        return None
    if not re.fullmatch("[0-9]{1,12}", text := str(given).strip()) or not int(text):
        raise InvalidInput(f"{THRESHOLD} is {short_repr(given)}; give milliseconds, from 1 up")
    return timedelta(milliseconds=int(text))


def fill_placeholders(text: str, properties: Mapping[str, str], secrets: list[str]) -> str:
    """Fill the text, and add to `secrets` each value that has a secret-looking name."""
    for _ in range(_MOST_PLACEHOLDERS):
        if (found := _PLACEHOLDER.search(text)) is None:
            if "#{" in text:
                raise NotCarried("It has an expression, #{...}. Write the value in its place.")
            return text
        name = found["quoted"] or found["name"]
        value = properties.get(name, found["default"])
        if value is None:
            raise NotCarried(
                f"The placeholder {short_repr(name)} has no value. "
                "Name the file that sets it with --properties."
            )
        if "\ufffd" in value:
            raise NotCarried(f"The value of {short_repr(name)} is not UTF-8. Save its file so.")
        if value and masked({name: value}) != {name: value}:
            secrets.append(value)
        text = text[: found.start()] + value + text[found.end() :]
        if len(text) > _LONGEST_VALUE:
            break
    raise NotCarried("Its placeholders refer to themselves, or are too many. Check their values.")
