"""The list of commands, and how any of them fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from typer.core import TyperGroup

from consumers.command import worker
from consumers.errors import DispatcherError, shown
from dispatcher.cli import (
    defining,
    diagnosing,
    enqueueing,
    history,
    importing,
    listing,
    pausing,
    previewing,
    running,
    simulating,
    steering,
    web,
)
from dispatcher.cli.output import complain, say
from dispatcher.masking import masked


@contextmanager
def _one_line_errors(command: str) -> Iterator[None]:
    try:
        yield
    except DispatcherError as error:
        complain(str(error))
        raise typer.Exit(1) from None
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", command)
        message = " ".join(error.format_message().split())
        if isinstance(cause := error.__cause__, ValidationError):
            given = shown(masked(cause.errors()[0]["input"]))
            message = message.replace("Invalid value", f"Invalid value {given}", 1)
        complain(f"{message} (see `{path} --help`)")
        raise typer.Exit(error.exit_code) from None


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _one_line_errors(ctx.command_path):
            return super().parse_args(ctx, args or ["--help"])

    def invoke(self, ctx: Any) -> Any:
        with _one_line_errors(ctx.command_path):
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


# `--help` lists them in this order.
app.command("apply")(defining.apply)
app.command("plan")(defining.plan)
app.command("run")(running.run)
app.command("worker", short_help="Run handlers for jobs that arrive from RabbitMQ.")(worker)
app.command("dev")(running.dev)
app.command("web")(web.web)
app.command("runs")(history.runs)
app.command("jobs")(listing.jobs)
app.command("triggers")(listing.triggers)
app.command("calendars")(listing.calendars)
app.command("workers")(listing.workers)
app.command("why")(diagnosing.why)
app.command("doctor")(diagnosing.doctor)
app.command("next")(previewing.next_)
app.command("simulate")(simulating.simulate)
app.command("enqueue")(enqueueing.enqueue)
app.command("fire")(enqueueing.fire)
app.command("backfill")(enqueueing.backfill)
app.command("pause")(pausing.pause)
app.command("resume")(pausing.resume)
app.command("cancel")(steering.cancel)
app.command("move")(steering.move)
app.command("retry")(steering.retry)
app.command("remove")(defining.remove)
app.command("migrate")(defining.migrate)
app.add_typer(importing.commands, name="import")
