"""Explains why an instant was skipped."""

from collections.abc import Sequence

from dispatcher.diagnosis.results import Explanation, story
from dispatcher.diagnosis.run_wording import describe_run
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import brief, command, span
from dispatcher.schedules.timeline import Exclusion
from dispatcher.store.queries import instants
from dispatcher.store.run_row import Reason, RunRow

_NOT_SENT = (Reason.UNCONFIRMED, Reason.REFUSED, Reason.UNROUTABLE, Reason.MESSAGE_LOST)


def tell(snapshot: Snapshot, run: RunRow, instant: int) -> Explanation:
    again = run_anyway([run.job])
    if run.reason == Reason.CALENDAR:
        told = left_out(run.trigger or "", Exclusion.from_detail(run.detail or ""), again)
    elif run.reason == Reason.PAUSED:
        told = _paused(snapshot, run, instant, again)
    elif run.reason == Reason.VETOED:
        told = story(
            "vetoed",
            f"A veto hook in the scheduler stopped it: {brief(run.detail)}",
            advice=f"See the hooks given to scheduler.veto(). {again}",
        )
    elif run.reason == Reason.MERGED:
        told = story(
            "merged", f"It was merged into run {run.detail}, which is no longer on record."
        )
    elif run.reason == Reason.EXPIRED:
        began = run.attempt > 1 or run.started_at
        told = story(
            "expired",
            f"It was skipped at {snapshot.time(run.finished_at or instant)}, because "
            f"{'its next attempt' if began else 'it'} could not begin before it expired.",
            advice=f"If that was too soon, give it a longer expires. {again}",
        )
    elif run.reason == Reason.OVERLAP:
        told = story(
            "overlap",
            "It was skipped, because the job may not overlap itself"
            + (f" in lane {run.lane!r}." if run.lane else "."),
            f"It gave way to {describe_run(snapshot, run.detail)}",
            advice='To keep every run, set overlap = "wait" and misfire = "fire_all". ' + again,
        )
    else:
        told = _misfired(snapshot, run, instant, again)
    if run.until is not None and run.until > run.scheduled_for:
        told = told.followed_by(
            f"The same goes for every fire from {snapshot.time(run.scheduled_for)} "
            f"to {snapshot.time(run.until)}."
        )
    if run.reason == Reason.MISFIRE:
        told = told.followed_by(_successor(snapshot, run))
    return told


def run_anyway(jobs: Sequence[str]) -> str:
    return f"To run it now: {command('fire', jobs[0])}." if jobs else "Nothing to do."


def left_out(trigger: str, cause: Exclusion, again: str, tense: str = "left") -> Explanation:
    opening = f"Calendar {cause.calendar!r} {tense} it out"
    if not cause.moved_to:
        advice = f"If that is wrong, change the calendar. {again}"
        return story("calendar", f"{opening}.", advice=advice)
    return story(
        "moved",
        f"{opening}, so the fire is moved to {' through '.join(cause.moved_to)}.",
        advice=f"Ask about that time: {command('why', trigger, '--at', cause.moved_to[0])}.",
    )


def _paused(snapshot: Snapshot, run: RunRow, instant: int, again: str) -> Explanation:
    # A run that was due before the pause began may have been skipped during it.
    pauses = snapshot.pauses_over(run.trigger, run.job, instant) or snapshot.pauses_over(
        run.trigger, run.job, run.finished_at or instant
    )
    if any(pause.covers(snapshot.now) for pause in pauses):
        resume = snapshot.resume_commands(snapshot.pauses_over(run.trigger, run.job, snapshot.now))
        again = f"Resume with {resume}; skipped fires stay skipped."
    return story(
        "paused",
        "It was skipped, because of a pause.",
        *(map(snapshot.describe_pause, pauses) if pauses else [f"Reason: {brief(run.detail)}"]),
        advice=again,
    )


def _misfired(snapshot: Snapshot, run: RunRow, instant: int, again: str) -> Explanation:
    if run.trigger:
        ends = snapshot.typed(run.scheduled_for), snapshot.typed(run.until or run.scheduled_for)
        backfill = command("backfill", run.trigger, "--from", ends[0], "--to", ends[1], "--missing")
        again = f'To make up for it: {backfill}. With misfire = "fire_all", none is ever skipped.'
    # A misfire's detail is the code of what held it back, or the id of the run ahead of it.
    if run.detail == Reason.SET_ASIDE:
        cause = "It was missed while its trigger was set aside."
    elif run.detail == Reason.RATE_LIMIT:
        cause = "The job's rate_limit held it back for too long, so it was skipped."
    elif run.detail == Reason.HELD:
        cause = "A handler's Retry(hold=True) held it back for too long, so it was skipped."
    elif run.detail in _NOT_SENT:
        cause = f"It could not be sent to the broker in time ({run.detail}), so it was skipped."
    elif run.detail is not None:
        cause = "It was skipped, so as not to pile up behind a run that no worker had started: "
        cause += describe_run(snapshot, run.detail)
    else:
        cause = _outage(snapshot, instant)
    return story("misfired", cause, advice=again)


def _outage(snapshot: Snapshot, instant: int) -> str:
    back = instants.first_scheduler_since(snapshot.tx, instant)
    if back is not None and back <= instant:
        return (
            "It was missed. A scheduler had been started, but did not get to it in time: "
            "it was in standby, suspended, overloaded or cut off from the store."
        )
    last = instants.last_scheduler_before(snapshot.tx, instant)
    end = "now" if back is None else snapshot.time(back)
    if last is None:
        # A scheduler that stopped longer ago than the retention time is no longer on record.
        return f"It was missed: no scheduler is on record for this store until {end}."
    began = snapshot.time(last.heartbeat_at)
    lasted = span((back or snapshot.now) - last.heartbeat_at)
    return f"It was missed: no scheduler ran from {began} to {end} ({lasted})."


def _successor(snapshot: Snapshot, run: RunRow) -> str | None:
    if run.trigger is None:
        return None
    later = instants.fired_after(snapshot.tx, run.trigger, run.until or run.scheduled_for, 20)
    if (following := next((each for each in later if each.job == run.job), None)) is None:
        return None
    time = snapshot.time(following.scheduled_for)
    return f"The fire after that, at {time}, is {describe_run(snapshot, following.id)}"
