"""Reads the file, or the standard input, that an importer is given."""

import os
import re
from pathlib import Path
from typing import BinaryIO

from dispatcher.common.errors import InvalidInput
from dispatcher.definitions.read_file import MEBIBYTE, read_file, read_stream

MAX_SOURCE_BYTES = 4 * MEBIBYTE


def read_source(name: str, stdin: BinaryIO) -> bytes:
    """The content of a file, or of standard input for "-"."""
    if name == "-":
        return read_stream(stdin, "standard input", MAX_SOURCE_BYTES)
    if re.search("[@=]|://", name) and not os.path.exists(name):
        # A connection string of any shape may hold a password, so the text is not repeated.
        raise InvalidInput(
            "there is no such file; give a path or, to `import quartz`, a URL such as "
            "postgresql://USER@HOST/DATABASE"
        )
    return read_file(Path(name), MAX_SOURCE_BYTES)
