"""Reading users' files, and quickly refusing one that is too large or too deep."""

import re
from pathlib import Path
from typing import BinaryIO

from dispatcher.common.errors import InvalidInput

MEBIBYTE = 1024 * 1024
MOST_KEY_PARTS = 32

_KEY_PART = r"""(?:[A-Za-z0-9_-]++|"(?:[^"\\\n]++|\\.)*+"|'[^'\n]*+')"""
_NEXT_PART = rf"[ \t]*+\.[ \t]*+{_KEY_PART}"
_LONG_KEY = rf"{_KEY_PART}(?:{_NEXT_PART}){{{MOST_KEY_PARTS}}}"
_BLOCK_OF_TEXT = r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{3,5}' r"|'''(?:[^']++|'(?!''))*+'{3,5}"
# Comments and texts are passed over whole, since they may hold any number of dots.
_UP_TO_LONG_KEY = (
    rf"(?:[^A-Za-z0-9_\"'#-]++|#.*+|{_BLOCK_OF_TEXT}|(?!{_LONG_KEY}){_KEY_PART})*+(?={_LONG_KEY})"
)


def read_file(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            return read_stream(file, repr(str(path)), limit)
    except OSError as error:
        raise InvalidInput(f"cannot read {str(path)!r}: {error.strerror}; check the path") from None


def read_stream(stream: BinaryIO, name: str, limit: int) -> bytes:
    content = stream.read(limit + 1)
    if len(content) > limit:
        raise InvalidInput(f"{name} is over the limit of {limit // MEBIBYTE} MiB; split it")
    return content


def refuse_long_keys(toml: str) -> None:
    """tomllib's time and memory grow with the square of the number of parts in a dotted key."""
    if toml.count(".") >= MOST_KEY_PARTS and (before := re.match(_UP_TO_LONG_KEY, toml)):
        line = toml.count("\n", 0, before.end()) + 1
        raise InvalidInput(
            f"line {line} has a key of more than {MOST_KEY_PARTS} dotted parts; "
            "flatten it, or put it in quotes"
        )
