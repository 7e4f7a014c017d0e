"""Commands that change definitions: apply, plan and remove."""

import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from dispatcher.cli.confirming import confirm
from dispatcher.cli.options import Db, File, Json, Prune, Yes, open_scheduler
from dispatcher.cli.output import (
    clipped,
    fire_text,
    note,
    print_json,
    say,
    say_wrapped,
    time_text,
    value_text,
)
from dispatcher.common.errors import InvalidInput
from dispatcher.common.keys import Selector
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.diagnosis.wording import counted
from dispatcher.operations.apply.outcome import Applied, Change
from dispatcher.operations.apply.write import Progress
from dispatcher.process.options import require_handlers
from dispatcher.schedules import Schedule

_MOST_LISTED = 40
_BIG_FILE_BYTES = 200_000
_PLANNED = {
    "added": "add",
    "changed": "change",
    "removed": "remove",
    "moved": "move",
    "incomplete": "mend",
}

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE] [MODULE...]",
        help="A schedule file, modules with handlers in the current folder, or both.",
    ),
]
TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Take over the keys that another source owns.")
]
CancelRuns = Annotated[
    bool, typer.Option("--cancel-runs", help="Cancel the enqueued runs of a job that is removed.")
]


def apply(
    file: File,
    prune: Prune = False,
    take_over: TakeOver = False,
    cancel_runs: CancelRuns = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Store a file's jobs, triggers, calendars, limits, feeds and queues.

    All of it is applied, or none. What hasn't changed keeps its progress, so run this on every
    deploy. It creates the store if there is none.

    Example: dispatcher apply schedule.toml
    """
    is_big = file.is_file() and file.stat().st_size > _BIG_FILE_BYTES
    with _progress_bar(is_big and sys.stderr.isatty()) as progress, _no_cycle_collection():
        # The file is read first, so that a bad one leaves no empty store behind.
        wanted = read_file(file, prune)
        with open_scheduler(db, create=True) as scheduler:
            applied = scheduler.apply(
                wanted, prune=prune, take_over=take_over, cancel_runs=cancel_runs, progress=progress
            )
    if as_json:
        print_json(*applied.changes)
        _print_unpruned(applied, note)
    else:
        report_applied(applied, wanted)


@contextmanager
def _no_cycle_collection() -> Iterator[None]:
    """Pause the garbage collector, which would keep walking a big file's millions of objects."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def plan(
    sources: Sources = None,
    prune: Prune = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if the store differs, as in a CI job.")
    ] = False,
    take_over: TakeOver = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show what a file or modules would change, and change nothing.

    Each trigger that it touches comes with its next fires, before and after.

    Example: dispatcher plan schedule.toml --prune
    """
    file, modules = split_sources(sources, prune)
    if declared := bool(modules) or file is None:
        require_handlers(modules)
    with _no_cycle_collection(), open_scheduler(db) as scheduler:
        wanted = read_file(file, prune) if file else None
        if scheduler.store.exists():
            planned = scheduler.plan(wanted, prune=prune, declared=declared, take_over=take_over)
        else:
            with open_scheduler("memory", create=True) as empty:
                planned = empty.plan(wanted, prune=prune, declared=declared)
            note(f"There is no store at {scheduler.store.database.address}; apply would create it.")
    if as_json:
        print_json(*planned.changes)
        _print_unpruned(planned, note)
    else:
        _print_plan(planned, wanted)
    if check and (planned.changes or planned.unpruned):
        raise typer.Exit(1)


def _print_plan(planned: Applied, wanted: Definitions | None) -> None:
    for change in planned.changes:
        _print_change(_PLANNED[change.action], change)
        for edit in change.outside:
            author = f"{edit.who} ({edit.origin})" if edit.who else "someone"
            when = time_text(edit.changed_at, UTC)
            say(f"    {edit.action} outside the file by {author}, at {when} UTC")
        if change.action == "added":
            _print_origins(change)
        _print_fires(change)
    _print_unpruned(planned, say)
    _print_run_out(planned, wanted)
    counts = Counter(f"to {_PLANNED[change.action]}" for change in planned.changes)
    say(f"Plan: {_totals(counts, planned.unchanged)}.")
    if runs := sum(change.runs for change in planned.changes):
        say(
            f"It would cancel {counted(runs, 'run')}, so apply needs --cancel-runs. "
            "To keep the runs of a renamed job, give it renamed_from."
        )


def _print_unpruned(applied: Applied, write: Callable[[str], None]) -> None:
    for kind, key in applied.unpruned[:_MOST_LISTED]:
        write(f"{kind} {key} is no longer in the file, and stays in force; --prune removes it")
    if (more := len(applied.unpruned) - _MOST_LISTED) > 0:
        write(f"... and {more:,} more; `dispatcher plan FILE --prune` lists every one")


def remove(
    kind: Annotated[
        Literal["job", "trigger", "calendar", "limit", "feed"],
        typer.Argument(
            metavar="KIND", case_sensitive=False, help="job, trigger, calendar, limit or feed."
        ),
    ],
    selector: Annotated[str, typer.Argument(metavar="KEY", help="A key, 'group/*' or tag:NAME.")],
    cancel_runs: CancelRuns = False,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Remove or edit other sources' triggers of a job.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be removed, and change nothing.")
    ] = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Remove jobs, triggers, a calendar, a limit or a feed.

    A job takes its triggers with it. If it has enqueued runs, it needs --cancel-runs. History
    stays. At a terminal, a selector's matches are counted first, and you are asked.

    Example: dispatcher remove trigger ops/nightly
    """
    with open_scheduler(db) as scheduler:
        removers: dict[str, Callable[..., Applied]] = {
            "job": partial(scheduler.remove_job, cancel_runs=cancel_runs, take_over=take_over),
            "trigger": scheduler.remove_trigger,
            "calendar": scheduler.remove_calendar,
            "limit": scheduler.remove_limit,
            "feed": scheduler.remove_feed,
        }
        is_many = kind in ("job", "trigger") and Selector.parse(selector).by != "key"
        if is_many and sys.stdin.isatty() and not (yes or dry_run):
            found = removers[kind](selector, dry_run=True)
            # A removal that will be refused needs no question.
            if found.changes and (cancel_runs or not any(each.runs for each in found.changes)):
                confirm(f"Remove {_removed(found)}?", yes)
        removed = removers[kind](selector, dry_run=dry_run)
    if as_json:
        print_json(*removed.changes)
        return
    for change in removed.changes:
        _print_change(_PLANNED[change.action] if dry_run else change.action, change)
        _print_notes(change.notes)
    if dry_run:
        say(f"That would remove {_removed(removed)}.")
    elif is_many:
        note(f"Removed {_removed(removed)}.")


