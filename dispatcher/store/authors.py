"""Who is making a change, and from where, for the change log."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

from dispatcher.common.values import readable


class Author(NamedTuple):
    who: str
    origin: str


_current: ContextVar[Author | None] = ContextVar("dispatcher_author", default=None)


def current_author() -> Author:
    return _current.get() or local_author("Python")


@contextmanager
def acting_as(author: Author) -> Iterator[None]:
    """Log the changes that this thread or task makes under this author."""
    before = _current.set(author)
    try:
        yield
    finally:
        _current.reset(before)


@cache
def local_author(program: str) -> Author:
    """This process's user and host. `program` is its kind, such as "command line"."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has a number and no name.
        user = f"uid {os.getuid()}"
    return Author(readable(user, 200), readable(f"{program} on {socket.gethostname()}", 200))
