"""The commands. Each is imported when it is used, so that none pays for another's libraries."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import typer

from dispatcher.process.variables import read_variables

# Each has its function or group, and its line in `dispatcher --help`, which keeps this order.
_COMMANDS = {
    "apply": (".apply:apply", "Store the definitions in a schedule file."),
    "plan": (".apply:plan", "Show what a file or modules would change."),
    "export": (".export:export", "Print the stored definitions as a schedule file."),
    "run": (".run:run", "Run a scheduler."),
    "worker": ("consumers.cli:worker", "Run handlers for jobs that arrive from RabbitMQ."),
    "dev": (".run:dev", "Run everything in one process."),
    "web": (".web:web", "Serve the dashboard and the HTTP API."),
    "runs": (".runs:runs", "List runs and skipped fires, or show one run."),
    "jobs": (".lists:jobs", "List jobs."),
    "triggers": (".lists:triggers", "List triggers, with their next fires."),
    "calendars": (".lists:calendars", "List calendars."),
    "limits": (".lists:limits", "List shared limits, and how full they are."),
    "feeds": (".lists:feeds", "List feeds and delays, and whether each is being read."),
    "workers": (".lists:workers", "List live schedulers and workers."),
    "changes": (".changes:changes", "List who changed what, newest first."),
    "why": (".why_doctor:why", "Say why something ran or didn't, and what to do."),
    "doctor": (".why_doctor:doctor", "Check the store, broker, schedulers and workers."),
    "next": (".next:next_", "Explain an expression or trigger, with its fires."),
    "simulate": (".simulate:simulate", "Count fires, and find the busiest moments."),
    "enqueue": (".enqueue:enqueue", "Run a job once, now or later."),
    "fire": (".enqueue:fire", "Run a job now, beside its triggers."),
    "backfill": (".enqueue:backfill", "Run a trigger's jobs for its past fires."),
    "pause": (".pause:pause", "Pause jobs and triggers."),
    "resume": (".pause:resume", "Lift a pause."),
    "pauses": (".pause:pauses", "List the pauses that are in force."),
    "cancel": (".cancel_move_retry:cancel", "Cancel a run, or all that match a filter."),
    "move": (".cancel_move_retry:move", "Give an enqueued run a new time."),
    "retry": (".cancel_move_retry:retry", "Run failed runs again, by id or by filter."),
    "remove": (".apply:remove", "Remove jobs, triggers, a calendar, a limit or a feed."),
    "migrate": (".migrate:migrate", "Create the store, or upgrade its schema."),
    "dead-letters": (".dead_letters:commands", "List, show, replay or purge unusable messages."),
    "import": (".import_:commands", "Print another scheduler's definitions as a schedule file."),
    "token": (".token:commands", "Create, list and revoke tokens for the API and dashboard."),
}
SUMMARIES = [(name, summary) for name, (_, summary) in _COMMANDS.items()]


class CommandList(Mapping[str, Any]):
    """Stands in for the dictionary in which a group keeps its commands."""

    def __init__(self) -> None:
        self._loaded: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded:
            self._loaded[name] = _load(name)
        return self._loaded[name]


def _load(name: str) -> Any:
    module, attribute = _COMMANDS[name][0].split(":")
    found = getattr(import_module(module, "dispatcher.cli.commands"), attribute)
    holder = typer.Typer(rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        holder.add_typer(found, name=name)
    else:
        holder.command(name)(found)
    command = typer.main.get_group(holder).commands[name]
    read_variables(command)
    return command
