"""Finds the pauses that apply to a batch of triggers or runs, and holds paused runs back."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from dispatcher.common.keys import EVERYTHING, Selector
from dispatcher.common.times import SECOND
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.late_runs import SKIP_IF_HELD
from dispatcher.store import lanes, pauses
from dispatcher.store.pauses import PauseRow
from dispatcher.store.run_row import Lane, Origin, Reason, RunRow, State

# Resuming wakes paused runs at once, so this recheck is only a fallback.
RECHECK = 300 * SECOND


class ActivePauses:
    def __init__(
        self,
        changes: ChangeSet,
        pairs: Iterable[tuple[str | None, str]],
        since: int,
        lock: bool = False,
    ) -> None:
        """Load the pauses of these pairs of trigger and job that had not ended by `since`."""
        self._changes = changes
        self._by_selector: dict[tuple[str, str], list[PauseRow]] = {}
        self.holds: dict[Lane, int] = {}
        any_pause, self._any_hold = pauses.any_since(changes.tx, since)
        if any_pause:
            wanted = {text for pair in pairs for _, text in self._selectors(*pair)}
            for pause in pauses.matching(changes.tx, wanted, since, lock):
                self._by_selector.setdefault((pause.kind, pause.selector), []).append(pause)

    @classmethod
    def over_runs(cls, changes: ChangeSet, runs: Sequence[RunRow]) -> Self:
        found = cls(changes, ((run.trigger, run.job) for run in runs), changes.now, lock=True)
        found.load_holds(runs)
        return found

    def load_holds(self, runs: Iterable[Any]) -> None:
        """Find which of these runs' lanes and shared limits a handler has held back."""
        if self._any_hold:
            self.holds = lanes.holds(self._changes.tx, map(self._held_with, runs))

    def held_among(self, runs: Iterable[RunRow]) -> list[RunRow]:
        self.load_holds(found := list(runs) if self._any_hold else [])
        return [run for run in found if self._held_with(run) in self.holds]

    def _held_with(self, run: Any) -> Lane:
        return transitions.held_with(run.job, run.lane, self._changes.options(run.job))

    def of(self, trigger: str | None, job: str) -> list[PauseRow]:
        if not self._by_selector:
            return []
        selectors = self._selectors(trigger, job)
        return [pause for each in selectors for pause in self._by_selector.get(each, ())]

    def in_force(self, trigger: str | None, job: str) -> PauseRow | None:
        now = self._changes.now
        return next((p for p in self.of(trigger, job) if p.until is None or p.until > now), None)

    def hold_back(self, run: RunRow) -> bool:
        """Hold a run that is paused or held back. A trigger's pause holds only first attempts."""
        trigger = run.trigger if run.origin == Origin.TRIGGER and run.attempt == 1 else None
        if not self._by_selector or (pause := self.in_force(trigger, run.job)) is None:
            return bool(self.holds) and self._wait_out_hold(run)
        # It can give up its place, since any copy in the broker is denied its permit.
        if run.admitted and run.attempt == 1 and (run.sends == 0 or run.needs_permit):
            transitions.free_places(self._changes, run)
            run.admitted = False
        if run.state == State.WAITING and run.reason != Reason.PAUSED:
            # This is its place in the backlog once the pause has ended.
            run.ready_at = self._changes.now
        if run.misfire == SKIP_IF_HELD:
            run.misfire = "skip"
        recheck_at = self._changes.now + RECHECK
        until = min(recheck_at, pause.until or recheck_at)
        transitions.hold(self._changes, run, Reason.PAUSED, pause.reason, until)
        return True

    def _wait_out_hold(self, run: RunRow) -> bool:
        if until := self.holds.get(held := self._held_with(run)):
            limit = held[1] if held[0] == lanes.SHARED_LIMITS else None
            transitions.hold(self._changes, run, Reason.HELD, limit, until)
        return bool(until)

    def _selectors(self, trigger: str | None, job: str) -> list[tuple[str, str]]:
        options = self._changes.options(job)
        of_job = Selector.matching(job, options.tags if options else ())
        selectors = [("job", text) for text in (*of_job, EVERYTHING)]
        if trigger is not None:
            selectors += [("trigger", text) for text in (*Selector.matching(trigger), EVERYTHING)]
        return selectors
