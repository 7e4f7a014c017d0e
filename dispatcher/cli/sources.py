"""The schedule file and the modules that a command is given."""

from pathlib import Path
from typing import Annotated

import typer

from dispatcher.common.errors import InvalidInput
from dispatcher.definitions.schedule_file import Definitions

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE] [MODULE...]",
        help="A schedule file, modules with handlers in the current folder, or both.",
    ),
]


def split_sources(sources: list[str] | None, prune: bool) -> tuple[Path | None, list[str]]:
    """Return the schedule file, if the first argument is one, and the modules."""
    first, *rest = sources or [""]
    path = Path(first)
    is_module = path.suffix == ".py" or path.is_dir() or not (path.exists() or "/" in first)
    if not is_module or path.suffix.lower() == ".toml":
        return path, rest
    if prune:
        raise InvalidInput("--prune is for a schedule file; give one first, or leave --prune out")
    return None, sources or []


def read_file(file: Path, prune: bool) -> Definitions:
    wanted = Definitions.read(file)
    # A failed template or download leaves an empty file, and pruning would stop every trigger.
    if prune and not any(wanted.keys().values()):
        raise InvalidInput(
            f"{file} defines nothing, so --prune would remove all that it ever defined; "
            "check the file, or use `dispatcher remove`"
        )
    return wanted
