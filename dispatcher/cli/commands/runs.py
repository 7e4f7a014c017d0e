"""The `runs` command: a list of runs, or one in full."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from typing import Annotated, Any

import typer

from dispatcher.cli.options import (
    BatchFilter,
    Db,
    JobFilter,
    Json,
    LaneFilter,
    ParentFilter,
    Since,
    Timezone,
    TriggerFilter,
    Until,
    open_scheduler,
)
from dispatcher.cli.output import (
    clipped,
    fire_text,
    note,
    print_fields,
    print_json,
    print_listing,
    say,
    time_text,
    value_text,
)
from dispatcher.cli.tables import Table
from dispatcher.common.errors import InvalidInput, NotFound
from dispatcher.common.masking import masked
from dispatcher.common.times import format_duration
from dispatcher.operations import batches
from dispatcher.operations.lookups import parse_states
from dispatcher.operations.records import BatchRecord, Progress, RunRecord
from dispatcher.scheduler import Scheduler

_PAGE = 1000


def runs(
    run_id: Annotated[
        str | None,
        typer.Argument(metavar="[RUN-ID]", help="Show this run in full, or this batch's counts."),
    ] = None,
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
            help="waiting, pending, queued, running, succeeded, failed, cancelled, skipped or "
            "delivered; repeatable.",
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="KEY", help="Show the newest run of --job with this key."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            metavar="N",
            min=0,
            help="0 lists every one. Default: 20, or 100 with --json.",
        ),
    ] = None,
    zone: Timezone = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List runs and skipped fires, or show one run.

    The most recently made come first.

    Example: dispatcher runs --job 'ops/*' --state failed --since 2d
    """
    if limit is None:
        limit = 100 if as_json else 20
    states = [name for each in state or () for name in each.split(",")]
    filters: dict[str, Any] = {"job": job, "trigger": trigger, "since": since, "until": until}
    filters |= {"batch": batch, "parent": parent, "lane": lane}
    is_filtered = any((states, *filters.values()))
    zone = zone or UTC
    with open_scheduler(db) as scheduler:
        if run_id is not None or key is not None:
            if any((states, trigger, since, until, batch, parent, lane, key is None and job)):
                raise InvalidInput("filters are for the list; leave them out to show one run")
            record = _run_or_batch(scheduler, run_id, key, job)
            if as_json:
                print_json(record)
            elif isinstance(record, BatchRecord):
                _print_batch(record, zone)
            else:
                _print_run(record, zone)
            return
        table = Table([f"DUE ({zone})", "JOB", "STATE", "OUTCOME", "ID"], "OUTCOME")
        pages = _pages(
            partial(scheduler.runs, **filters, state=parse_states(states), timezone=zone),
            limit,
            as_json,
        )
        empty = "No runs match." if is_filtered else "No runs yet."
        print_listing(as_json, pages, table, partial(_row, zone=zone), empty)


def _run_or_batch(
    scheduler: Scheduler, run_id: str | None, key: str | None, job: str | None
) -> RunRecord | BatchRecord:
    try:
        return scheduler.get_run(run_id, key=key, job=job)
    except NotFound:
        if run_id is not None:
            with suppress(NotFound), scheduler.store.read() as tx:
                return batches.record(tx, run_id)
        raise


def _print_batch(batch: BatchRecord, zone: tzinfo) -> None:
    outcomes = ("succeeded", "failed", "cancelled", "skipped")
    print_fields(
        {
            "Batch": batch.id,
            "Made": fire_text(batch.created_at.astimezone(zone)),
            "Made by": batch.parent and f"run {batch.parent}",
            "State": "finished" if batch.finished else "unfinished",
            "Ended": Progress(batch.ended, batch.total),
            **{name.title(): f"{getattr(batch, name):,}" for name in outcomes},
            "Then": batch.then,
        }
    )


