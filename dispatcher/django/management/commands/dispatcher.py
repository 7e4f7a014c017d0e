"""`manage.py dispatcher`: the `dispatcher` command, with Django's settings filled in."""

import argparse
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import format_duration
from dispatcher.django.settings import read_settings


class Command(BaseCommand):
    help = "Runs a scheduler, a worker or any other `dispatcher` command on this project's store."

    def run_from_argv(self, argv: list[str]) -> None:
        # The options, such as --help and --version, are not for Django's parser. It has already
        # acted on --settings and --pythonpath.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        parser.add_argument("--skip-checks", action="store_true")
        own, rest = parser.parse_known_args(argv[2:])
        # The checks import the project's code, and --reload has to outlast a mistake in that.
        skipping = ["--skip-checks"] if own.skip_checks or "--reload" in rest else []
        super().run_from_argv([*argv[:2], *skipping, "--", *rest])

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, help="As for `dispatcher`.")

    def handle(self, *args: str, **options: Any) -> None:
        from dispatcher.cli.app import app
        from dispatcher.cli.output import allow_any_text

        allow_any_text()
        with _settings_as_variables(), redirect_stdout(options.get("stdout") or sys.stdout):
            try:
                app(list(args[args[:1] == ("--",) :]), prog_name="manage.py dispatcher")
            except SystemExit as ending:
                if ending.code:
                    raise


@contextmanager
def _settings_as_variables() -> Iterator[None]:
    """Settings come before the environment here, as they do in the application."""
    try:
        given = read_settings()
        retentions = given.retentions()
    except InvalidInput as error:
        raise CommandError(str(error)) from None
    values = {
        "DISPATCHER_BROKER": given.broker,
        "DISPATCHER_NAMESPACE": given.namespace,
        **{f"DISPATCHER_{key}": format_duration(kept) for key, kept in retentions.items()},
    }
    values = {"DISPATCHER_DB": None} | {name: value for name, value in values.items() if value}
    before = _set_variables(values | {f"{name}_FILE": None for name in values})
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> dict[str, str | None]:
    """Set or remove environment variables, and return what they were."""
    before = {name: os.environ.pop(name, None) for name in values}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    return before
