"""The `pause`, `resume` and `pauses` commands."""

from datetime import UTC
from typing import Annotated, Literal

import typer

from dispatcher.cli.options import Db, DryRun, Json, Timezone, open_scheduler
from dispatcher.cli.output import answer, pause_text, print_listing, time_text
from dispatcher.cli.tables import Table
from dispatcher.diagnosis.wording import counted
from dispatcher.operations.records import Pause

_MOST_NAMED = 20

Selector = Annotated[str, typer.Argument(metavar="KEY", help="A key, 'group/*', tag:NAME or '*'.")]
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
    dry_run: DryRun = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Pause jobs and triggers.

    Fires during the pause are skipped, on record. A paused job's enqueued runs wait.
    A pause with another reason is another pause, and none cuts another short.

    Example: dispatcher pause 'ops/*' --reason 'disk swap' --for 2h
    """
    with open_scheduler(db) as scheduler:
        made = scheduler.pause(
            selector, kind=kind, reason=reason, duration=duration, dry_run=dry_run
        )
    verb = "would be " * dry_run
    lines = [f"{_subject(each)}: {verb}{pause_text(each)}{_extent(each)}" for each in made]
    if warning := made[0].warning:
        lines.append(f"Warning: {warning}")
    answer(as_json, made, *lines)


def resume(
    selector: Selector,
    reason: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Lift the pause with this reason; '' is for none."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Lift every pause that was made with this KEY.")
    ] = False,
    kind: Kind = None,
    dry_run: DryRun = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Lift a pause that was made with this KEY, and name those that remain.

    The fires that it skipped stay skipped; `dispatcher backfill --missing` runs them.

    Example: dispatcher resume 'ops/*' --reason 'disk swap'
    """
    with open_scheduler(db) as scheduler:
        resumed = scheduler.resume(
            selector, kind=kind, reason=reason, all=everything, dry_run=dry_run
        )
    verb = "would be " * dry_run
    lines = [
        f"{_subject(each)}: {verb}resumed{f' ({each.reason})' * bool(each.reason)}{_extent(each)}"
        for each in resumed.lifted
    ]
    lines += [f"trigger {key}: {verb}scheduled again" for key in resumed.revived]
    if not lines:
        lines = [
            f"{selector} {'has no pause of its own' if resumed.remaining else 'was not paused'}."
        ]
    for each in resumed.remaining[:_MOST_NAMED]:
        lines.append(f"Still held by {_subject(each)}, {pause_text(each)}; resume that to go on.")
    if (rest := len(resumed.remaining) - _MOST_NAMED) > 0:
        lines.append(f"`dispatcher pauses` lists {rest:,} more.")
    answer(as_json, [resumed], *lines)


def pauses(zone: Timezone = None, db: Db = None, as_json: Json = False) -> None:
    """List the pauses that are in force.

    Example: dispatcher pauses
    """
    zone = zone or UTC

    def row(each: Pause) -> list[str]:
        matches = counted(each.matches or 0, each.kind)
        until = time_text(each.until, zone) if each.until else "resumed"
        return [each.selector, matches, time_text(each.paused_at, zone), until, each.reason or ""]

    table = Table(["KEY", "MATCHES", f"SINCE ({zone})", "UNTIL", "REASON"])
    with open_scheduler(db) as scheduler:
        print_listing(as_json, filter(None, [scheduler.pauses()]), table, row, "Nothing is paused.")


def _subject(pause: Pause) -> str:
    return f"{pause.kind} {pause.selector}"


def _extent(pause: Pause) -> str:
    is_key = "*" not in pause.selector and not pause.selector.startswith("tag:")
    return "" if is_key else f"; it matches {counted(pause.matches or 0, pause.kind)}"
