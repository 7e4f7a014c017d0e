"""The command that prints the stored definitions as a schedule file."""

import sys
import tomllib
from typing import Annotated

import tomli_w
import typer

from dispatcher.cli.options import Db, open_scheduler
from dispatcher.cli.output import note, say
from dispatcher.common.masking import masked
from dispatcher.definitions.tagged_values import MASKED_TAG


def export(
    source: Annotated[
        str | None, typer.Option("--source", metavar="NAME", help="Only this source's definitions.")
    ] = None,
    db: Db = None,
) -> None:
    """Print the stored definitions as a schedule file.

    It applies as no change. A file or a pipe gets any secrets in it, but a terminal does not.

    Example: dispatcher export > schedule.toml
    """
    with open_scheduler(db) as scheduler:
        text = scheduler.export(source)
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(text.encode())
        return
    shown = _without_secrets(text)
    for line in shown.removesuffix("\n").split("\n"):
        say(line)
    if shown != text:
        note("Secrets are masked, so this cannot be applied. `dispatcher export > FILE` has them.")


def _without_secrets(text: str) -> str:
    document, has_secret = tomllib.loads(text), False
    # Only options are masked, because a job's key, such as "reset-password", is no secret's name.
    for section in document.keys() - {"source", "owners"}:
        for options in document[section].values():
            for name, value in options.items():
                if (shown := masked(value)) != value:
                    options[name], has_secret = {MASKED_TAG: shown}, True
    return tomli_w.dumps(document) if has_secret else text
