"""The zone in which a viewer reads and types times: the one chosen, or else the browser's."""

from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from urllib.parse import unquote

from fastapi import Request

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import from_micros
from dispatcher.common.zones import parse_zone

CHOSEN = "dispatcher-zone"
# The pages' script sets this one.
_BROWSERS = "dispatcher-browser-zone"


def of(request: Request) -> tzinfo:
    for name in (CHOSEN, _BROWSERS):
        if text := request.cookies.get(name):
            with suppress(InvalidInput):
                return parse_zone(unquote(text))
    return UTC


def now(request: Request) -> datetime:
    """Return the store's time, in the viewer's zone."""
    with request.app.state.scheduler.store.read() as tx:
        return from_micros(tx.now).astimezone(of(request))