def _pages(
    fetch: Callable[..., list[RunRecord]], limit: int, quiet: bool
) -> Iterator[list[RunRecord]]:
    """Yield up to `limit` runs, or all if that is 0. Unless `quiet`, remark if there are more."""
    listed, after = 0, None
    while size := min(_PAGE, limit - listed) if limit else _PAGE:
        page = fetch(after=after, limit=size + 1)
        yield page[:size]
        if len(page) <= size:
            return
        listed, after = listed + size, page[size - 1].position
    if not quiet:
        note(f"These are the newest {listed:,}; --limit 0 lists every one.")


def _row(run: RunRecord, zone: tzinfo | None) -> list[str]:
    due = time_text(run.scheduled_for, zone)
    return [due, run.job, run.state, clipped(_outcome(run, zone)), run.id]


def _outcome(run: RunRecord, zone: tzinfo | None) -> str:
    if run.state in ("succeeded", "delivered"):
        text = _reason(run) if run.result is None else value_text(run.result)
    elif run.state == "failed":
        text = "holds its lane; " * run.holds_lane + masked(run.error or "")
    elif run.state == "running":
        text = str(run.progress or (f"on {run.worker}" if run.worker else ""))
    elif run.state == "queued" and not run.reason:
        text = f"in queue {run.queue}" if run.queue else ""
    elif run.state == "pending" and not run.reason:
        text = f"in the store, for queue {run.queue}" if run.queue else ""
    else:
        text = _reason(run)
    if run.until is not None and run.until != run.scheduled_for:
        text = f"until {time_text(run.until, zone)}, {text}"
    if run.cancel_requested and run.finished_at is None:
        text = f"asked to cancel; {text}"
    return f"(attempt {run.attempt}) {text}" if run.attempt > 1 else text


def _reason(run: RunRecord) -> str:
    return ": ".join(filter(None, (run.reason, masked(run.detail))))


def _print_run(run: RunRecord, zone: tzinfo) -> None:
    def when(instant: datetime | None) -> str | None:
        return None if instant is None else fire_text(instant.astimezone(zone))

    took = None
    if run.started_at and run.finished_at:
        seconds = max((run.finished_at - run.started_at).total_seconds(), 0)
        took = format_duration(timedelta(seconds=round(seconds, 3)))
    is_cancelling = run.cancel_requested and run.finished_at is None
    print_fields(
        {
            "Run": run.id,
            "Job": run.job,
            "Made by": f"{run.origin} {run.trigger or run.parent or ''}".strip(),
            "Batch": run.batch,
            "Lane": run.lane,
            "Holds lane": "until it is retried or cancelled" if run.holds_lane else None,
            "Key": run.key,
            "Merged calls": run.merged_calls or None,
            "State": f"{run.state}, asked to cancel" if is_cancelling else run.state,
            "Progress": run.progress,
            "Reason": _reason(run),
            "Attempt": run.attempt if run.until is None else None,
            "Priority": run.priority or None,
            "Queue": run.queue,
            "Worker": run.worker,
            "Due": when(run.scheduled_for),
            "Until": when(run.until),
            "Next try": when(run.next_try_at),
            "Started": when(run.started_at),
            "Finished": when(run.finished_at),
            "Took": took,
            "Data": value_text(run.data) if run.data else None,
            "Meta": value_text(run.meta) if run.meta else None,
            "Result": value_text(run.result)
            if run.state == "succeeded" and not run.reason
            else None,
            "Error": masked(run.error),
        }
    )
    for attempt in run.attempts:
        place = f" on {attempt.worker}" if attempt.worker else ""
        say()
        say(f"Attempt {attempt.attempt}: {attempt.outcome}{place}, {when(attempt.finished_at)}")
        if attempt.succeeded_at:
            say(f"    It was given up, but then reported success: {when(attempt.succeeded_at)}")
        if story := attempt.traceback or attempt.error:
            say(f"    {masked(story).rstrip()}")
