"""Commands for messages that could not be used."""

import sys
from collections.abc import Callable
from datetime import UTC, tzinfo
from functools import partial
from typing import Annotated

import typer

from dispatcher.cli.confirming import confirm
from dispatcher.cli.options import Db, DryRun, Json, Timezone, Yes, open_scheduler
from dispatcher.cli.output import (
    answer,
    clipped,
    note,
    print_fields,
    print_listing,
    second_text,
    time_text,
    value_text,
)
from dispatcher.cli.tables import Table
from dispatcher.common.errors import InvalidInput
from dispatcher.common.masking import masked_text
from dispatcher.diagnosis.wording import counted
from dispatcher.operations.dead_letters import DeadLetter

_BODY_SHOWN = 2000

commands = typer.Typer(rich_markup_mode=None)

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Dead letters' ids.")]
Queue = Annotated[
    str | None, typer.Option("--queue", metavar="NAME", help="Those that came from this queue.")
]
Every = Annotated[bool, typer.Option("--all", help="Every dead letter.")]
Limit = Annotated[int, typer.Option("--limit", "-n", metavar="N", help="List this many at most.")]


@commands.callback(invoke_without_command=True)
def dead_letters(
    context: typer.Context,
    queue: Queue = None,
    limit: Limit = 50,
    zone: Timezone = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List, show, replay or purge messages that could not be used.

    Example: dispatcher dead-letters --queue orders.created
    """
    if context.invoked_subcommand is None:
        list_(queue, limit, zone, db, as_json)
        return
    # The subcommand would not see these, and might purge another store's or queue's letters.
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if source is not None and source.name == "COMMANDLINE":
            raise InvalidInput(
                f"{option.opts[0]} stands before `{context.invoked_subcommand}`; put it after"
            )


@commands.command("list")
def list_(
    queue: Queue = None,
    limit: Limit = 50,
    zone: Timezone = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List dead letters, newest first.

    Example: dispatcher dead-letters list --limit 500
    """
    zone = zone or UTC
    table = Table([f"KEPT ({zone})", "QUEUE", "REASON", "ID"], "REASON")
    with open_scheduler(db) as scheduler:
        found = scheduler.dead_letters(queue, limit=limit)
        has_more = bool(found and scheduler.dead_letters(queue, after=found[-1].id, limit=1))
    print_listing(as_json, [found], table, partial(_row, zone=zone), "No dead letters.")
    if has_more:
        note("There are older ones; raise --limit to see them.")


def _row(letter: DeadLetter, zone: tzinfo) -> list[str]:
    reason = "(being replayed) " * letter.replaying + clipped(letter.reason, 200)
    return [time_text(letter.created_at, zone), letter.queue, reason, letter.id]


@commands.command()
def show(
    letter_id: Annotated[str, typer.Argument(metavar="ID", help="A dead letter's id.")],
    body: Annotated[bool, typer.Option("--body", help="Write only its body, as it is.")] = False,
    zone: Timezone = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show a dead letter, with its reason and its content.

    Example: dispatcher dead-letters show ID --body > message.json
    """
    with open_scheduler(db) as scheduler:
        letter = scheduler.get_dead_letter(letter_id)
    if body and not sys.stdout.isatty():
        sys.stdout.buffer.write(letter.body or b"")
    elif body or as_json:
        answer(as_json, [letter], *letter.text.splitlines())
    else:
        print_fields(
            {
                "id": letter.id,
                "kept": second_text(letter.created_at, zone),
                "reason": letter.reason,
                "queue": letter.queue,
                "exchange": letter.exchange,
                "routing key": letter.routing_key,
                "run": letter.run_id,
                "properties": value_text(letter.properties),
                "size": counted(letter.size, "byte"),
                "body": masked_text(letter.text, _BODY_SHOWN),
            }
        )


@commands.command()
def replay(
    ids: Ids = None,
    queue: Queue = None,
    every: Every = False,
    body: Annotated[
        typer.FileBinaryRead | None,
        typer.Option("--body", metavar="FILE", help="Send this body instead; - reads stdin."),
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Set this header; NAME alone removes it."),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Have a scheduler send dead letters to their queues again.

    Example: dispatcher dead-letters replay ID --body message.json
    """
    with open_scheduler(db) as scheduler:
        chosen = partial(scheduler.replay_dead_letters, *ids or (), queue=queue, all=every)
        pairs = (each.partition("=") for each in header or ())
        headers = {name: value if sign else None for name, sign, value in pairs}
        act = partial(chosen, body=body.read() if body else None, headers=headers)
        _counted_first(act, "Replay", "A scheduler will send", dry_run, yes or bool(ids), as_json)


@commands.command()
def purge(
    ids: Ids = None,
    queue: Queue = None,
    every: Every = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Delete dead letters for good.

    Example: dispatcher dead-letters purge --queue orders.created
    """
    with open_scheduler(db) as scheduler:
        act = partial(scheduler.purge_dead_letters, *ids or (), queue=queue, all=every)
        _counted_first(act, "Purge", "Purged", dry_run, yes or bool(ids), as_json)


def _counted_first(
    act: Callable[..., int], verb: str, done: str, dry_run: bool, is_sure: bool, as_json: bool
) -> None:
    if (count := act(dry_run=True)) and not dry_run:
        confirm(f"{verb} {counted(count, 'dead letter')}?", is_sure)
        count = act()
    lead = f"That would {verb.lower()}" if dry_run else done
    answer(as_json, [{"count": count}], f"{lead} {counted(count, 'dead letter')}.")
