"""Commands for runs that exist: cancel, move and retry."""

import sys
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal

import typer

from dispatcher.cli.confirming import confirm
from dispatcher.cli.options import (
    After,
    At,
    BatchFilter,
    Db,
    DryRun,
    JobFilter,
    Json,
    LaneFilter,
    ParentFilter,
    Since,
    Timezone,
    TriggerFilter,
    Until,
    Yes,
    open_scheduler,
)
from dispatcher.cli.output import answer, note, print_json, say, second_text
from dispatcher.common.errors import InvalidInput, NotFound, short_repr
from dispatcher.common.keys import EVERYTHING
from dispatcher.diagnosis.wording import counted
from dispatcher.operations.cancel_move_retry import PASSED_OVER
from dispatcher.operations.records import CancelCounts
from dispatcher.scheduler import Scheduler

RunId = Annotated[str | None, typer.Argument(metavar="[RUN-ID]", help="From `dispatcher runs`.")]
Key = Annotated[
    str | None, typer.Option("--key", metavar="KEY", help="The key that it was enqueued with.")
]
KeysJob = Annotated[
    str | None, typer.Option("--job", metavar="JOB", help="The job that the --key belongs to.")
]

_MOST_JOBS_NAMED = 5
_CANCEL_CASES = {
    "cancelled": "Cancelled: it will not run.",
    "requested": "Asked to stop: a worker may have it already, so it may still finish. "
    "`dispatcher runs` will show how it ended.",
    "finished": "Too late: it had already finished.",
}


