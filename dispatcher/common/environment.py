"""Reads a setting from its environment variable, or from the file that NAME_FILE names."""

import os

from dispatcher.common.errors import InvalidInput, short_repr

_MAX_CHARACTERS = 64 * 1024


def variable(name: str) -> str | None:
    """An empty variable counts as not set. An empty file is a secret that failed to arrive."""
    value, path = os.environ.get(name), os.environ.get(f"{name}_FILE")
    if not path:
        return value or None
    if value:
        raise InvalidInput(f"{name} and {name}_FILE are both set; remove one")
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + 1)
    except OSError as error:
        # The path is shown only if it looks like one, since it may be the secret itself.
        shown = short_repr(path) if os.path.isdir(os.path.dirname(path)) else "a file"
        problem = f"names {shown}, which cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        problem = "names a file that is not UTF-8"
    else:
        if text.strip() and len(text) <= _MAX_CHARACTERS:
            return text.strip()
        problem = f"names a file that is {'over 64 KiB' if text.strip() else 'empty'}"
    raise InvalidInput(f"{name}_FILE {problem}; give the path of a file that holds only the value")
