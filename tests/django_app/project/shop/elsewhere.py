"""Only the URLs import this module."""

from consumers import handler


@handler
def hidden():
    return "found"
