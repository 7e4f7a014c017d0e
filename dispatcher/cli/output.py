"""Printing. Users' text stays text: it is never read as markup, nor acted on by a terminal."""

import json
import sys
from datetime import UTC, datetime, tzinfo

from dispatcher.cli.tables import room, wrapped
from dispatcher.common.masking import masked
from dispatcher.operations.as_json import to_plain
from dispatcher.operations.records import Pause
from dispatcher.process.logs import terminal_safe


def say(line: str = "") -> None:
    print(terminal_safe(line), flush=True)


def say_wrapped(lead: str, text: str) -> None:
    """Prose that fits the terminal, with its later lines starting under its first."""
    for line in wrapped(text, max(room() - len(lead), 20)):
        say(f"{lead}{line}")
        lead = " " * len(lead)


def note(line: str) -> None:
    """An aside, on standard error, so that it stays out of pipes."""
    print(terminal_safe(line), file=sys.stderr, flush=True)


def complain(message: str) -> None:
    note(f"error: {masked(message)}".replace("\n", " "))


def print_json(*records: object) -> None:
    """One object a line. Nothing is masked: programs need the real values."""
    for record in records:
        print(json.dumps(to_plain(record), allow_nan=False))
    sys.stdout.flush()


def print_fields(fields: dict[str, object]) -> None:
    """Names and values, one pair a line, leaving out those with no value."""
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    width = max(map(len, given)) + 1
    for name, value in given.items():
        say_wrapped(f"{name + ':':<{width}} ", str(value))


def value_text(value: object) -> str:
    """Data, state or a result, for people: JSON on one line, with secrets masked."""
    return json.dumps(masked(to_plain(value)), ensure_ascii=False)


def time_text(instant: datetime | None, zone: tzinfo | None = None) -> str:
    """To the second, in `zone` or UTC. The caller names the zone."""
    return "" if instant is None else f"{instant.astimezone(zone or UTC):%Y-%m-%d %H:%M:%S}"


def fire_text(instant: datetime) -> str:
    """In the instant's own zone, with its weekday: "Mon 2027-01-04 23:30:00 EST"."""
    fraction = f".{instant.microsecond // 1000:03}" if instant.microsecond else ""
    return f"{instant:%a %Y-%m-%d %H:%M:%S}{fraction} {instant:%Z}"


def second_text(instant: datetime, zone: tzinfo | None) -> str:
    """Like `fire_text`, but in `zone` or UTC, and without the fraction of a second."""
    return fire_text(instant.replace(microsecond=0).astimezone(zone or UTC))


def pause_text(pause: Pause) -> str:
    until = f" until {time_text(pause.until)} UTC" if pause.until else ""
    return f"paused{until}{f' ({pause.reason})' if pause.reason else ''}"


def clipped(text: str, limit: int = 72) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
