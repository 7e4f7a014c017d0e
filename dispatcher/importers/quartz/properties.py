"""Reads the text of a Java `.properties` file, and fills Spring's placeholders from one."""

import re
from collections.abc import Iterator, Mapping

from dispatcher.common.errors import short_repr
from dispatcher.importers.draft import NotCarried

_MOST_PLACEHOLDERS = 100
_LONGEST_VALUE = 1_000_000

_BLANKS = " \t\f"
_PAIR = re.compile(r"((?:\\.|[^\\=: \t\f])*+)[ \t\f]*[=:]?[ \t\f]*(.*)")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
# The second form is the expression with which a bean of <util:properties> is read.
_PLACEHOLDER = re.compile(
    r"""\$\{(?P<name>[^{}:$]*)(?::(?P<default>(?:[^{}]|\{[^{}]*\})*+))?\}"""
    r"""|#\{\s*\w+\[\s*['"](?P<quoted>[^'"{}]*)['"]\s*\]\s*\}"""
)


def parse_properties(text: str) -> dict[str, str]:
    pairs = filter(None, map(_PAIR.fullmatch, _joined_lines(text)))
    return {_unescaped(pair[1]): _unescaped(pair[2]) for pair in pairs}


def fill_placeholders(text: str, properties: Mapping[str, str]) -> str:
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
        text = text[: found.start()] + value + text[found.end() :]
        if len(text) > _LONGEST_VALUE:
            break
    raise NotCarried("Its placeholders refer to themselves, or are too many. Check their values.")


def _joined_lines(text: str) -> Iterator[str]:
    """The lines that set something. One that ends in an odd number of backslashes goes on."""
    parts: list[str] = []
    for indented in [*re.split(r"\r\n|[\r\n]", text), ""]:
        line = indented.lstrip(_BLANKS)
        if not parts and (not line or line[0] in "#!"):
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            parts.append(line[:-1])
        else:
            yield "".join([*parts, line])
            parts = []


def _unescaped(text: str) -> str:
    plain = _ESCAPE.sub(
        lambda m: chr(int(m[1][1:], 16)) if len(m[1]) > 1 else _CONTROLS.get(m[1], m[1]), text
    )
    # Java writes a character beyond U+FFFF as two escapes, which this joins.
    return plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
