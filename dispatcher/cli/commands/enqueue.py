"""Commands that make runs: enqueue, fire and backfill."""

from contextlib import nullcontext
from datetime import tzinfo
from typing import Annotated

import typer

from dispatcher.cli.confirming import confirm
from dispatcher.cli.options import (
    After,
    At,
    Data,
    Db,
    DryRun,
    Json,
    Timezone,
    Yes,
    open_scheduler,
    read_data,
)
from dispatcher.cli.output import answer, fire_text, note, second_text, value_text
from dispatcher.common.errors import DispatcherError, RunFailed
from dispatcher.common.times import parse_duration
from dispatcher.diagnosis.wording import counted
from dispatcher.operations.as_json import to_plain
from dispatcher.operations.records import RunRecord
from dispatcher.protocol.messages import OnDuplicate
from dispatcher.scheduler import Scheduler
from dispatcher.scheduler.run_handle import Run

Job = Annotated[str, typer.Argument(metavar="JOB", help="A stored job's key.")]
Wait = Annotated[
    bool, typer.Option("--wait", help="Print the result when it comes; fail if the run fails.")
]
Timeout = Annotated[
    str | None,
    typer.Option("--timeout", metavar="DURATION", help="Wait, but no longer. The run goes on."),
]


def enqueue(
    job: Job,
    data: Data = None,
    after: After = None,
    at: At = None,
    zone: Timezone = None,
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="KEY", help="Names the run among those of its job."),
    ] = None,
    on_duplicate: Annotated[
        OnDuplicate | None,
        typer.Option(help="What to do if the key has an unfinished run.", show_default="merge"),
    ] = None,
    unique_for: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Make no run if one succeeded within this time."),
    ] = None,
    queue: Annotated[
        str | None, typer.Option("--queue", metavar="NAME", help="In place of the job's queue.")
    ] = None,
    expires: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="Skip it if it can't start this soon after it's due."
        ),
    ] = None,
    meta: Annotated[
        str | None, typer.Option(metavar="JSON", help="An object for the handler's context.meta.")
    ] = None,
    priority: Annotated[int | None, typer.Option(metavar="N", help="Higher goes first.")] = None,
    wait: Wait = False,
    timeout: Timeout = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run a job once, now or later.

    It prints the run's id. If the --key has a run already, it says what became of the call.

    \b
    Example:
      dispatcher enqueue orders/check --data '{"order_id": 7}' --after 2h
    """
    values = read_data(data)
    _check_timeout(timeout)
    with open_scheduler(db) as scheduler:
        run = scheduler.enqueue(
            job,
            values,
            after=after,
            at=at,
            timezone=zone,
            key=key,
            on_duplicate=on_duplicate,
            unique_for=unique_for,
            priority=priority,
            queue=queue,
            expires=expires,
            meta=read_data(meta, "--meta"),
        )
        if not as_json and ((record := run.record()).key or after or at):
            note(_what_became_of(record, run.created, zone))
        _report(scheduler, run, wait, timeout, as_json)


def fire(
    job: Job,
    data: Data = None,
    wait: Wait = False,
    timeout: Timeout = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run a job now, beside its triggers.

    Example: dispatcher fire ops/dump --wait
    """
    values = read_data(data)
    _check_timeout(timeout)
    with open_scheduler(db) as scheduler:
        _report(scheduler, scheduler.fire(job, values), wait, timeout, as_json)


def backfill(
    trigger: Annotated[str, typer.Argument(metavar="TRIGGER", help="A trigger's key.")],
    start: Annotated[
        str, typer.Option("--from", metavar="TIME", help="With no offset, in the trigger's zone.")
    ],
    end: Annotated[
        str, typer.Option("--to", metavar="TIME", help="Included. A date includes its whole day.")
    ],
    missing: Annotated[
        bool, typer.Option("--missing", help="Only the fires that were skipped or never made.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Run a trigger's jobs for its past fires.

    It shows the count first, and asks. Each run has its own scheduled_for, and obeys its job's
    limits. Fires that have already run are run again, unless you give --missing.

    \b
    Example:
      dispatcher backfill ops/nightly --from 2027-01-01 --to 2027-01-31
    """
    with open_scheduler(db) as scheduler:
        record = scheduler.get_trigger(trigger)
        zone = record.schedule.zone
        instants = scheduler.backfill_instants(trigger, start, end, missing=missing)
        if not instants:
            had = "missed" if missing else "had"
            note(f"{record.key} {had} no fires in that time, so there is nothing to run.")
            return
        runs = counted(len(instants) * len(record.jobs), "run")
        if missing and len(record.jobs) > 1:
            runs = f"up to {runs}"
        ends = [fire_text(instant.astimezone(zone)) for instant in (instants[0], instants[-1])]
        note(f"{counted(len(instants), 'fire')}, from {ends[0]} to {ends[1]}.")
        if dry_run:
            answer(as_json, ({"scheduled_for": each} for each in instants), f"Would make {runs}.")
            return
        confirm(f"Make {runs}?", yes)
        # The period is narrowed to the instants shown, in case another has come due since.
        made = scheduler.backfill(trigger, instants[0], instants[-1], missing=missing)
    line = f"Made {counted(len(made), 'run')} of {', '.join(record.jobs)}."
    answer(as_json, ({"id": run.id} for run in made), line)


def _what_became_of(run: RunRecord, created: bool, zone: tzinfo | None) -> str:
    due = f"is due {second_text(run.scheduled_for, zone)}"
    if run.reason == "successor":
        due = f"starts once run {run.detail}, which has the same key, has ended"
    if created:
        return f"The run of {run.job} {due}."
    state = (
        due
        if run.state == "waiting"
        else f"has {run.state}"
        if run.finished_at
        else f"is {run.state}"
    )
    return (
        f"No new run was made. The run of {run.job} with this key stands for the call, and {state}."
    )


def _check_timeout(timeout: str | None) -> None:
    """Check --timeout before the run is made, so that a mistake in it leaves no run behind."""
    if timeout is not None:
        parse_duration(timeout, "--timeout")


def _report(scheduler: Scheduler, run: Run, wait: bool, timeout: str | None, as_json: bool) -> None:
    # This is lazy, so the record is read only for --json, and after any wait.
    records = (to_plain(each.record()) | {"created": each.created} for each in [run])
    if not wait and timeout is None:
        answer(as_json, records, run.id)
        return
    if not as_json:
        note(f"Waiting for run {run.id}")
    if not any(node.kind == "scheduler" for node in scheduler.workers()):
        note("No scheduler is running; start one with `dispatcher run` or `dispatcher dev`.")
    # Loading rich would slow down the start of every command.
    from dispatcher.cli.progress_bar import progress_bar

    try:
        with nullcontext() if as_json else progress_bar(run):
            result = run.result(timeout)
    except (RunFailed, TimeoutError) as error:
        answer(as_json, records)
        raise DispatcherError(str(error)) from None
    answer(as_json, records, value_text(result))
