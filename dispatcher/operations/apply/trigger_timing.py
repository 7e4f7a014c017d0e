"""Decides where a defined or edited trigger counts from, and how far it has already come."""

from collections.abc import Iterable

from dispatcher.common.models import about
from dispatcher.common.times import to_micros
from dispatcher.common.values import unpack
from dispatcher.definitions.announcement import declarer_of
from dispatcher.definitions.starting_now import StartingNow
from dispatcher.definitions.trigger import (
    TriggerDefinition,
    anchor,
    listed_schedule,
    pack_schedule,
    stored_options,
    stored_schedule,
)
from dispatcher.lifecycle import firing
from dispatcher.schedules import At
from dispatcher.store.triggers import TriggerRow


def anchoring(
    trigger: TriggerDefinition, old: TriggerRow | None, now: int
) -> tuple[bytes, bytes, int]:
    """Return the schedule to store, the same with its origin filled in, and when that was done."""
    schedule = pack_schedule(trigger.schedule)
    # An export states the origin that the store chose.
    if old and (
        old.schedule == schedule or pack_schedule(listed_schedule(old.anchored)) == schedule
    ):
        return old.schedule, old.anchored, old.anchored_at
    anchored_at = old.anchored_at if old and _same_grid(old.schedule, schedule) else now
    if old is None and trigger.first_defined is not None:
        anchored_at = trigger.first_defined
    timing = trigger.schedule
    if old is not None and anchored_at == now and isinstance(timing, StartingNow):
        timing = timing.rest  # Only a new trigger fires at once.
    with about(f"trigger {trigger.key!r}"):
        return schedule, anchor(pack_schedule(timing), anchored_at), anchored_at


def new_cursor(
    row: TriggerRow, old: TriggerRow | None, now: int, removed: Iterable[TriggerRow]
) -> int:
    """No edit causes a past fire, but a new trigger may catch up."""
    if old is not None and old.schedule == row.schedule:
        # A set-aside trigger has not been settled, so it keeps its overdue instants.
        return old.cursor_at if old.error else max(old.cursor_at, now)
    if old is None and isinstance(stored_schedule(row.schedule), StartingNow):
        return now - 1
    if isinstance(schedule := stored_schedule(row.anchored), At):
        return min(now, to_micros(schedule.instant) - 1)
    since = now
    if old is None and schedule.start and stored_options(row.options).catch_up:
        since = min(now, to_micros(schedule.start) - 1)
    if old is None and declarer_of(row.source):
        # It may replace a renamed handler's trigger, which may have fired since `now` was read.
        fired_to = (each.cursor_at for each in removed)
        return max([since, *(at for at in fired_to if at < now + firing.CLOCK_TOLERANCE)])
    if old is None or old.cursor_at == firing.UNSCHEDULED:
        return since
    return max(old.cursor_at, now)


def _same_grid(old: bytes, new: bytes) -> bool:
    """Whether an edit only changes the schedule's end or dates, so that its origin should stay."""
    before, after = unpack(old), unpack(new)
    for fields in (before, after):
        if "rrule" in fields:
            # EXDATE and RDATE are on later lines.
            fields["rrule"] = fields["rrule"].partition("\n")[0].partition(";UNTIL=")[0]
    counts_from_now = "count" in after and "count" not in before
    others = {*before, *after} - {"end", "count"}
    return not counts_from_now and all(before.get(name) == after.get(name) for name in others)
