"""Explains a batch, and the `then` that waits for it."""

from dispatcher.diagnosis.results import BY_ITSELF, Explanation, story
from dispatcher.diagnosis.run_wording import describe_run
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import command, counted
from dispatcher.store import batches, limit_queues, runs
from dispatcher.store.batches import BatchRow


def tell(snapshot: Snapshot, batch: BatchRow) -> Explanation:
    made = (
        f"Batch {batch.id}, of {counted(batch.total, 'member')}, was enqueued "
        f"{f'by run {batch.parent} ' if batch.parent else ''}at {snapshot.when(batch.created_at)}."
    )
    then = batch.then_run and f"Its `then` is {describe_run(snapshot, batch.then_run)}"
    told = _members(snapshot, batch).led_by(made).followed_by(then)
    if told.outcome == "batch" and (stoppage := snapshot.stoppage):
        return stoppage.led_by(*told.lines)
    return told


def awaited(snapshot: Snapshot, batch_id: str) -> Explanation:
    """Explain a `then` that has not been let go."""
    line = f"It starts once every member of batch {batch_id} has ended."
    batch = batches.get(snapshot.tx, batch_id)
    if batch is None or (told := _members(snapshot, batch)).outcome != "batch":
        return story("sending", line, "They all have, so it is about to be sent.", advice=BY_ITSELF)
    return told.led_by(line)


def _members(snapshot: Snapshot, batch: BatchRow) -> Explanation:
    last = batches.last_unfinished(snapshot.tx, batch.id)
    counts = batches.counts(snapshot.tx, batch.id)
    ended = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    if last is not None:
        left = max(1, batch.total - sum(counts.values()))
        lanes = [(run.job, run.lane) for run in runs.read(snapshot.tx, [last])]
        advice = f"Wait, or ask about that one: {command('why', last)}."
        for failed in limit_queues.held_by_failure(snapshot.tx, lanes).values():
            advice = (
                f"Run {failed} has failed and holds that one's lane. To go on, run "
                f"{command('retry', failed)} or {command('cancel', failed)}."
            )
        return story(
            "batch",
            f"The batch has {left:,} of {counted(batch.total, 'member')} left"
            + (f" ({ended})." if ended else "."),
            f"The last of those is {describe_run(snapshot, last)}",
            advice=advice,
        )
    line = f"Every member has ended ({ended})." if ended else "No member is left to run."
    if not counts["failed"]:
        return story("batch_ended", line)
    failed = command("runs", "--batch", batch.id, "--state", "failed")
    return story("batch_ended", line, advice=f"List those that failed with {failed}.")
