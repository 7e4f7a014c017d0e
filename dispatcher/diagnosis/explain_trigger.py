"""Explains what became of a trigger's instant, or why it had none at the time asked about."""

from dataclasses import replace
from datetime import UTC
from typing import Any

from dispatcher.definitions.trigger import stored_options
from dispatcher.diagnosis import explain_run, explain_skip
from dispatcher.diagnosis.instants import Instants
from dispatcher.diagnosis.moment import Moment, When, read_moment
from dispatcher.diagnosis.results import Explanation, story
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import brief, command, mend_trigger, span
from dispatcher.lifecycle.firing import UNSCHEDULED
from dispatcher.store import retention
from dispatcher.store.queries import instants
from dispatcher.store.queries.causes import OVERDUE_AFTER
from dispatcher.store.run_row import RunRow, State

_WENT_WELL = ("succeeded", "delivered")

_MOST_OTHER_JOBS = 5
_LATE_POLICIES = {
    "fire_once": "the latest missed fire runs, and earlier ones are skipped",
    "fire_all": "every missed fire runs",
    "skip": "fires that are too late are skipped",
}


class TriggerExplainer:
    def __init__(self, snapshot: Snapshot, key: str, job: str | None = None) -> None:
        self.key = key
        self.instants = Instants(snapshot.tx, key, job)
        timeline = self.instants.timeline
        self.zone = timeline.schedule.zone if timeline else UTC
        self._snapshot = snapshot
        self._row = self.instants.row
        self._job = self.instants.jobs[0] if len(self.instants.jobs) == 1 else None

    def tell(self, at: When) -> Explanation:
        snapshot = self._snapshot
        snapshot.zone = self.zone
        ahead = snapshot.defined_ahead(self._row) if self._row else None
        if at is None:
            return snapshot.about(ahead, self.key, self._job, None) if ahead else self._latest()
        moment = read_moment(at, self.zone, snapshot.now)
        if (instant := self.instants.meant_by(moment)) is not None:
            return self._of_instant(instant)
        return snapshot.about(ahead or self._nothing_due(moment), self.key, self._job, None)

    def tell_instant(self, instant: int, job: str) -> Explanation:
        """Explain what became of one job at one of the trigger's instants."""
        self._snapshot.zone = self.zone
        for run in self.instants.records_at(instant):
            if run.job == job:
                return explain_run.tell(self._snapshot, run, instant)
        return TriggerExplainer(self._snapshot, self.key, job)._of_instant(instant)

    def _latest(self) -> Explanation:
        snapshot, row = self._snapshot, self._row
        instant = self.instants.before(snapshot.now)
        last = None if instant is None else self._of_instant(instant)
        ending = self._set_aside() or self._ending(snapshot.now)
        if ending is not None and last is None:
            return snapshot.about(ending, self.key, self._job, None)
        if ending is not None and last is not None:
            one_off = self.instants.timeline and self.instants.timeline.schedule.kind == "at"
            if last.outcome == ending.outcome:
                return last
            if ending.outcome == "finished" and (one_off or last.outcome not in _WENT_WELL):
                return last.followed_by("The trigger has no more fires.")
            return replace(last.led_by(*ending.lines), outcome=ending.outcome, advice=ending.advice)
        if last is not None:
            return self._with_outlook(last)
        if row is not None and (first := self.instants.after(snapshot.now)) is not None:
            since = "" if self._pruned_before() < row.anchored_at else " lately"
            return self._of_instant(first).led_by(
                f"{self.key!r} has not been due{since}; "
                f"its schedule dates from {snapshot.time(row.anchored_at)}."
            )
        return snapshot.about(
            self._nothing_due(Moment.near(snapshot.now)), self.key, self._job, None
        )

    def _with_outlook(self, told: Explanation) -> Explanation:
        """Add the next fire, and anything that will stop it."""
        snapshot = self._snapshot
        if (following := self.instants.next_fire(snapshot.now)) is None:
            return told
        outlook = self._not_yet_fired(following)
        if outlook.outcome == "paused" and told.outcome == "paused":
            return told
        told = told.followed_by(f"The next fire is due at {snapshot.when(following)}.")
        if news := [line for line in outlook.lines if line not in told.lines]:
            advice = outlook.advice if told.outcome in _WENT_WELL else told.advice
            return replace(told.followed_by(*news), advice=advice)
        return told

    def _of_instant(self, instant: int) -> Explanation:
        snapshot = self._snapshot
        if records := sorted(self.instants.records_at(instant), key=_worst_first):
            others = records[1 : _MOST_OTHER_JOBS + 1]
            more = len(records) - 1 - len(others)
            return explain_run.tell(snapshot, records[0], instant).followed_by(
                *(f"Its job {run.job!r} is {run.state}: run {run.id}." for run in others),
                f"It has {more} more jobs." if more else None,
            )
        if self._row is None or instant <= self._row.cursor_at:
            told = self._unrecorded(instant)
        else:
            told = self._not_yet_fired(instant).led_by(
                explain_run.due_line(snapshot, self.key, self._job, instant)
            )
        return snapshot.about(told, self.key, self._job, instant)

    def _not_yet_fired(self, instant: int) -> Explanation:
        """Explain an instant that is after the trigger's cursor."""
        snapshot, timeline, jobs = self._snapshot, self.instants.timeline, self.instants.jobs
        if aside := self._set_aside():
            return aside
        if timeline and self.instants.next_fire(instant - 1) != instant:
            for _, _, cause in timeline.left_out(instant, instant):
                return explain_skip.left_out(
                    self.key, cause, explain_skip.run_anyway(jobs), "leaves"
                )
        by_job = [snapshot.pauses_over(self.key, job, instant) for job in jobs]
        if all(by_job):
            pauses = list(dict.fromkeys(each for of_job in by_job for each in of_job))
            resume = snapshot.resume_commands(pauses)
            advice = f"To have it fire, run {resume}." if resume else explain_skip.run_anyway(jobs)
            return story("paused", *map(snapshot.describe_pause, pauses), advice=advice)
        stoppage = snapshot.stoppage
        if instant > snapshot.now:
            return replace(stoppage, outcome="upcoming") if stoppage else story("upcoming")
        if stoppage and self._row:
            policy = stored_options(self._row.options).misfire
            if timeline and timeline.schedule.kind == "at":
                policy = "fire_all"
            return stoppage.followed_by(f"Once one is firing, {_LATE_POLICIES[policy]}.")
        if snapshot.now - instant < OVERDUE_AFTER:
            return story("due", "A scheduler is about to fire it.")
        return story(
            "overdue",
            "A scheduler is running, but has not come to it yet.",
            advice=f"It may be catching up. If this lasts, see its log and {command('doctor')}.",
        )

    def _set_aside(self) -> Explanation | None:
        if self._row is None or self._row.error is None:
            return None
        return story(
            "set_aside",
            f"The scheduler cannot work on trigger {self.key!r}, and has set it aside: "
            + brief(self._row.error),
            "It is tried again every minute, and its fires are accounted for once it works.",
            advice=mend_trigger(self._row.error),
        )

    def _changes(self, at: int) -> tuple[list[Any], list[Any]]:
        return instants.changes_around(self._snapshot.tx, "trigger", self.key, at)

    def _ending(self, at: int) -> Explanation | None:
        """Why the trigger had stopped firing by this time, if it had."""
        snapshot, row = self._snapshot, self._row
        before, after = self._changes(at)
        if row and row.cursor_at != UNSCHEDULED and not after:
            before = []
        last = next((each for each in before if _ends_or_revives(each, row, after)), None)
        if last and last.action == "removed":
            return story(
                "removed",
                f"Trigger {self.key!r} was removed at {snapshot.when(last.changed_at)}.",
                f"It was added again at {snapshot.time(after[0].changed_at)}." if after else None,
                advice="Nothing to do." if row else "To bring it back, apply its definition again.",
            )
        if last and last.action == "unscheduled":
            since = f"at {snapshot.when(last.changed_at)}, {brief(last.detail)}"
        elif row and row.cursor_at == UNSCHEDULED and not after:
            since = "before the record begins."
        else:
            return self._finished(at)
        advice = f"To have it fire again, run {command('resume', self.key)}."
        return story(
            "unscheduled",
            f"A handler unscheduled trigger {self.key!r} {since}",
            advice=advice if row and row.cursor_at == UNSCHEDULED else "It has since been resumed.",
        )

    def _finished(self, at: int) -> Explanation | None:
        row, timeline = self._row, self.instants.timeline
        if row is None or timeline is None or self.instants.after(at) is not None:
            return None
        if at <= self._snapshot.now and row.wake_at is not None:
            return None
        return story(
            "finished",
            f"Trigger {self.key!r} has no fires after that time."
            if at > self._snapshot.now
            else f"Trigger {self.key!r} has finished: its schedule has no more fires.",
            f"Schedule: {timeline.schedule.describe()}.",
            advice="To have it go on, give it a later end or a higher count, and apply it.",
        )

    def _unrecorded(self, at: int) -> Explanation:
        """Explain a past instant of the present schedule that has no run or skipped range."""
        snapshot = self._snapshot
        if at < (pruned_before := self._pruned_before()):
            return expired(snapshot, at, pruned_before)
        fire = explain_skip.run_anyway(self.instants.jobs)
        if edit := self._edit_since(at):
            line = f"Nothing was due at {snapshot.time(at)} under the definition of that time."
            return story("edited_later", line, edit, "An edit makes no past fires.", advice=fire)
        return story("no_record", f"Nothing is on record for {snapshot.time(at)}.", advice=fire)

    def _pruned_before(self) -> int:
        return retention.pruned_before(self._snapshot.tx, self.instants.jobs)

    def _edit_since(self, at: int) -> str | None:
        for change in self._changes(at)[1]:
            if change.action == "changed":
                time = self._snapshot.time(change.changed_at)
                return f"The trigger was edited afterwards, at {time}: {change.detail}."
        return None

    def _nothing_due(self, moment: Moment) -> Explanation:
        snapshot, instants = self._snapshot, self.instants
        before, after = self._changes(moment.at)
        if after and after[0].action == "added" and not before:
            return story(
                "defined_later",
                f"Trigger {self.key!r} did not exist at {snapshot.time(moment.at)}.",
                f"It was added {span(after[0].changed_at - moment.at)} later, "
                f"at {snapshot.time(after[0].changed_at)}, and a new trigger makes no past fires.",
                advice=explain_skip.run_anyway(instants.jobs),
            )
        if moment.at < (pruned_before := self._pruned_before()):
            return expired(snapshot, moment.at, pruned_before)
        if ending := self._ending(moment.at):
            return ending.followed_by(self._side("Its last fire", instants.before(moment.at)))
        defined = instants.defined_after(moment.earliest - 1)
        if defined is not None and moment.holds(defined):
            return self._unrecorded(defined)
        asked = f"on {moment.day}" if moment.day else f"at {snapshot.time(moment.at)}"
        sides = instants.before(moment.at), instants.after(moment.at)
        advice = "If it should have been, correct the schedule or its timezone."
        if known := [each for each in sides if each is not None]:
            nearest = snapshot.typed(min(known, key=lambda each: abs(each - moment.at)))
            advice += f" For the nearest fire: {command('why', self.key, '--at', nearest)}."
        return story(
            "not_due",
            f"{self.key!r} {'is' if moment.at > snapshot.now else 'was'} not due {asked}.",
            f"Schedule: {instants.timeline.schedule.describe()}." if instants.timeline else None,
            self._edit_since(moment.at),
            self._side("The fire before", sides[0]),
            self._side("The fire after", sides[1]),
            advice=advice,
        )

    def _side(self, label: str, instant: int | None) -> str | None:
        if instant is None:
            return None
        outcome = self._of_instant(instant).outcome
        words = "left out by a calendar" if outcome == "calendar" else outcome.replace("_", " ")
        return f"{label}: {self._snapshot.time(instant)} ({words})."


def expired(snapshot: Snapshot, at: int, pruned_before: int) -> Explanation:
    return story(
        "expired",
        f"{snapshot.time(at)} is older than the retention time, so its record is gone.",
        f"Runs that ended before {snapshot.time(pruned_before)} are deleted.",
        advice="To keep records for longer, raise the job's retention, "
        "or DISPATCHER_RETENTION on every scheduler.",
    )


def _ends_or_revives(change: Any, row: object, later: list[Any]) -> bool:
    # Not every edit revives an unscheduled trigger, and "resumed" may only end a pause. So these
    # two are ignored if the trigger is still unscheduled and nothing has changed since.
    if change.action in ("changed", "resumed"):
        return bool(later) or getattr(row, "cursor_at", None) != UNSCHEDULED
    return bool(change.action != "paused")


def _worst_first(run: RunRow) -> int:
    """Sort the runs of one instant so that the worst, which is explained in full, comes first."""
    if run.state in _WENT_WELL:
        return 2
    return 0 if run.state == State.FAILED else 1
