"""Reads a stored job's queue and handler, without validating its other options."""

from typing import NamedTuple

from dispatcher.common.values import unpack
from dispatcher.protocol.scanning import UNREADABLE
from dispatcher.protocol.topology import DEFAULT_QUEUE


class Target(NamedTuple):
    """Both are None for a job that publishes to someone else, or that cannot be read."""

    queue: str | None = None
    handler: str | None = None


def target_of(packed_options: bytes) -> Target:
    try:
        options = unpack(packed_options)
    except UNREADABLE:
        return Target()
    if not isinstance(options, dict) or not options.get("handler"):
        return Target()
    return Target(options.get("queue", DEFAULT_QUEUE), options["handler"])
