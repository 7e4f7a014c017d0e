"""The entry point of `why`: works out what a key names, and which of its instants is meant."""

from dataclasses import replace
from datetime import date, tzinfo

from dispatcher.common.errors import InvalidInput, NotFound, did_you_mean
from dispatcher.common.keys import parse_key, parse_run_key
from dispatcher.common.zones import parse_optional_zone
from dispatcher.diagnosis import explain_batch, explain_feed, explain_run
from dispatcher.diagnosis.day_summary import DaySummary
from dispatcher.diagnosis.explain_trigger import TriggerExplainer, expired
from dispatcher.diagnosis.moment import InZone, Moment, When, read_moment
from dispatcher.diagnosis.results import Explanation, story
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import command, counted, named, without_repeated_dates
from dispatcher.lifecycle.job_for_request import workers_handlers
from dispatcher.operations import feeds
from dispatcher.operations.run_targets import no_such_run
from dispatcher.store import batches, definition_index, keyed_runs, retention
from dispatcher.store.ids import ID
from dispatcher.store.queries import definitions, instants, limit_use
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.store import Store

MOST_TRIGGERS = 20

_RUNS_TRIED = 5
_MOST_LANES = 1000


def explain(
    store: Store,
    subject: object,
    at: date | str | None = None,
    *,
    timezone: str | tzinfo | None = None,
    by_run_key: bool = True,
) -> Explanation:
    """Explain a run or a batch, given itself or its id; or a run, trigger, job or feed, by its key.

    Times are read and written in `timezone`, or else in the trigger's zone. Without `by_run_key`,
    the answer does not depend on whether a run has that key.
    """
    zone = parse_optional_zone(timezone)
    name = parse_run_key(getattr(subject, "id", subject))
    with store.read() as tx:
        when = InZone(at, zone) if at and zone else at
        told = _of_name(Snapshot(tx, zone), name, when, by_run_key)
    return replace(told, lines=without_repeated_dates(told.lines))


def _of_name(snapshot: Snapshot, name: str, at: When, by_run_key: bool) -> Explanation:
    tx = snapshot.tx
    for run in runs_by_id(tx, [name.lower()]):
        return _of_run(snapshot, run, at)
    if batch := batches.get(tx, name.lower()):
        return explain_batch.tell(snapshot, batch)
    try:
        key = parse_key(name)
    except InvalidInput:
        key = name  # A run's key may be any text.
    feed = next((each for each in feeds.listed(tx) if each.name == name), None)
    if definition_index.existing(tx, "trigger", [key]):
        return _of_trigger(snapshot, key, at)
    if definition_index.existing(tx, "job", [key]):
        told, pauses = _of_job(snapshot, key, at), snapshot.pauses_over(None, key, snapshot.now)
        # The run that is explained may have ended before the pauses that hold all the others.
        lines = [line for line in map(snapshot.describe_pause, pauses) if line not in told.lines]
        told = told.followed_by(*lines, _held_lanes(snapshot, key, told))
        if feed is None or feed.job != key:
            return told
        # A feed often has the name of its job.
        of_feed = explain_feed.tell(snapshot, feed)
        if of_feed.outcome == "reading" or at is not None:
            return told.followed_by(*(line for line in of_feed.lines if line not in told.lines))
        return of_feed
    if feed is not None:
        return explain_feed.tell(snapshot, feed)
    if by_run_key and (of_run := _of_run_key(snapshot, name, at)):
        return of_run
    sought = "trigger, job or run" if by_run_key else "trigger or job"
    return _of_something_gone(snapshot, key, at, sought)


def _of_run_key(snapshot: Snapshot, key: str, at: When) -> Explanation | None:
    """Explain the newest run that has this key. An unfinished one comes first."""
    for is_finished, find in enumerate((keyed_runs.last_unfinished, keyed_runs.last_finished)):
        jobs = keyed_runs.jobs_with(snapshot.tx, key, bool(is_finished), limit=5)
        if found := find(snapshot.tx, [(job, key) for job in jobs]):
            run, *others = sorted(found.values(), key=lambda run: run.id, reverse=True)
            lines = [f"Job {each.job!r} has this key too, on run {each.id}." for each in others]
            return _of_run(snapshot, run, at).followed_by(*lines)
    return None


def _held_lanes(snapshot: Snapshot, job: str, told: Explanation) -> str | None:
    """Name the lanes that failed runs hold, unless the explanation is about the only one."""
    held = limit_use.held_by_failures(snapshot.tx, _MOST_LANES, job)
    if all(row.id in str(told) for row in held):
        return None
    lanes = counted(len(held), "lane", _MOST_LANES)
    return f"Failed runs hold {lanes} of this job; see {command('why', held[0].id)}."


def _of_run(snapshot: Snapshot, run: RunRow, at: When) -> Explanation:
    instant = None
    if run.trigger is not None:
        trigger = TriggerExplainer(snapshot, run.trigger, run.job)
        snapshot.zone = trigger.zone
        if at is not None and run.until is not None:
            instant = trigger.instants.meant_by(read_moment(at, snapshot.zone, snapshot.now))
            if instant is not None and not run.scheduled_for <= instant <= run.until:
                instant = None
    return explain_run.tell(snapshot, run, instant)


def _of_trigger(snapshot: Snapshot, key: str, at: When) -> Explanation:
    trigger = TriggerExplainer(snapshot, key)
    if (moment := read_moment(at, trigger.zone, snapshot.now)).day:
        summary = DaySummary(snapshot)
        summary.add_trigger(trigger, moment)
        if told := summary.tell(key, moment):
            return told
    return trigger.tell(at)


