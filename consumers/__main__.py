"""`python -m consumers MODULE...` is `dispatcher worker MODULE...`."""

import typer

from consumers.cli import exit_with, worker
from dispatcher.common.errors import InvalidInput
from dispatcher.process.variables import read_variables

if __name__ == "__main__":
    # Typer's own tracebacks are off, because they can show variables such as the broker's URL.
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(worker)
    command = typer.main.get_command(app)
    read_variables(command)
    try:
        command(prog_name="python -m consumers")
    except InvalidInput as error:
        exit_with(error)
