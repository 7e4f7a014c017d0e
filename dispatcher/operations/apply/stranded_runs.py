"""Warns of the unfinished runs that no worker could take once some code is deployed."""

from collections.abc import Collection, Iterator

from dispatcher.common.chunks import chunks
from dispatcher.common.errors import InvalidInput
from dispatcher.common.masking import masked_text
from dispatcher.common.values import unpack
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.handlers.registry import Handler, find_handler
from dispatcher.operations.apply.outcome import Change
from dispatcher.operations.apply.references import Removals
from dispatcher.store import backlog, jobs, limit_queues, runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin

MOST_COUNTED = 1000
PAYLOADS_AT_ONCE = 50


def lacking_handlers(
    tx: Transaction, retired: list[str], wanted: Definitions, removals: Removals
) -> list[Change]:
    """Warn of the unfinished runs whose handlers the code no longer has."""
    handlers = {
        key: job.handler for key, job in jobs.options(tx, jobs.keys_running(tx, retired)).items()
    }
    handlers |= {job.key: job.options.handler for job in wanted.jobs if job.key in handlers}
    notes: dict[str, list[str]] = {}
    for key, handler in sorted(handlers.items()):
        if handler not in retired or key in removals.jobs:
            continue
        if count := runs.count_unfinished(tx, key, MOST_COUNTED):
            amount = f"{'at least ' * (count == MOST_COUNTED)}{count:,}"
            notes.setdefault(handler, []).append(
                f"Job {key!r} has {amount} unfinished run{'s' * (count > 1)}, which no worker "
                f"could take. If the function was renamed, give it renamed_from={handler!r}."
            )
    return [Change("handler", name, "removed", notes=each) for name, each in notes.items()]


def with_unfit_data(tx: Transaction, handlers: Collection[str]) -> list[Change]:
    """Try the data of each job's waiting runs on this process's release of its handler."""
    notes: dict[str, list[str]] = {}
    for key, job in sorted(jobs.options(tx, jobs.keys_running(tx, handlers)).items()):
        handler = find_handler(job.handler or "")
        if handler is None or not (reasons := list(_misfits(tx, key, handler))):
            continue
        notes.setdefault(handler.name, []).append(
            f"Job {key!r} has {len(reasons):,} or more unfinished runs that this code cannot take: "
            f"{masked_text(reasons[0], 300)}. "
            "Accept the old arguments too, until those runs have ended."
        )
    return [Change("handler", name, "changed", notes=each) for name, each in notes.items()]


def _misfits(tx: Transaction, job: str, handler: Handler) -> Iterator[str]:
    if handler.may_be_given_arguments or not handler.parameters.takes_data:
        return
    for ids in chunks(limit_queues.ids_of_job(tx, job)[:MOST_COUNTED], PAYLOADS_AT_ONCE):
        # A trigger's runs take its new data, and a feed's lose the fields that do not fit.
        calls = [
            run for run in runs.read(tx, ids) if run.origin not in (Origin.TRIGGER, Origin.FEED)
        ]
        backlog.load_payloads(tx, calls)
        for data in (unpack(run.data) for run in calls if run.data):
            try:
                handler.parameters.from_plain(data)
            except InvalidInput as error:
                yield str(error)
            else:
                yield from filter(None, [handler.misfit(data)])