def cancel(
    run_id: RunId = None,
    key: Key = None,
    job: JobFilter = None,
    trigger: TriggerFilter = None,
    batch: BatchFilter = None,
    parent: ParentFilter = None,
    lane: LaneFilter = None,
    state: Annotated[
        list[str] | None,
        typer.Option(
            "--state",
            metavar="STATE",
            help="waiting, pending, queued or running; or failed, to free ordered lanes.",
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    zone: Timezone = None,
    everything: Annotated[bool, typer.Option("--all", help="Every unfinished run.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Cancel a run, or all that match a filter, and say whether that is final.

    It is final for a run that no worker can have yet. Otherwise it is a request. With a filter,
    it shows the count first, and asks.

    \b
    Examples:
      dispatcher cancel --job orders/check --key order-7
      dispatcher cancel --job 'mail/*' --until 2h
    """
    filters: dict[str, Any] = {"trigger": trigger, "batch": batch, "parent": parent, "lane": lane}
    filters |= {"since": since, "until": until}
    filters["state"] = state and [each for given in state for each in given.split(",")]
    filters = {name: value for name, value in filters.items() if value not in (None, [])}
    is_one = run_id is not None or key is not None
    if (filters or everything or dry_run) if is_one else not (filters or everything or job):
        raise InvalidInput(
            "give either a run, or its key, or a filter: --job, --trigger, --batch, --parent, "
            "--lane, --state, --since, --until or --all. Only a filter takes --dry-run"
        )
    with open_scheduler(db) as scheduler:
        if not is_one:
            # A batch is one thing that the user has named, so a script need not add --yes.
            is_named = job is None and filters.keys() == {"batch"} and not sys.stdin.isatty()
            filters |= {"job": EVERYTHING if job is None else job, "timezone": zone}
            _cancel_many(scheduler, filters, dry_run, yes or is_named, as_json)
            return
        outcome = scheduler.cancel(run_id, key=key, job=job)
    if as_json:
        print_json({"id": run_id, "key": key, "outcome": outcome})
    if outcome == "not_found":
        raise NotFound(
            f"no unfinished run has the key {short_repr(key)}; it is wrong, or the run ended"
        )
    if not as_json:
        say(_CANCEL_CASES[outcome])


def _cancel_many(
    scheduler: Scheduler, filters: dict[str, Any], dry_run: bool, yes: bool, as_json: bool
) -> None:
    counts = scheduler.cancel_many(**filters, dry_run=dry_run or not yes)
    if counts.jobs and not (dry_run or yes):
        confirm(f"Cancel {_by_job(counts)}?", yes)
        counts = scheduler.cancel_many(**filters)
    words = (
        ("Would cancel", "Would ask", "Would free") if dry_run else ("Cancelled", "Asked", "Freed")
    )
    lines = [
        (counts.cancelled, "run", words[0] + " {}."),
        (counts.requested, "run", words[1] + " workers to stop {}, which may still finish."),
        (counts.lanes_freed, "lane", words[2] + " {} that waited for a failed run."),
        (counts.finished, "run", "Too late for {}, which had finished."),
    ]
    said = [line.format(counted(count, noun)) for count, noun, line in lines if count]
    first = f"Matched {_by_job(counts)}." if said else "No unfinished run matches."
    answer(as_json, [counts], first, *said)


def _by_job(counts: CancelCounts) -> str:
    runs = counted(sum(counts.jobs.values()), "run")
    if len(counts.jobs) == 1:
        return f"{runs} of {next(iter(counts.jobs))}"
    named = [f"{count:,} of {job}" for job, count in islice(counts.jobs.items(), _MOST_JOBS_NAMED)]
    more = ", ..." * (len(counts.jobs) > _MOST_JOBS_NAMED)
    return f"{runs} of {counted(len(counts.jobs), 'job')} ({', '.join(named)}{more})"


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
    state: Annotated[
        Literal["failed", "cancelled"],
        typer.Option(
            "--state", metavar="STATE", case_sensitive=False, help="failed or cancelled runs."
        ),
    ] = "failed",
    since: Since = None,
    until: Until = None,
    finished_since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Ended from this time, as in 2h.")
    ] = None,
    finished_until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Ended up to this time or day.")
    ] = None,
    zone: Timezone = None,
    everything: Annotated[bool, typer.Option("--all", help="Every failed run.")] = False,
    now: Annotated[
        bool, typer.Option("--now", help="Don't wait for a cancelled run's own time.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run failed runs again, by id or by filter.

    Each keeps its id and its earlier attempts, and gets all of its retries again. With a filter
    at a terminal, it shows the count first, and asks.

    Example: dispatcher retry --job ops/dump --finished-since 2h
    """
    filters: dict[str, Any] = {"job": job, "trigger": trigger, "batch": batch, "parent": parent}
    filters |= {"lane": lane, "since": since, "until": until}
    filters |= {"finished_since": finished_since, "finished_until": finished_until}
    if bool(run_ids) == any((*filters.values(), everything)):
        raise InvalidInput(
            "give either runs' ids, or a filter: --job, --trigger, --batch, --parent, --lane, "
            "--since, --until, --finished-since, --finished-until or --all"
        )
    with open_scheduler(db) as scheduler:
        if run_ids:
            retried = scheduler.retry(*run_ids, now=now, dry_run=dry_run)
        else:
            by_filter = partial(
                scheduler.retry_failed, **filters, state=state, timezone=zone, now=now
            )
            asks = sys.stdin.isatty() and not (yes or dry_run)
            retried = by_filter(dry_run=dry_run or asks)
            if asks and retried:
                confirm(f"Retry {counted(len(retried), 'run')}?", yes)
                retried = by_filter()
    lines = [f"{'Would retry' if dry_run else 'Retrying'} {counted(len(retried), 'run')}."]
    if not retried:
        lines = ["No run that can be retried matches."]
    if retried.delayed:
        sooner = "--now" if dry_run else "`dispatcher move`"
        lines.append(
            f"Not due yet: {counted(retried.delayed, 'run')}. "
            f"Each waits for its own time; {sooner} runs one sooner."
        )
    for reason, count in retried.passed_over.items():
        lines.append(f"Passed over {counted(count, 'run')}: {PASSED_OVER[reason]}.")
    answer(as_json, ({"id": run.id} for run in retried), *lines)
    for line in lines[1:] if as_json else ():
        note(line)
