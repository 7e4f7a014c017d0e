"""Asks before a command changes or discards many things."""

import sys

import typer

from dispatcher.common.errors import InvalidInput


def confirm(question: str, yes: bool) -> None:
    """Return only if the answer is yes. The question has the form "Make 3 runs?"."""
    if yes:
        return
    if not sys.stdin.isatty():
        action = f"{question[:1].lower()}{question[1:].removesuffix('?')}"
        raise InvalidInput(f"there is no terminal to ask at; add --yes to {action}")
    typer.confirm(question, abort=True, err=True)
