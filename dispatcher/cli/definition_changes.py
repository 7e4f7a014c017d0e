"""Prints the changes to definitions that a command has made, or would make."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

from dispatcher.cli.output import clipped, fire_text, say, say_wrapped, time_text, value_text
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.diagnosis.wording import counted
from dispatcher.operations.apply.outcome import Applied, Change
from dispatcher.schedules import Schedule

_MOST_LISTED = 40
_PLANNED = {
    "added": "add",
    "changed": "change",
    "removed": "remove",
    "moved": "move",
    "incomplete": "mend",
}


def print_plan(planned: Applied, wanted: Definitions | None) -> None:
    for change in planned.changes:
        _print_change(_PLANNED[change.action], change)
        for edit in change.outside:
            author = f"{edit.who} ({edit.origin})" if edit.who else "someone"
            when = time_text(edit.changed_at, UTC)
            say(f"    {edit.action} outside the file by {author}, at {when} UTC")
        if change.action == "added":
            _print_origins(change)
        _print_fires(change)
    print_unpruned(planned, say)
    _print_run_out(planned, wanted)
    counts = Counter(f"to {_PLANNED[change.action]}" for change in planned.changes)
    say(f"Plan: {_totals(counts, planned.unchanged)}.")
    if runs := sum(change.runs for change in planned.changes):
        say(
            f"It would cancel {counted(runs, 'run')}, so apply needs --cancel-runs. "
            "To keep the runs of a renamed job, give it renamed_from."
        )


def print_unpruned(applied: Applied, write: Callable[[str], None]) -> None:
    for kind, key in applied.unpruned[:_MOST_LISTED]:
        write(f"{kind} {key} is no longer in the file, and stays in force; --prune removes it")
    if (more := len(applied.unpruned) - _MOST_LISTED) > 0:
        write(f"... and {more:,} more; `dispatcher plan FILE --prune` lists every one")


def print_removed(removed: Applied, dry_run: bool) -> None:
    for change in removed.changes:
        _print_change(_PLANNED[change.action] if dry_run else change.action, change)
        _print_notes(change.notes)
    if dry_run:
        say(f"That would remove {removal_text(removed)}.")


def removal_text(applied: Applied) -> str:
    counts = Counter(each.kind for each in reversed(applied.changes) if each.action == "removed")
    text = " and ".join(counted(count, kind) for kind, count in counts.items()) or "nothing"
    runs = sum(each.runs for each in applied.changes)
    return f"{text}, cancelling {counted(runs, 'run')}" if runs else text


def print_applied(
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
    print_unpruned(applied, say)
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