def _removed(applied: Applied) -> str:
    counts = Counter(each.kind for each in reversed(applied.changes) if each.action == "removed")
    text = " and ".join(counted(count, kind) for kind, count in counts.items()) or "nothing"
    runs = sum(each.runs for each in applied.changes)
    return f"{text}, cancelling {counted(runs, 'run')}" if runs else text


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


def report_applied(
    applied: Applied, wanted: Definitions, declared: Mapping[str, Schedule] | None = None
) -> None:
    schedules = {**(declared or {}), **{each.key: each.schedule for each in wanted.triggers}}
    now = datetime.now(UTC)
    for change in applied.changes[:_MOST_LISTED]:
        schedule = schedules.get(change.key) if change.kind == "trigger" else None
        _print_change(change.action, change)
        if schedule is not None:
            say_wrapped("    ", schedule.describe())
            _print_notes(schedule.notes(now))
        else:
            _print_notes(change.notes)
    if (more := len(applied.changes) - _MOST_LISTED) > 0:
        say(f"... and {counted(more, 'more change')}; --json lists every one")
    _print_unpruned(applied, say)
    _print_run_out(applied, wanted)
    counts = Counter(change.action for change in applied.changes)
    say(f"Applied: {_totals(counts, applied.unchanged)}.")


def _print_run_out(outcome: Applied, wanted: Definitions | None) -> None:
    """A calendar runs out as time passes, so even one that is unchanged is named."""
    changed = {change.key for change in outcome.changes if change.kind == "calendar"}
    for each in wanted.calendars if wanted else ():
        if each.key not in changed and (run_out := each.calendar.run_out(datetime.now(UTC))):
            say(f"unchanged calendar {each.key}")
            _print_notes([run_out])


def _totals(counts: Counter[str], unchanged: int) -> str:
    parts = [f"{count:,} {action}" for action, count in counts.items()] or ["no changes"]
    return ", ".join([*parts, f"{unchanged:,} unchanged"] if unchanged else parts)


def _print_change(verb: str, change: Change) -> None:
    runs = f", cancelling {counted(change.runs, 'run')}" if change.runs else ""
    say(f"{verb} {change.kind} {change.key}{runs}")
    for name, values in change.differences.items():
        before, after = (clipped(value_text(each), 200) for each in values)
        if before == after:
            after = "the same, but for a hidden part"
        origin = change.origins.get(name)
        say(f"    {name}: {before} -> {after}" + f" ({origin})" * bool(origin))


def _print_origins(change: Change) -> None:
    if "decorator" in change.origins.values():
        for origin in dict.fromkeys(change.origins.values()):
            names = [name for name in change.origins if change.origins[name] == origin]
            say_wrapped(f"    from the {origin}: ", ", ".join(names))


def _print_fires(change: Change) -> None:
    if change.kind != "trigger":
        _print_notes(change.notes)
        return
    if change.description:
        say_wrapped("    ", change.description)
    fires = {"before:": change.fires_before, "after:": change.fires_after}
    if change.action == "removed":
        del fires["after:"]
    elif change.action == "added" or change.fires_before == change.fires_after:
        fires = {"next:": change.fires_after}
    for label, instants in fires.items():
        for line in [fire_text(each) for each in instants] or ["no more fires"]:
            say(f"    {label:<7} {line}")
            label = ""
    _print_notes(change.notes)


def _print_notes(notes: Sequence[str]) -> None:
    for each in notes:
        say_wrapped("    note: ", each)


@contextmanager
def _progress_bar(shown: bool) -> Iterator[Progress | None]:
    if not shown:
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Checking", total=None)
        yield lambda done, total: bar.update(
            task, description="Applying", completed=done, total=total
        )
