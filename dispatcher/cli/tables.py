"""Prints tables. A pipe gets one line for each row, and a narrow terminal gets folded rows."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import typer
from rich.cells import cell_len

from dispatcher.process.logs import terminal_safe

_GAP = "  "
_INDENT = "    "
_NARROWEST_PROSE = 20
_STATE_COLOURS = {
    **dict.fromkeys(("succeeded", "delivered", "active", "ready", "reading"), "green"),
    **dict.fromkeys(("failed", "set_aside", "problem"), "red"),
    **dict.fromkeys(
        ("skipped", "cancelled", "paused", "unscheduled", "standby", "draining", "full", "unread"),
        "yellow",
    ),
}

Row = Sequence[object]


class Table:
    """Prints rows a page at a time, under one header.

    Where they don't fit, the column `prose` (by default the last) wraps, and any columns after it
    move to a line beneath, each after its name.
    """

    def __init__(self, headers: Sequence[str], prose: str | None = None) -> None:
        self.count = 0
        self._headers = list(headers)
        self._prose = self._headers.index(prose) if prose else len(headers) - 1
        self._widths = [cell_len(header) for header in headers]
        self._limit = output_width()

    def print(self, rows: Iterable[Row]) -> None:
        page = [[_cell(value) for value in row] for row in rows]
        if not page:
            return
        columns = zip(self._widths, *page, strict=True)
        self._widths = [max(width, *map(cell_len, cells)) for width, *cells in columns]
        lines = [line for row in page for line in self._lines(row)]
        if not self.count:
            lines.insert(0, typer.style(self._lines(self._headers)[0], bold=True))
        self.count += len(page)
        # This drops the colours when the output is not a terminal.
        typer.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)

    def _lines(self, row: list[str]) -> list[str]:
        if self._span(len(row)) - len(_GAP) <= self._limit:
            return [self._aligned(row).rstrip()]
        kept, margin = self._prose, self._span(self._prose)
        if self._limit - margin >= _NARROWEST_PROSE:
            first, *more = wrapped(row[kept], self._limit - margin) or [""]
            lines = [self._aligned(row[:kept]) + first, *(" " * margin + line for line in more)]
            kept += 1
        else:
            while kept > 1 and self._span(kept) - len(_GAP) > self._limit:
                kept -= 1
            lines = [self._aligned(row[:kept])]
        pairs = zip(self._headers[kept:], row[kept:], strict=True)
        labelled = _GAP.join(f"{header.lower()}: {cell}" for header, cell in pairs if cell)
        rest = wrapped(labelled, self._limit - len(_INDENT))
        beneath = [_INDENT + typer.style(line, dim=True) for line in rest]
        return [*(line.rstrip() for line in lines), *beneath]

    def _span(self, columns: int) -> int:
        return sum(self._widths[:columns]) + columns * len(_GAP)

    def _aligned(self, cells: list[str]) -> str:
        line = ""
        for header, width, cell in zip(self._headers, self._widths, cells, strict=False):
            colour = _STATE_COLOURS.get(cell) if header == "STATE" else None
            line += typer.style(cell, fg=colour) if colour else cell
            line += " " * (width - cell_len(cell)) + _GAP
        return line


def print_table(headers: Sequence[str], rows: Iterable[Row], prose: str | None = None) -> None:
    Table(headers, prose).print(rows)


def output_width() -> int:
    """Return the width of the output. A pipe is unlimited, unless COLUMNS is set."""
    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    return shutil.get_terminal_size().columns if has_width else sys.maxsize


def _cell(value: object) -> str:
    return "" if value is None else terminal_safe(str(value).replace("\n", " ").replace("\t", " "))


def wrapped(text: str, width: int) -> list[str]:
    # Words stay whole, so that an id or a key can still be copied.
    return textwrap.wrap(text, max(width, 1), break_long_words=False, break_on_hyphens=False)
