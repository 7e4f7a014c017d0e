"""`python -m consumers MODULE...` is `dispatcher worker MODULE...`."""

import typer

from consumers.cli import worker

if __name__ == "__main__":
    # Typer's own tracebacks are off, because they can show variables such as the broker's URL.
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(worker)
    app(prog_name="python -m consumers")
