"""Commands for runs that exist: cancel, move and retry."""

from typing import Annotated

import typer

from dispatcher.cli.commands.runs import BatchFilter, LaneFilter, ParentFilter
from dispatcher.cli.options import (
    After,
    At,
    Db,
    JobFilter,
    Json,
    Since,
    Timezone,
    TriggerFilter,
    Until,
    open_scheduler,
)
from dispatcher.cli.output import answer, print_json, say, second_text
from dispatcher.common.errors import InvalidInput, NotFound, short_repr
from dispatcher.diagnosis.wording import counted

RunId = Annotated[str | None, typer.Argument(metavar="[RUN-ID]", help="From `dispatcher runs`.")]
Key = Annotated[
    str | None, typer.Option("--key", metavar="KEY", help="The key that it was enqueued with.")
]
KeysJob = Annotated[
    str | None, typer.Option("--job", metavar="JOB", help="The job that the --key belongs to.")
]

_CANCEL_CASES = {
    "cancelled": "Cancelled: it will not run.",
    "requested": "Asked to stop: a worker may have it already, so it may still finish. "
    "`dispatcher runs` will show how it ended.",
    "finished": "Too late: it had already finished.",
}
_BATCH_CASES = {
    "cancelled": "Cancelled: no more of its members will run. Its `then` is not cancelled.",
    "requested": "Asked to stop: workers may have some of its members, which may still finish. "
    "The others are cancelled, but its `then` is not.",
    "finished": "Too late: all its members had finished.",
}


def cancel(
    run_id: RunId = None,
    key: Key = None,
    job: KeysJob = None,
    batch: BatchFilter = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Cancel a run or a batch, and say whether that is final.

    It is final for a run that no worker can have yet. Otherwise it is a request.

    Example: dispatcher cancel --job orders/check --key order-7
    """
    if batch is not None and any((run_id, key, job)):
        raise InvalidInput("give --batch alone, or else a run or its key")
    with open_scheduler(db) as scheduler:
        target = run_id if batch is None else scheduler.get_batch(batch)
        outcome = scheduler.cancel(target, key=key, job=job)
    if as_json:
        print_json({"id": batch or run_id, "key": key, "outcome": outcome})
    if outcome == "not_found":
        raise NotFound(
            f"no unfinished run has the key {short_repr(key)}; it is wrong, or the run ended"
        )
    if not as_json:
        say((_CANCEL_CASES if batch is None else _BATCH_CASES)[outcome])


def move(
    run_id: RunId = None,
    key: Key = None,
    job: KeysJob = None,
    after: After = None,
    at: At = None,
    zone: Timezone = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Give an enqueued run a new time.

    Example: dispatcher move --job orders/check --key order-7 --after 30m
    """
    with open_scheduler(db) as scheduler:
        run = scheduler.move(run_id, key=key, job=job, after=after, at=at, timezone=zone).record()
    answer(
        as_json, [run], f"The run of {run.job} is now due {second_text(run.scheduled_for, zone)}."
    )


def retry(
    run_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN-ID]...", help="Failed or cancelled runs.")
    ] = None,
    job: JobFilter = None,
    trigger: TriggerFilter = None,
    batch: BatchFilter = None,
    parent: ParentFilter = None,
    lane: LaneFilter = None,
    since: Since = None,
    until: Until = None,
    zone: Timezone = None,
    everything: Annotated[bool, typer.Option("--all", help="Every failed run.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run failed runs again, by id or by filter.

    Each keeps its id and its earlier attempts, and gets all of its retries again.

    Example: dispatcher retry --job ops/dump --since 1d
    """
    if bool(run_ids) == any((job, trigger, batch, parent, lane, since, until, everything)):
        raise InvalidInput(
            "give either runs' ids, or a filter: --job, --trigger, --batch, --parent, --lane, "
            "--since, --until or --all"
        )
    with open_scheduler(db) as scheduler:
        if run_ids:
            retried = scheduler.retry(*run_ids)
        else:
            retried = scheduler.retry_failed(
                job=job,
                trigger=trigger,
                batch=batch and scheduler.get_batch(batch),
                parent=parent,
                lane=lane,
                since=since,
                until=until,
                timezone=zone,
            )
    line = (
        f"Retrying {counted(len(retried), 'run')}."
        if retried
        else "No run that can be retried matches."
    )
    answer(as_json, ({"id": run.id} for run in retried), line)
