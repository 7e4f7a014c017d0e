"""The file to import from."""

from pathlib import Path
from typing import BinaryIO

from consumers.errors import InvalidInput
from dispatcher.definitions.calendar import MEBIBYTE

MAX_SOURCE_BYTES = 4 * MEBIBYTE


def read_source(name: str, stdin: BinaryIO) -> bytes:
    """The content of a file, or of standard input for "-"."""
    try:
        if name == "-":
            content = stdin.read(MAX_SOURCE_BYTES + 1)
        else:
            with Path(name).open("rb") as file:
                content = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot be read: {error.strerror}; check the path") from None
    if len(content) > MAX_SOURCE_BYTES:
        raise InvalidInput(f"over the limit of {MAX_SOURCE_BYTES // MEBIBYTE} MiB; split it")
    return content
