"""Reading users' files, and refusing one that is too large without reading it all."""

from pathlib import Path
from typing import BinaryIO

from dispatcher.common.errors import InvalidInput

MEBIBYTE = 1024 * 1024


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
