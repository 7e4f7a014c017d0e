"""Messages for other people's consumers, and their replies. Nothing here does I/O."""

from dispatcher.formats.delayed_message import hold
from dispatcher.formats.delays import DELAYS_GROUP, delay_job, delay_name, due_at
from dispatcher.formats.publish import Publish
from dispatcher.formats.rendering import Envelope, check_data, render
from dispatcher.formats.replies import read_reply

__all__ = [
    "DELAYS_GROUP",
    "Envelope",
    "Publish",
    "check_data",
    "delay_job",
    "delay_name",
    "due_at",
    "hold",
    "read_reply",
    "render",
]
