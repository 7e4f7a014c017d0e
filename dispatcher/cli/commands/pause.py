"""The `pause` and `resume` commands."""

from typing import Annotated, Literal

import typer

from dispatcher.cli.options import Db, Json, open_scheduler
from dispatcher.cli.output import answer, pause_text
from dispatcher.operations.records import Pause

Selector = Annotated[str, typer.Argument(metavar="KEY", help="A key, 'group/*' or tag:NAME.")]
Kind = Annotated[
    Literal["job", "trigger"] | None,
    typer.Option(
        "--kind", metavar="KIND", case_sensitive=False, help="job or trigger. Default: both."
    ),
]


def pause(
    selector: Selector,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Kept on record with each skipped fire.")
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option("--for", "--duration", metavar="DURATION", help="Resume after this long."),
    ] = None,
    kind: Kind = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Pause jobs and triggers.

    Fires during the pause are skipped, on record. A paused job's enqueued runs wait.

    Example: dispatcher pause 'ops/*' --reason 'disk swap' --for 2h
    """
    with open_scheduler(db) as scheduler:
        pauses = scheduler.pause(selector, kind=kind, reason=reason, duration=duration)
    answer(as_json, pauses, *(f"{_subject(each)}: {pause_text(each)}" for each in pauses))


def resume(selector: Selector, kind: Kind = None, db: Db = None, as_json: Json = False) -> None:
    """Lift a pause.

    The fires that it skipped stay skipped; `dispatcher backfill` runs them.

    Example: dispatcher resume 'ops/*'
    """
    with open_scheduler(db) as scheduler:
        resumed = scheduler.resume(selector, kind=kind)
    lines = [f"{_subject(each)}: resumed" for each in resumed.lifted]
    lines += [f"trigger {key}: scheduled again" for key in resumed.revived]
    for each in resumed.remaining:
        lines.append(f"Still held by {_subject(each)}, {pause_text(each)}; resume that to go on.")
    answer(as_json, [resumed], *lines or [f"{selector} was not paused."])


def _subject(pause: Pause) -> str:
    return f"{pause.kind} {pause.selector}"
