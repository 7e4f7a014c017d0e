"""Draws the progress of a run that a command waits for."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dispatcher.common.errors import DispatcherError
from dispatcher.process.logs import terminal_safe
from dispatcher.scheduler.run_handle import Run


@contextmanager
def progress_bar(run: Run) -> Iterator[None]:
    """Show a bar on standard error, if that is a terminal, and erase it at the end."""

    def draw() -> RenderableType:
        # The wait itself reports any trouble with the store.
        with suppress(DispatcherError):
            if progress := run.record().progress:
                line = Table.grid(padding=(0, 1))
                line.add_column(min_width=20)
                line.add_column(no_wrap=True, max_width=max(console.width - 22, 10))
                text = Text(terminal_safe(" ".join(str(progress).split())))
                line.add_row(ProgressBar(progress.total or None, progress.done, width=20), text)
                return line
        return ""

    console = Console(stderr=True)
    if not console.is_terminal:
        yield
        return
    with Live(console=console, get_renderable=draw, transient=True, redirect_stdout=False):
        yield
