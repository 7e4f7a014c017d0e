"""Registers the commands, and turns their errors into one line and an exit status."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from typer.core import TyperGroup

from consumers.cli import worker
from dispatcher.cli.commands import (
    apply,
    cancel_move_retry,
    changes,
    dead_letters,
    enqueue,
    export,
    import_,
    lists,
    migrate,
    next,
    pause,
    run,
    runs,
    simulate,
    token,
    web,
    why_doctor,
)
from dispatcher.cli.django_project import is_in_django_project, run_as_management_command
from dispatcher.cli.output import complain, say
from dispatcher.common.errors import DispatcherError, short_repr
from dispatcher.common.masking import masked
from dispatcher.handlers import framework
from dispatcher.process.variables import read_variables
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
        read_variables(self)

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


# `--help` lists them in this order.
app.command("apply")(apply.apply)
app.command("plan")(apply.plan)
app.command("export")(export.export)
app.command("run")(run.run)
app.command("worker", short_help="Run handlers for jobs that arrive from RabbitMQ.")(worker)
app.command("dev")(run.dev)
app.command("web")(web.web)
app.command("runs")(runs.runs)
app.command("jobs")(lists.jobs)
app.command("triggers")(lists.triggers)
app.command("calendars")(lists.calendars)
app.command("limits")(lists.limits)
app.command("feeds")(lists.feeds)
app.command("workers")(lists.workers)
app.command("changes")(changes.changes)
app.command("why")(why_doctor.why)
app.command("doctor")(why_doctor.doctor)
app.command("next")(next.next_)
app.command("simulate")(simulate.simulate)
app.command("enqueue")(enqueue.enqueue)
app.command("fire")(enqueue.fire)
app.command("backfill")(enqueue.backfill)
app.command("pause")(pause.pause)
app.command("resume")(pause.resume)
app.command("pauses")(pause.pauses)
app.command("cancel")(cancel_move_retry.cancel)
app.command("move")(cancel_move_retry.move)
app.command("retry")(cancel_move_retry.retry)
app.command("remove")(apply.remove)
app.command("migrate")(migrate.migrate)
app.add_typer(dead_letters.commands, name="dead-letters")
app.add_typer(import_.commands, name="import")
app.add_typer(token.commands, name="token")
