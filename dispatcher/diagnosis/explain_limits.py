"""Explains a run that waits for its lane, for its shared limit, or for the end of a hold."""

from collections import Counter

from dispatcher.definitions.job import JobOptions
from dispatcher.diagnosis.results import BY_ITSELF, Explanation, story
from dispatcher.diagnosis.run_wording import describe_run
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import UPGRADE, command, counted, lane_name, named, start_worker
from dispatcher.lifecycle.transitions import held_with
from dispatcher.store import lanes, limit_queues
from dispatcher.store.queries import limit_use
from dispatcher.store.queries.limit_use import MOST_COUNTED
from dispatcher.store.run_row import RunRow


def tell(snapshot: Snapshot, run: RunRow, job: JobOptions) -> Explanation | None:
    """Go through what a run has to pass, in order. Return None if nothing is in its way."""
    if run.shared_limit is not None:
        return held(snapshot, run) or _under_shared_limit(snapshot, run.shared_limit)
    return (
        (None if run.admitted else _out_of_turn(snapshot, run, job))
        or held(snapshot, run)
        or (None if run.admitted else _without_place(snapshot, run, job))
        or _under_rate(run, job)
        or (_unusable(snapshot, job.limit) if job.limit else None)
    )


def held(snapshot: Snapshot, run: RunRow) -> Explanation | None:
    lane = held_with(run.job, run.lane, snapshot.options(run.job))
    if (until := lanes.holds(snapshot.tx, [lane]).get(lane)) is None:
        return None
    return story(
        "held",
        f"A handler raised Retry(hold=True), which holds back {lane_name(*lane)} "
        f"until {snapshot.when(until)}.",
        advice=BY_ITSELF,
    )


def starved_of_places(snapshot: Snapshot, name: str) -> Explanation | None:
    """Explain a shared limit that lets nothing go, because of runs that no worker can take."""
    if (limit := snapshot.limit(name)) is None or not snapshot.collects_heartbeats:
        return None
    unstarted = limit_use.unstarted_by_queue(snapshot.tx, name)
    stranded = {
        queue: n for queue, n in sorted(unstarted.items()) if not snapshot.workers_of(queue)
    }
    room = filter(None, (limit.max_concurrent, limit.rate_limit and limit.most_unstarted))
    if not stranded or sum(stranded.values()) < min(map(int, room)):
        return None
    return story(
        "no_worker",
        f"The shared limit {name!r} lets no more runs go, as its places are kept by "
        f"{counted(sum(stranded.values()), 'run')} in queue {named(stranded)}, with no worker.",
        advice=f"Start one with {start_worker(min(stranded))}, or pause the jobs of that queue.",
    )


def free_the_lane(run_id: str) -> str:
    return (
        f"Mend the cause and run {command('retry', run_id)}, "
        f"or go on without that run: {command('cancel', run_id)}."
    )


def define_limit(name: str) -> str:
    return f"Define it with scheduler.add_limit({name!r}, ...), or in a schedule file's [limits]."


def _out_of_turn(snapshot: Snapshot, run: RunRow, job: JobOptions) -> Explanation | None:
    if not job.ordered:
        return None
    tx, lane = snapshot.tx, (run.job, run.lane)
    rule = f"The runs of {lane_name(*lane)} go in the order enqueued"
    if failed := limit_queues.held_by_failure(tx, [lane]).get(lane):
        line = f"{rule}, and are held by {describe_run(snapshot, failed)}"
        return story("lane_held", line, advice=free_the_lane(failed))
    if (first := limit_queues.first_in_order(tx, [lane]).get(lane, run.id)) == run.id:
        return None
    earlier = counted(max(1, limit_use.earlier_in_lane(tx, run)), "earlier run", MOST_COUNTED)
    return story(
        "ordered",
        f"{rule}, and it is behind {earlier}.",
        f"The first is {describe_run(snapshot, first)}",
        advice=_look_at(first, "lets the next go"),
    )


def _without_place(snapshot: Snapshot, run: RunRow, job: JobOptions) -> Explanation | None:
    holders = limit_queues.holders(snapshot.tx, [(run.job, run.lane)]) if job.is_exclusive else []
    if len(holders) < job.max_concurrent:
        return None
    first = min(holder.id for holder in holders)
    return story(
        "blocked",
        f"The job allows {counted(job.max_concurrent, 'run')} at a time{_in_lane(run)}, "
        f"so it waits for {describe_run(snapshot, first)}",
        advice=_look_at(first, "frees its place"),
    )


def _under_rate(run: RunRow, job: JobOptions) -> Explanation | None:
    if job.rate_limit is None:
        return None
    line = f"It waits for its turn under the job's rate_limit of {job.rate_limit}{_in_lane(run)}."
    return story("rate_limited", line, advice="Wait, or raise rate_limit.")


def _under_shared_limit(snapshot: Snapshot, name: str) -> Explanation | None:
    if (limit := snapshot.limit(name)) is None or limit.unknown:
        return _unusable(snapshot, name)
    if starved := starved_of_places(snapshot, name):
        return starved.led_by(f"It waits for the shared limit {name!r}.")
    waiting = counted(limit_use.waiting(snapshot.tx, name), "run", MOST_COUNTED)
    crowd = f"That limit has {waiting} waiting, whose jobs and lanes take turns."
    holders = limit_queues.shared_holders(snapshot.tx, name) if limit.max_concurrent else []
    if limit.max_concurrent and len(holders) >= limit.max_concurrent:
        first = min(holder.id for holder in holders)
        jobs = named(job for job, _ in Counter(each.job for each in holders).most_common())
        return story(
            "shared_limit",
            f"The shared limit {name!r} allows {counted(limit.max_concurrent, 'run')} at a time, "
            f"and every place is taken, by {jobs}.",
            f"The oldest there is {describe_run(snapshot, first)}",
            crowd,
            advice=f"Wait, raise its max_concurrent, or look at that run: {command('why', first)}.",
        )
    if limit.rate_limit is None:
        return None
    line = f"It waits for its turn under the shared limit {name!r}, of {limit.rate_limit}."
    return story("shared_limit", line, crowd, advice="Wait, or raise that limit's rate_limit.")


def _unusable(snapshot: Snapshot, name: str) -> Explanation | None:
    if (limit := snapshot.limit(name)) is None:
        line = f"Its job names the shared limit {name!r}, which is not defined."
        return story("no_limit", line, advice=f"{define_limit(name)} The run then goes by itself.")
    if limit.unknown:
        line = f"The shared limit {name!r} has options of a newer release: {named(limit.unknown)}."
        return story("too_new", line, advice=UPGRADE)
    return None


def _in_lane(run: RunRow) -> str:
    return f" in lane {run.lane!r}" if run.lane else ""


def _look_at(run_id: str, effect: str) -> str:
    why, cancel = command("why", run_id), command("cancel", run_id)
    return f"Wait, or look at that run with {why}; {cancel} {effect}."
