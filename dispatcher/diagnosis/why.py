"""Works out what a key names, and which of its instants is meant."""

import re
from dataclasses import replace
from datetime import datetime

from consumers.errors import InvalidInput, did_you_mean
from dispatcher.definitions.keys import parse_key, parse_name
from dispatcher.diagnosis import runs
from dispatcher.diagnosis.answers import Explanation, story
from dispatcher.diagnosis.moments import Moment, read_moment
from dispatcher.diagnosis.scene import Scene
from dispatcher.diagnosis.triggers import TriggerStory, expired
from dispatcher.diagnosis.wording import command, named, without_repeated_dates
from dispatcher.errors import NotFound
from dispatcher.operations.steering import no_such_run
from dispatcher.store import catalog, evidence, listings, retention
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.runs import unfinished_by_key
from dispatcher.store.store import Store

MOST_TRIGGERS = 50

_RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RUNS_TRIED = 5

When = datetime | str | None


def explain(store: Store, subject: object, at: When = None) -> Explanation:
    """`subject` is a run or its id, a trigger's or job's key, or an unfinished run's key."""
    name = parse_name(getattr(subject, "id", subject), "key")
    with store.read() as tx:
        told = _of_name(Scene(tx), name, at)
    return replace(told, lines=without_repeated_dates(told.lines))


def _of_name(scene: Scene, name: str, at: When) -> Explanation:
    tx = scene.tx
    for run in listings.runs_by_id(tx, [name.lower()]):
        return _of_run(scene, run, at)
    try:
        key = parse_key(name)
    except InvalidInput:
        key = name  # A run's key may be any text.
    if catalog.existing(tx, "trigger", [key]):
        return TriggerStory(scene, key).tell(at)
    if catalog.existing(tx, "job", [key]):
        return _of_job(scene, key, at)
    for run in listings.runs_by_id(tx, list(unfinished_by_key(tx, [name]).values())):
        return _of_run(scene, run, at)
    return _of_something_gone(scene, key, at)


def _of_run(scene: Scene, run: RunRow, at: When) -> Explanation:
    instant = None
    if run.trigger is not None:
        trigger = TriggerStory(scene, run.trigger, run.job)
        scene.in_zone(trigger.zone)
        if at is not None and run.until is not None:
            instant = trigger.instants.meant_by(read_moment(at, scene.zone, scene.now))
            if instant is not None and not run.scheduled_for <= instant <= run.until:
                instant = None
    return runs.tell(scene, run, instant)


def _of_job(scene: Scene, job: str, at: When) -> Explanation:
    rows = listings.page_of_triggers(scene.tx, None, None, MOST_TRIGGERS + 1, job)
    stories = [TriggerStory(scene, row.key, job) for row in rows[:MOST_TRIGGERS]]
    # How far each trigger's nearest instant is from the time asked about.
    distances = {each.key: _distance(scene, each, at) for each in stories}
    nearest = min(stories, key=lambda each: distances[each.key], default=None)
    if nearest is not None:
        scene.in_zone(nearest.zone)
    moment = Moment.near(scene.now) if at is None else read_moment(at, scene.zone, scene.now)
    run = _nearest_run(scene, job, moment, {row.key for row in rows})
    if nearest is None:
        return _without_trigger(scene, job, run, moment, at is None)
    is_nearer = run and abs(run.scheduled_for - moment.at) < distances[nearest.key]
    if run and is_nearer and (at is None or moment.holds(run.scheduled_for)):
        return _of_run(scene, run, None).followed_by(
            f"For the job's scheduled fires, ask about {named(distances)}."
        )
    others = named(key for key in distances if key != nearest.key)
    return nearest.tell(at).followed_by(
        f"The job's other triggers: {others}." if others else None,
        f"Only its first {MOST_TRIGGERS} triggers were looked at; ask about one by its key."
        if len(rows) > MOST_TRIGGERS
        else None,
    )


def _distance(scene: Scene, trigger: TriggerStory, at: When) -> float:
    instants, now = trigger.instants, scene.now
    if at is None:
        if (last := instants.before(now)) is not None:
            return now - last
        # Those that were never due come after all that were.
        following = instants.after(now)
        return float("inf") if following is None else now + following
    moment = read_moment(at, trigger.zone, now)
    if (meant := instants.meant_by(moment)) is not None:
        return abs(meant - moment.at)
    sides = (instants.before(moment.at), instants.after(moment.at))
    return min((now + abs(each - moment.at) for each in sides if each), default=float("inf"))


def _nearest_run(scene: Scene, job: str, moment: Moment, triggers: set[str]) -> RunRow | None:
    """Among runs that none of these triggers fired."""
    found = [
        run
        for state in State
        for run in evidence.made_around(scene.tx, job, state, moment.at, _RUNS_TRIED)
        if run.origin != Origin.TRIGGER or run.trigger not in triggers
    ]
    found.sort(key=lambda run: run.id, reverse=True)
    return min(found, key=lambda run: abs(run.scheduled_for - moment.at), default=None)


def _without_trigger(
    scene: Scene, job: str, run: RunRow | None, moment: Moment, latest: bool
) -> Explanation:
    alone = f"Job {job!r} has no trigger, so it runs only when it is enqueued, fired or chained."
    if run is not None and (latest or moment.holds(run.scheduled_for)):
        return _of_run(scene, run, None).followed_by(alone)
    if moment.at < retention.pruned_before(scene.tx):
        told = expired(scene, moment.at)
    else:
        told = story(
            "no_trigger",
            alone,
            f"Its nearest run is {run.id}, for {scene.time(run.scheduled_for)} ({run.state})."
            if run
            else "No run of it is on record. One enqueued in a transaction needs its commit.",
            advice=f"Add a trigger, or run it now with {command('fire', job)}.",
        )
    return scene.about(told, None, job, None)


def _of_something_gone(scene: Scene, key: str, at: When) -> Explanation:
    tx = scene.tx
    removals = {
        change.kind: change
        for change in reversed(listings.recent_changes(tx, key, 20))
        if change.action == "removed"
    }
    if "trigger" in removals:
        return TriggerStory(scene, key).tell(at)
    if "job" in removals:
        moment = Moment.near(scene.now) if at is None else read_moment(at, scene.zone, scene.now)
        line = f"Job {key!r} was removed at {scene.when(removals['job'].changed_at)}."
        run = _nearest_run(scene, key, moment, set())
        if at is not None and run is not None and moment.holds(run.scheduled_for):
            return _of_run(scene, run, at).followed_by(line)
        told = story("removed", line, advice="To bring it back, apply its definition again.")
        return scene.about(told, None, key, None)
    if _RUN_ID.fullmatch(key.lower()):
        raise no_such_run(key)
    hint = did_you_mean(key, catalog.some_keys(tx, "trigger") + catalog.some_keys(tx, "job"))
    raise NotFound(
        f"there is no trigger, job or unfinished run {key!r}"
        f"{hint or '; check the key, and that its file was applied to this store'}"
    )
