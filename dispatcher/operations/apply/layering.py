"""Lays definitions over what handlers declare, and uncovers that when a definition is removed."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from dispatcher.common.chunks import chunks
from dispatcher.common.errors import InvalidInput
from dispatcher.common.values import EMPTY_MAP, unpack
from dispatcher.definitions.announcement import declarer_of
from dispatcher.definitions.job import JobDefinition
from dispatcher.definitions.layers import is_stated, job_from_layers, scheduled_over, with_declared
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.operations.apply.declared_triggers import definition_of
from dispatcher.operations.apply.references import Removals, removal_of_jobs
from dispatcher.store import declarations, definition_index, jobs, triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation


def layered_jobs(tx: Transaction, wanted: Definitions) -> Iterator[JobDefinition]:
    """Yield the wanted jobs, and the others that a wanted declaration affects, fully merged."""
    new = {row.key: row for row in wanted.declarations}
    others = set(jobs.keys_running(tx, new)).difference(job.key for job in wanted.jobs)
    # A job that a newer release has written is left to that release.
    affected = [job for job in jobs.whole(tx, others).values() if not job.options.unknown]
    for chunk in chunks([*wanted.jobs, *affected]):
        rows = declarations.get(tx, {job.options.handler for job in chunk if job.options.handler})
        for job in chunk:
            row = new.get(handler := job.options.handler or "") or rows.get(handler)
            yield job if row is None else with_declared(job, row.options)


def over_stored(tx: Transaction, wanted: Definitions) -> Definitions:
    """Keep what `schedule` leaves alone of its job."""
    [job] = wanted.jobs
    stored = jobs.whole(tx, [job.key]).get(job.key)
    return wanted if stored is None else replace(wanted, jobs=[scheduled_over(stored, job)])


def pruning(tx: Transaction, wanted: Definitions) -> tuple[Definitions, Removals]:
    """What a file no longer has goes back to what its decorator declares, or else is removed."""
    removals = Removals.pruned_by(tx, wanted)
    return _uncover(tx, wanted, removals, _declared_jobs(tx, removals.jobs))


def removing(tx: Transaction, kind: str, keys: set[str]) -> tuple[Definitions, Removals]:
    """Like `pruning`, but a declaration that no worker announces any more goes too."""
    present = declarations.contents(tx, {each.digest for each in declarations.announcers(tx)})
    announced = {name for each in present.values() for name in each.handlers}
    wanted, removals, kept = Definitions(), Removals(triggers=keys), set()
    if kind == "job":
        declared = jobs.whole(tx, _declared_jobs(tx, keys) & announced)
        kept = {key for key, job in declared.items() if is_stated(job.layers)}
        wanted, removals = removal_of_jobs(tx, keys)
    forgotten = set()
    for row in triggers.get(tx, removals.triggers):
        if (handler := declarer_of(row.source)) in kept:
            removals.triggers.remove(row.key)
        elif handler in announced:
            raise InvalidInput(
                f"cannot remove the trigger {row.key!r}: running workers declare it on {handler}; "
                "take it off the decorator, or pause it"
            )
        elif handler is not None:
            forgotten.add(handler)
    wanted, removals = _uncover(tx, wanted, removals, kept)
    declarers = definition_index.owners(tx, Relation.DECLARES, removals.triggers)
    rows = declarations.get(tx, forgotten.union(handler for _, handler in declarers)).values()
    # A worker that returns with the declaration then has it applied again.
    unannounced = [row._replace(announced=None, origin=None, problem=None) for row in rows]
    return replace(wanted, declarations=unannounced), removals


def _declared_jobs(tx: Transaction, keys: Collection[str]) -> set[str]:
    return {
        key
        for key, row in declarations.get(tx, keys).items()
        if (row.options, row.triggers) != (EMPTY_MAP, EMPTY_MAP)
        and not (row.declared and row.declared.is_retired)
    }


def _uncover(
    tx: Transaction, wanted: Definitions, removals: Removals, declared_jobs: set[str]
) -> tuple[Definitions, Removals]:
    removed_jobs = removals.jobs - declared_jobs
    uncovered = list(_uncovered_triggers(tx, removals.triggers, removed_jobs))
    return (
        replace(
            wanted,
            jobs=[*wanted.jobs, *(job_from_layers(key, {}) for key in sorted(declared_jobs))],
            triggers=[*wanted.triggers, *uncovered],
        ),
        replace(
            removals,
            jobs=removed_jobs,
            triggers=removals.triggers - {trigger.key for trigger in uncovered},
        ),
    )


def _uncovered_triggers(
    tx: Transaction, keys: set[str], removed_jobs: set[str]
) -> Iterator[TriggerDefinition]:
    declarers = dict(definition_index.owners(tx, Relation.DECLARES, keys))
    rows = declarations.get(tx, set(declarers.values()) - removed_jobs)
    for stored in triggers.get(tx, declarers):
        row = rows.get(declarers[stored.key])
        if row and row.announced and declarer_of(stored.source) is None:
            with suppress(InvalidInput):
                yield definition_of(tx, row.key, stored.key, unpack(row.triggers)[stored.key])
