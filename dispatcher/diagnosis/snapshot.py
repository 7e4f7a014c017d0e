"""The live nodes and the pauses as one transaction sees them, with sentences about them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from functools import cached_property

from dispatcher.common.times import SECOND, from_micros
from dispatcher.definitions.job import JobOptions
from dispatcher.definitions.limit import LimitOptions
from dispatcher.diagnosis.results import Explanation, story
from dispatcher.diagnosis.wording import brief, command, span
from dispatcher.lifecycle.active_pauses import ActivePauses
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.firing import CLOCK_TOLERANCE
from dispatcher.operations.records import NodeRecord
from dispatcher.store import nodes
from dispatcher.store import pauses as pause_store
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.pauses import PauseRow
from dispatcher.store.queries import instants
from dispatcher.store.triggers import TriggerRow


class Snapshot:
    def __init__(self, tx: Transaction, askers_zone: tzinfo | None = None) -> None:
        self.tx = tx
        self.now = tx.now
        # This becomes the trigger's zone, once that is known.
        self.zone: tzinfo = UTC
        self._askers_zone = askers_zone
        self._changes = ChangeSet(tx)

    def local(self, instant: int) -> datetime:
        return from_micros(instant).astimezone(self.zone)

    def time(self, instant: int) -> str:
        local = from_micros(instant).astimezone(self._askers_zone or self.zone)
        seconds = f":{local:%S}" if local.second else ""
        return f"{local:%a} {local.day} {local:%b %Y %H:%M}{seconds} {local:%Z}"

    def when(self, instant: int) -> str:
        """Format a time, with how far it is from now."""
        if abs(gap := instant - self.now) < SECOND:
            return f"{self.time(instant)} ({'in a moment' if gap > 0 else 'just now'})"
        return f"{self.time(instant)} ({f'in {span(gap)}' if gap > 0 else f'{span(gap)} ago'})"

    def typed(self, instant: int) -> str:
        """Format a time as an argument for a command."""
        return self.local(instant).isoformat()

    def about(
        self, told: Explanation, trigger: str | None, job: str | None, instant: int | None
    ) -> Explanation:
        local = None if instant is None else self.local(instant)
        return replace(told, trigger=trigger, job=job, instant=local)

    def options(self, job: str) -> JobOptions | None:
        return self._changes.options(job)

    def limit(self, name: str) -> LimitOptions | None:
        return self._changes.limit(name)

    @cached_property
    def nodes(self) -> list[NodeRecord]:
        return [NodeRecord.of(node) for node in sorted(nodes.live(self.tx))]

    @property
    def schedulers(self) -> list[NodeRecord]:
        return [node for node in self.nodes if node.kind == "scheduler"]

    @property
    def workers(self) -> list[NodeRecord]:
        return [node for node in self.nodes if node.kind == "worker"]

    def workers_of(self, queue: str) -> list[NodeRecord]:
        """The workers that take runs from this queue. A draining one takes no more."""
        return [each for each in self.workers if queue in each.queues and not each.draining]

    def draining(self, queue: str) -> list[NodeRecord]:
        return [each for each in self.workers if queue in each.queues and each.draining]

    def pauses_over(self, trigger: str | None, job: str, instant: int) -> list[PauseRow]:
        """Return the pauses that cover an instant. A job's and its trigger's may count as one."""
        pauses = ActivePauses(self._changes, [(trigger, job)], instant).of(trigger, job)
        once: dict[object, PauseRow] = {}
        for pause in pauses:
            if pause.covers(instant):
                once.setdefault((pause.selector, pause.reason, pause.until), pause)
        return list(once.values())

    def resume_commands(self, pauses: Sequence[PauseRow]) -> str:
        """Write the commands that lift those of these pauses that are in force, and no others."""
        commands = []
        for pause in (each for each in pauses if each.covers(self.now)):
            alike = pause_store.matching(self.tx, [pause.selector], self.now)
            is_alone = all(each.reason == pause.reason for each in alike)
            reason = () if is_alone else ("--reason", pause.reason or "")
            commands.append(command("resume", pause.selector, *reason))
        return " and ".join(dict.fromkeys(commands))

    def describe_pause(self, pause: PauseRow) -> str:
        if pause.until is None:
            end = "It is still paused."
        else:
            end = f"The pause {'ends' if pause.until > self.now else 'ended'} at "
            end += f"{self.time(pause.until)}."
        why = f". Reason: {brief(pause.reason)}" if pause.reason else ", with no reason given."
        subject = f"{pause.kind.capitalize()} {pause.selector!r}"
        return f"{subject} was paused at {self.time(pause.paused_at)}{why} {end}"

    @cached_property
    def stoppage(self) -> Explanation | None:
        """Why nothing fires just now, if nothing does."""
        if not self.schedulers:
            last = instants.last_scheduler_before(self.tx, self.now + 1)
            if last is None:
                line = "No scheduler is running, and none is on record for this store."
            else:
                ended = "stopped" if last.stopped else "went silent"
                line = (
                    f"No scheduler is running: the last {ended} at {self.when(last.heartbeat_at)}."
                )
            advice = f"Start one with {command('run')}, on this same store."
            return story("no_scheduler", line, advice=advice)
        if all(node.standby for node in self.schedulers):
            return story(
                "standby",
                f"Every scheduler is in standby ({self.schedulers[0].id}), so nothing is sent.",
                advice=f"Call start() on one, or start another with {command('run')}.",
            )
        return None

    @cached_property
    def broker_outage(self) -> Explanation | None:
        """Why nothing reaches the broker just now, if nothing does."""
        firing = [node.outage for node in self.schedulers if not node.standby]
        if not firing or not all(firing):
            return None
        return story(
            "broker_away",
            f"The scheduler cannot use the broker: {brief(firing[0])}",
            advice="Bring RabbitMQ back, or mend the scheduler's address for it. "
            "Runs wait in the store, and go on by themselves.",
        )

    @property
    def outage(self) -> Explanation | None:
        """Why nothing is sent just now, for either of those causes."""
        return self.stoppage or self.broker_outage

    def uncollected(self, last_known: str) -> Explanation | None:
        """Warn that a run's state may be stale, if no scheduler is collecting reports."""
        cause = self.broker_outage if self.schedulers else self.stoppage
        if cause is None:
            return None
        return cause.led_by(last_known).followed_by(
            "Workers' reports are not being collected, so it may have run since."
        )

    def defined_ahead(self, row: TriggerRow) -> Explanation | None:
        """Explain a trigger that was defined at a time which is still to come, if this is one.

        Schedulers mend those that they can. For the rest, only a person can tell whether the clock
        was ahead then or is behind now.
        """
        if not self.now + CLOCK_TOLERANCE < row.anchored_at <= (row.next_fire_at or 0):
            return None
        return story(
            "defined_ahead",
            f"Trigger {row.key!r} was defined when the store's clock read "
            f"{self.time(row.anchored_at)}, which is still to come; it fires nothing before then.",
            advice="If the clock is wrong, set it. If it is right, apply the trigger again or, "
            f"failing that, run {command('remove', 'trigger', row.key)} and add it again.",
        )

    @property
    def collects_heartbeats(self) -> bool:
        """Whether a scheduler collects heartbeats, without which no worker can be seen."""
        return any(node.outage is None for node in self.schedulers)
