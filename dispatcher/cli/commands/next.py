"""The `next` command: what an expression or a trigger means, and when it fires."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated

import typer

from dispatcher.cli.options import Db, Json, open_scheduler
from dispatcher.cli.output import fire_text, pause_text, print_fields, print_json, say, say_wrapped
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_optional_instant
from dispatcher.common.zones import parse_optional_zone
from dispatcher.operations.apply.plan import next_fires
from dispatcher.schedules import Cron, RRule, Schedule, Timeline

_RRULE = re.compile(r"FREQ=|DTSTART[;:]", re.IGNORECASE)
_CRON = re.compile(r"\s*(@|cron\(|\*|[\d?][\d*?,/-]*\s+[\d*?])", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Preview:
    trigger: str | None
    expression: str | None
    dialect: str | None
    timezone: str
    description: str
    calendars: Sequence[str]
    fires: Sequence[datetime]
    notes: Sequence[str]


def next_(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="EXPR-OR-TRIGGER", help="Cron or RRULE text in quotes, or a trigger's key."
        ),
    ],
    timezone: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE",
            help="The expression's zone; by default UTC. For a trigger, the zone to show fires in.",
        ),
    ] = None,
    dialect: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="unix, quartz, spring or aws. Default: five fields are unix, more are quartz.",
        ),
    ] = None,
    count: Annotated[
        int, typer.Option("--count", "-n", metavar="N", min=1, max=10_000, help="How many fires.")
    ] = 5,
    after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start here, not now. It may be past.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Explain an expression or trigger, with its fires.

    An expression needs no store.

    Example: dispatcher next '0 30 2 ? * MON-FRI' --timezone Europe/Berlin
    """
    if _RRULE.search(subject):
        preview = _of_expression(RRule(subject, timezone=timezone), after, count)
    elif _CRON.match(subject):
        preview = _of_expression(Cron(subject, timezone=timezone, dialect=dialect), after, count)
    elif dialect is not None:
        raise InvalidInput(f"{short_repr(subject)} is not a cron expression; leave --dialect out")
    else:
        preview = _of_trigger(subject, db, timezone, after, count)
    if as_json:
        print_json(preview)
        return
    print_fields(
        {
            "Trigger": preview.trigger,
            "Expression": preview.expression,
            "Dialect": preview.dialect,
            "Meaning": preview.description,
            "Calendars": ", ".join(preview.calendars),
        }
    )
    say()
    for fire in preview.fires:
        say(f"  {fire_text(fire)}")
    if len(preview.fires) < count:
        say("  No more fires.")
    for each in preview.notes:
        say()
        say_wrapped("Note: ", each)


def _of_expression(schedule: Schedule, after: str | None, count: int) -> Preview:
    moment = parse_optional_instant(after, "after", schedule.zone) or datetime.now(UTC)
    fires = next_fires(Timeline(schedule.anchored(moment), {}, "skip"), moment, count)
    return _preview(schedule, fires, moment)


def _of_trigger(
    key: str, db: str | None, timezone: str | None, after: str | None, count: int
) -> Preview:
    with open_scheduler(db) as scheduler:
        trigger = scheduler.get_trigger(key)
        zone = parse_optional_zone(timezone) or trigger.schedule.zone
        moment = parse_optional_instant(after, "after", zone)
        fires = [fire.astimezone(zone) for fire in scheduler.upcoming(key, count, moment)]
        calendars = trigger.options.get("calendars", [])
        stored = scheduler.calendars() if calendars else []
    moment = moment or datetime.now(UTC)
    preview = _preview(trigger.schedule, fires, moment)
    notes = list(preview.notes)
    for each in (each for each in stored if each.name in calendars):
        notes += [f"Calendar {each.name!r}: {note}" for note in each.calendar.notes(moment)]
    if trigger.pause:
        notes.append(f"It is {pause_text(trigger.pause)}. Fires during a pause are skipped.")
    elif trigger.state in ("set_aside", "unscheduled"):
        notes.append(f"It is {trigger.state.replace('_', ' ')}; see `dispatcher why`.")
    return replace(preview, trigger=trigger.key, calendars=calendars, notes=notes)


def _preview(schedule: Schedule, fires: Sequence[datetime], moment: datetime) -> Preview:
    fields = schedule.to_fields()
    return Preview(
        trigger=None,
        expression=fields.get("cron") or fields.get("rrule"),
        dialect=fields.get("dialect"),
        timezone=str(schedule.zone),
        description=schedule.describe(),
        calendars=[],
        fires=fires,
        notes=schedule.notes(moment),
    )
