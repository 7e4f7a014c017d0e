"""Commands that change definitions: apply, plan and remove."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Literal

import typer

from dispatcher.cli.confirming import confirm
from dispatcher.cli.definition_changes import (
    print_applied,
    print_plan,
    print_removed,
    print_unpruned,
    removal_text,
)
from dispatcher.cli.options import Db, DryRun, File, Json, Prune, Yes, open_scheduler
from dispatcher.cli.output import note, print_json, say
from dispatcher.cli.queues_in_use import unused_queue_notes
from dispatcher.cli.sources import Sources, read_file, split_sources
from dispatcher.common.keys import Selector
from dispatcher.operations.apply.outcome import Applied
from dispatcher.operations.apply.write import Progress
from dispatcher.process.options import require_handlers

_BIG_FILE_BYTES = 200_000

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
            queue_notes = unused_queue_notes(scheduler, wanted)
    if as_json:
        print_json(*applied.changes)
        print_unpruned(applied, note)
    else:
        print_applied(applied, wanted)
    _print_queue_notes(queue_notes, as_json)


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
        queue_notes = unused_queue_notes(scheduler, wanted) if wanted else []
    if as_json:
        print_json(*planned.changes)
        print_unpruned(planned, note)
    else:
        print_plan(planned, wanted)
    _print_queue_notes(queue_notes, as_json)
    if check and (planned.changes or planned.unpruned):
        raise typer.Exit(1)


def _print_queue_notes(notes: list[str], as_json: bool) -> None:
    for line in notes:
        (note if as_json else say)(line)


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
    dry_run: DryRun = False,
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
                confirm(f"Remove {removal_text(found)}?", yes)
        removed = removers[kind](selector, dry_run=dry_run)
    if as_json:
        print_json(*removed.changes)
        return
    print_removed(removed, dry_run)
    if is_many and not dry_run:
        note(f"Removed {removal_text(removed)}.")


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
