"""Delays: exchanges whose messages are stored, as runs of one job, until they are due."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from dispatcher.common.errors import InvalidInput, refuse_unknown, short_repr
from dispatcher.common.keys import parse_run_key
from dispatcher.common.models import about
from dispatcher.common.times import to_micros
from dispatcher.protocol.topology import checked_name

DELAYS_GROUP = "delays"

_JOB_OPTIONS = ("description", "tags", "rate_limit")
DELAY_OPTIONS = ("forward_to", *_JOB_OPTIONS)
_LAST_INSTANT = to_micros(datetime.fromisoformat("9999-01-01T00:00:00Z"))
# A smaller number is probably in seconds: this is 1973 in milliseconds, and 5138 in seconds.
_SMALLEST_EPOCH_MILLISECONDS = 10**11


def delay_job(name: str, fields: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the key and fields of the job that stands for a `[delays."NAME"]` entry."""
    name = _exchange_name(name.strip())
    with about(f"delay {name!r}"):
        refuse_unknown(fields, DELAY_OPTIONS)
        target = fields.get("forward_to")
        if not isinstance(target, str):
            found = "missing" if target is None else short_repr(target)
            raise InvalidInput(f"forward_to is {found}; name the exchange that gets the messages")
        if target.strip() == name:
            raise InvalidInput(
                "forward_to names the delay itself, so messages would circle for ever; "
                "name the exchange that your queues are bound to"
            )
    options = {option: fields[option] for option in _JOB_OPTIONS if option in fields}
    publish = {"format": "forward", "exchange": target}
    return f"{DELAYS_GROUP}/{name}", {"publish": publish, **options}


def delay_name(job_key: str) -> str:
    """The exchange that producers publish to, for a job whose format is `forward`."""
    return _exchange_name(job_key.removeprefix(f"{DELAYS_GROUP}/"))


def _exchange_name(name: str) -> str:
    if checked_name(name, "delay").startswith("amq."):
        raise InvalidInput(f"delay {name!r} has a name that RabbitMQ reserves; choose another")
    return name


def key_and_action(headers: Mapping[str, Any]) -> tuple[str | None, bool]:
    """Return a message's key, if it has one, and whether it cancels that key's run."""
    key, action = headers.get("dispatcher-key"), headers.get("dispatcher-action")
    if key is not None:
        with about("header dispatcher-key"):
            key = parse_run_key(key.decode(errors="surrogateescape") if type(key) is bytes else key)
    if action is not None and _text(action).lower() != "cancel":
        raise InvalidInput(
            f'dispatcher-action is {short_repr(action)}; send "cancel", or leave it out'
        )
    if action is not None and key is None:
        raise InvalidInput("a cancel needs the header dispatcher-key, to say what it cancels")
    return key, action is not None


def due_at(headers: Mapping[str, Any], now: int) -> int | None:
    """Return the time, `now` or later, that a message asks for, if it asks for one."""
    if (instant := headers.get("x-deliver-at")) is not None:
        due = _instant(instant)
    elif (delay := headers.get("x-delay")) is not None:
        if (milliseconds := _number(delay)) is None:
            raise InvalidInput(f"x-delay is {short_repr(delay)}; give a number of milliseconds")
        due = now + math.ceil(milliseconds * 1000)
    else:
        return None
    if due > _LAST_INSTANT:
        raise InvalidInput("the message is due after the year 9998; give its time in milliseconds")
    return max(due, now)


def _instant(value: object) -> int:
    if (number := _number(value)) is not None:
        if number >= _SMALLEST_EPOCH_MILLISECONDS:
            return math.ceil(number * 1000)
    else:
        try:
            instant = value if isinstance(value, datetime) else datetime.fromisoformat(_text(value))
            if instant.utcoffset() is not None:
                return to_micros(instant)
        except ValueError:
            pass
    raise InvalidInput(
        f"x-deliver-at is {short_repr(value)}; give milliseconds since 1970, "
        'or a time with its offset, such as "2027-01-01T09:00:00Z"'
    )


def _number(value: object) -> Decimal | None:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return Decimal(value) if math.isfinite(value) else None
    text = _text(value)
    return Decimal(text) if re.fullmatch(r"[+-]?[0-9]{1,30}(\.[0-9]{1,30})?", text) else None


def _text(value: object) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return text.strip() if isinstance(text, str) else ""
