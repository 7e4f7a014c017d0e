"""The `simulate` command: how often a file's or modules' triggers would fire."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.cli.options import Json, Timezone, open_scheduler
from dispatcher.cli.output import fire_text, note, print_json, say, second_text
from dispatcher.cli.sources import Sources, split_sources
from dispatcher.cli.tables import print_table
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_end, parse_optional_instant
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.diagnosis.wording import counted
from dispatcher.handlers.announcing import announcement_here
from dispatcher.operations.apply.declare import as_if_deployed
from dispatcher.operations.as_json import to_plain
from dispatcher.process.options import require_handlers

if TYPE_CHECKING:
    from dispatcher.testing.simulation import BusyMoment, Simulation

DEFAULT_PERIOD = timedelta(days=30)


def simulate(
    sources: Sources = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Default: now.")
    ] = None,
    end: Annotated[
        str | None,
        typer.Option(
            "--to", metavar="TIME", help="A date includes its whole day. Default: 30 days on."
        ),
    ] = None,
    zone: Timezone = None,
    as_json: Json = False,
) -> None:
    """Count fires, and find the busiest moments.

    It needs no store or broker. Times with no offset are in --timezone, or UTC.

    Example: dispatcher simulate schedule.toml --from 2027-01-01 --to 2027-01-31
    """
    from dispatcher.testing import simulation

    zone = zone or UTC
    now = datetime.now(UTC).replace(microsecond=0)
    first = parse_optional_instant(start, "--from", zone) or now
    last = first + DEFAULT_PERIOD if end is None else parse_end(end, "--to", zone)
    if last is None:
        raise InvalidInput(f"--to {short_repr(end)} is too far off; give a nearer one")
    found = simulation.simulate(_definitions(sources), first, last)
    if as_json:
        _print_json(found)
        return
    print_table(
        ("TRIGGER", "FIRES", "RUNS", "FIRST", "LAST"),
        (
            (
                each.trigger,
                f"{each.fires:,}",
                f"{each.runs:,}",
                each.first and fire_text(each.first),
                each.last and fire_text(each.last),
            )
            for each in found.triggers
        ),
    )
    runs = counted(sum(each.runs for each in found.triggers), "run")
    say(
        f"{runs} from {counted(len(found.triggers), 'trigger')}, "
        f"{second_text(first, zone)} to {second_text(last, zone)}."
    )
    _print_busiest("SECOND", found.busiest_seconds, zone)
    _print_busiest("MINUTE", found.busiest_minutes, zone)
    if found.busiest_until < last:
        until = second_text(found.busiest_until, zone)
        say(f"\nWith so many fires, the busiest moments were sought only up to {until}.")


def _definitions(sources: list[str] | None) -> Definitions:
    file, modules = split_sources(sources, prune=False)
    wanted = Definitions.read(file) if file else Definitions()
    if file and not modules:
        return wanted
    require_handlers(modules)
    with open_scheduler("memory", create=True) as empty, empty.store.read() as tx:
        wanted = as_if_deployed(tx, announcement_here(), wanted).wanted
    for row in wanted.declarations:
        if row.problem:
            note(f"Handler {row.key!r}: {row.problem}")
    return wanted


def _print_busiest(unit: str, moments: Sequence["BusyMoment"], zone: tzinfo) -> None:
    rows = []
    for each in moments:
        more = each.trigger_count - len(each.triggers)
        names = ", ".join(each.triggers) + f" and {more:,} more" * bool(more)
        rows.append((second_text(each.at, zone), f"{each.runs:,}", names))
    if rows:
        say()
        print_table((f"BUSIEST {unit}", "RUNS", "TRIGGERS"), rows)


def _print_json(found: "Simulation") -> None:
    print_json(*({"kind": "trigger", **to_plain(each)} for each in found.triggers))
    for unit, moments in (("second", found.busiest_seconds), ("minute", found.busiest_minutes)):
        extra = {"sought_until": found.busiest_until}
        print_json(*({"kind": f"busiest_{unit}", **to_plain(each), **extra} for each in moments))
