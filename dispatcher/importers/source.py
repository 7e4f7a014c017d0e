"""Reads the file, or the standard input, that an importer is given."""

from pathlib import Path
from typing import BinaryIO

from dispatcher.definitions.read_file import MEBIBYTE, read_file, read_stream

MAX_SOURCE_BYTES = 4 * MEBIBYTE


def read_source(name: str, stdin: BinaryIO) -> bytes:
    """The content of a file, or of standard input for "-"."""
    if name == "-":
        return read_stream(stdin, "standard input", MAX_SOURCE_BYTES)
    return read_file(Path(name), MAX_SOURCE_BYTES)
