"""Prints lines, fields and JSON, so that a terminal never acts on users' text."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from io import TextIOWrapper
from typing import TYPE_CHECKING, Any

from dispatcher.cli.tables import Row, Table, output_width, wrapped
from dispatcher.common.masking import masked
from dispatcher.operations.as_json import to_plain
from dispatcher.process.logs import terminal_safe

if TYPE_CHECKING:
    from dispatcher.operations.records import Pause


def allow_any_text() -> None:
    """Write UTF-8 to files and pipes. On a terminal, escape what its encoding lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def say(line: str = "") -> None:
    print(terminal_safe(line), flush=True)


def say_wrapped(lead: str, text: str) -> None:
    """Print `lead`, then `text` wrapped to the terminal and indented to the width of `lead`."""
    for line in wrapped(text, max(output_width() - len(lead), 20)):
        say(f"{lead}{line}")
        lead = " " * len(lead)


def note(line: str) -> None:
    """Print a remark on standard error, so that it stays out of pipes."""
    print(terminal_safe(line), file=sys.stderr, flush=True)


def complain(message: str) -> None:
    note(f"error: {masked(message)}".replace("\n", " "))


def print_json(*records: object) -> None:
    """Print one object a line. Nothing is masked, because programs need the real values."""
    for record in records:
        print(json.dumps(to_plain(record), allow_nan=False))
    sys.stdout.flush()


def answer(as_json: bool, records: Iterable[object], *lines: str) -> None:
    """Print a command's result: the records with --json, and otherwise the lines."""
    if as_json:
        print_json(*records)
    else:
        for line in lines:
            say(line)


def print_listing(
    as_json: bool,
    pages: Iterable[Sequence[Any]],
    table: Table,
    row: Callable[[Any], Row],
    empty: str,
) -> None:
    """Print records a page at a time, as JSON or in `table`. With no records, remark `empty`."""
    for page in pages:
        if as_json:
            print_json(*page)
        else:
            table.print(map(row, page))
    if not as_json and not table.count:
        note(empty)


def print_fields(fields: dict[str, object]) -> None:
    """Print one name and value a line, leaving out the names that have no value."""
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    width = max(map(len, given)) + 1
    for name, value in given.items():
        say_wrapped(f"{name + ':':<{width}} ", str(value))


def value_text(value: object) -> str:
    """Format data, state or a result as one line of JSON, with secrets masked."""
    return json.dumps(masked(to_plain(value)), ensure_ascii=False)


def time_text(instant: datetime | None, zone: tzinfo | None = None) -> str:
    """Format a time for a table, in `zone` or UTC. The table's header names the zone."""
    return "" if instant is None else f"{instant.astimezone(zone or UTC):%Y-%m-%d %H:%M:%S}"


def fire_text(instant: datetime) -> str:
    """Format a time in its own zone, as in "Mon 2027-01-04 23:30:00 EST"."""
    fraction = f".{instant.microsecond // 1000:03}" if instant.microsecond else ""
    return f"{instant:%a %Y-%m-%d %H:%M:%S}{fraction} {instant:%Z}"


def second_text(instant: datetime, zone: tzinfo | None) -> str:
    """Like `fire_text`, but in `zone` or UTC, and without the fraction of a second."""
    return fire_text(instant.replace(microsecond=0).astimezone(zone or UTC))


def pause_text(pause: "Pause") -> str:
    until = f" until {time_text(pause.until)} UTC" if pause.until else ""
    return f"paused{until}{f' ({pause.reason})' if pause.reason else ''}"


def clipped(text: str, limit: int = 72) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
