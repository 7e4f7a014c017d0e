"""Callbacks round a fork, on the systems that have one."""

import os
from collections.abc import Callable


def register_at_fork(**callbacks: Callable[[], object]) -> None:
    """Call `os.register_at_fork`, which Windows lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**callbacks)
