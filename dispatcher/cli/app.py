"""Runs a command, and turns its errors into one line and an exit status."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, cast

import typer
from typer.core import TyperGroup

from dispatcher.cli.command_list import SUMMARIES, CommandList
from dispatcher.cli.django_project import is_in_django_project, run_as_management_command
from dispatcher.cli.output import complain, say
from dispatcher.common.errors import DispatcherError, short_repr
from dispatcher.common.masking import masked
from dispatcher.handlers import framework
from dispatcher.store.authors import acting_as, local_author

# The base class of Typer's errors, which is Click's own in older versions of Typer.
_TyperError: Any = typer.BadParameter.__mro__[-len(Exception.__mro__) - 1]


@contextmanager
def _one_line_errors(command: str) -> Iterator[None]:
    try:
        yield
    except DispatcherError as error:
        complain(str(error))
        raise typer.Exit(1) from None
    except _TyperError as error:
        from pydantic import ValidationError

        path = getattr(getattr(error, "ctx", None), "command_path", command)
        message = " ".join(error.format_message().split())
        if isinstance(cause := error.__cause__, ValidationError):
            given = short_repr(masked(cause.errors()[0]["input"]))
            message = message.replace("Invalid value", f"Invalid value {given}", 1)
        complain(f"{message} (see `{path} --help`)")
        raise typer.Exit(error.exit_code) from None


class _Commands(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = cast(Any, CommandList())

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(SUMMARIES)

    def main(self, args: Any = None, *others: Any, **options: Any) -> Any:
        if framework.current is None and is_in_django_project():
            return run_as_management_command(sys.argv[1:] if args is None else args)
        return super().main(args, *others, **options)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _one_line_errors(ctx.command_path):
            return super().parse_args(ctx, args or ["--help"])

    def invoke(self, ctx: Any) -> Any:
        with _one_line_errors(ctx.command_path), acting_as(local_author("command line")):
            return super().invoke(ctx)


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    rich_markup_mode=None,
    # Typer's own tracebacks can show local variables, such as a URL with its password.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"dispatcher {version('dispatcher-mq')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Quartz-style job scheduling for Python and RabbitMQ.

    \b
    Example:
      dispatcher apply schedule.toml
      dispatcher run &
      dispatcher worker jobs &
      dispatcher runs
    """