def _of_job(snapshot: Snapshot, job: str, at: When) -> Explanation:
    rows = definitions.page_of_triggers(snapshot.tx, None, None, MOST_TRIGGERS + 1, job)
    explainers = [TriggerExplainer(snapshot, row.key, job) for row in rows[:MOST_TRIGGERS]]
    left_out = None
    if len(rows) > MOST_TRIGGERS:
        left_out = (
            f"Only its first {MOST_TRIGGERS} triggers were looked at; ask about one by its key."
        )
    distances = {each.key: _distance(snapshot, each, at) for each in explainers}
    nearest = min(explainers, key=lambda each: distances[each.key], default=None)
    if nearest is not None:
        snapshot.zone = nearest.zone
    moment = read_moment(at, snapshot.zone, snapshot.now)
    if moment.day:
        summary = DaySummary(snapshot)
        for each in explainers:
            summary.add_trigger(each, moment)
        summary.add_other_runs(job, {each.key for each in explainers}, moment)
        if told := summary.tell(job, moment):
            return told.followed_by(left_out)
    run = _nearest_run(snapshot, job, moment, {row.key for row in rows})
    if nearest is None:
        return _without_trigger(snapshot, job, run, moment, at is None)
    is_nearer = run and abs(run.scheduled_for - moment.at) < distances[nearest.key]
    if run and is_nearer and (at is None or moment.holds(run.scheduled_for)):
        return _of_run(snapshot, run, None).followed_by(
            f"For the job's scheduled fires, ask about {named(distances)}."
        )
    others = named(key for key in distances if key != nearest.key)
    return nearest.tell(at).followed_by(
        f"The job's other triggers: {others}." if others else None, left_out
    )


def _distance(snapshot: Snapshot, trigger: TriggerExplainer, at: When) -> float:
    """Rank a trigger by how far its nearest instant is from the time asked about."""
    instants, now = trigger.instants, snapshot.now
    if at is None:
        if (last := instants.before(now)) is not None:
            return now - last
        # Adding `now` ranks a trigger that was never due after all that were.
        following = instants.after(now)
        return float("inf") if following is None else now + following
    moment = read_moment(at, trigger.zone, now)
    if (meant := instants.meant_by(moment)) is not None:
        return abs(meant - moment.at)
    sides = (instants.before(moment.at), instants.after(moment.at))
    return min((now + abs(each - moment.at) for each in sides if each), default=float("inf"))


def _nearest_run(snapshot: Snapshot, job: str, moment: Moment, triggers: set[str]) -> RunRow | None:
    """Find the job's run nearest to `moment`, among those that none of `triggers` fired."""
    found = [
        run
        for state in State
        for run in instants.made_around(snapshot.tx, job, state, moment.at, _RUNS_TRIED)
        if run.origin != Origin.TRIGGER or run.trigger not in triggers
    ]
    found.sort(key=lambda run: run.id, reverse=True)
    return min(found, key=lambda run: abs(run.scheduled_for - moment.at), default=None)


def _without_trigger(
    snapshot: Snapshot, job: str, run: RunRow | None, moment: Moment, latest: bool
) -> Explanation:
    alone = f"Job {job!r} has no trigger, so it runs only when it is enqueued, fired or chained."
    if run is not None and (latest or moment.holds(run.scheduled_for)):
        return _of_run(snapshot, run, None).followed_by(alone)
    if moment.at < (pruned_before := retention.pruned_before(snapshot.tx, [job])):
        told = expired(snapshot, moment.at, pruned_before)
    else:
        told = story(
            "no_trigger",
            alone,
            f"Its nearest run is {run.id}, for {snapshot.time(run.scheduled_for)} ({run.state})."
            if run
            else "No run of it is on record. One enqueued in a transaction needs its commit.",
            advice=f"Add a trigger, or run it now with {command('fire', job)}.",
        )
    return snapshot.about(told, None, job, None)


def _of_something_gone(snapshot: Snapshot, key: str, at: When, sought: str) -> Explanation:
    tx = snapshot.tx
    removals = {
        change.kind: change
        for change in reversed(definitions.recent_changes(tx, key, 20))
        if change.action == "removed"
    }
    if "trigger" in removals:
        return _of_trigger(snapshot, key, at)
    if "job" in removals:
        moment = read_moment(at, snapshot.zone, snapshot.now)
        line = f"Job {key!r} was removed at {snapshot.when(removals['job'].changed_at)}."
        run = _nearest_run(snapshot, key, moment, set())
        if at is not None and run is not None and moment.holds(run.scheduled_for):
            return _of_run(snapshot, run, at).followed_by(line)
        told = story("removed", line, advice="To bring it back, apply its definition again.")
        return snapshot.about(told, None, key, None)
    if ID.fullmatch(key.lower()):
        raise no_such_run(key)
    if key in (handlers := workers_handlers(tx)):
        moment = read_moment(at, snapshot.zone, snapshot.now)
        return _without_trigger(snapshot, key, None, moment, at is None)
    known = definition_index.some_keys(tx, "trigger") + definition_index.some_keys(tx, "job")
    hint = did_you_mean(key, [*known, *handlers, *(each.name for each in feeds.listed(tx))])
    raise NotFound(
        f"there is no {sought} {key!r}"
        f"{hint or '; check the key, and that its file was applied to this store'}"
    )
