"""Gives a renamed job's runs, state and pauses, and its triggers' pauses, to the new keys."""

from dispatcher.common.keys import group_of
from dispatcher.definitions.job import stored_options
from dispatcher.lifecycle.changed_limits import LIMITING_OPTIONS, apply_changed_limits
from dispatcher.operations.apply.diff import Comparison
from dispatcher.store import (
    aliases,
    backlog,
    definition_index,
    job_times,
    jobs,
    pauses,
    renamed_triggers,
)
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.ids import new_id

# operations/leftover_runs.py moves the rest of the history, in transactions of its own.
HISTORY_AT_ONCE = 2000
_ALL = 2**31 - 1


def write_renames(comparison: Comparison) -> None:
    tx, renames, room = comparison.tx, comparison.renames, HISTORY_AT_ONCE
    _write_aliases(comparison)
    for old, new in sorted(renames.moves.items()):
        # Moving the runs waits for any transaction that is about to save the job's state.
        aliases.move_unfinished(tx, old, new)
        room -= aliases.move_history(tx, old, new, room)
        _move_pauses(tx, "job", old, new)
        job_times.advance(tx, (t._replace(job=new) for t in job_times.of(tx, [old]).values()))
        if not jobs.rename(tx, old, new):
            # Both jobs existed, so the runs that came over were under other options.
            job, was = comparison.jobs[new][0].options, stored_options(renames.stored[old].options)
            backlog.move(tx, new, job.job_queue)
            apply_changed_limits(tx, new, job, LIMITING_OPTIONS, was.limit)
    definition_index.forget_jobs(tx, renames.moves)
    for new, old in comparison.former_triggers.items():
        _move_pauses(tx, "trigger", old, new)
    if comparison.former_triggers:
        renamed_triggers.rename(tx, {old: new for new, old in comparison.former_triggers.items()})
    for new, old in renamed_triggers.unmoved(tx) if comparison.after else ():
        if old in comparison.after:
            # Another trigger takes that key, and their runs must not mix.
            renamed_triggers.move_history(tx, old, new, _ALL)
        elif room > 0:
            room -= renamed_triggers.move_history(tx, old, new, room)


def _write_aliases(comparison: Comparison) -> None:
    tx, renames = comparison.tx, comparison.renames
    before, after = renames.stored_aliases, renames.aliases
    if before == after:
        return
    dropped = before.keys() - after.keys()
    for name in dropped - set(renames.moves.values()):
        aliases.move_unfinished(tx, name, before[name])
        aliases.move_history(tx, name, before[name], _ALL)
    written = {name: job for name, job in after.items() if before.get(name) != job}
    aliases.put(tx, written, dropped)
    # A job's former handlers are kept for as long as it has an alias.
    known = definition_index.all_references(tx, Relation.ALSO_RUN_BY)
    pairs = {(renames.moves.get(job, job), handler) for job, handler in known}
    handlers = {job.key: job.options.handler for job in renames.jobs}
    for name, job in written.items():
        if name in renames.moves:
            pairs.add((job, stored_options(renames.stored[name].options).handler or ""))
        elif handlers.get(job) == job:
            pairs.add((job, name))
    aliased = set(after.values())
    kept = [(job, handler) for job, handler in pairs if handler and job in aliased]
    definition_index.set_references(tx, Relation.ALSO_RUN_BY, {job for job, _ in known}, kept)


def _move_pauses(tx: Transaction, kind: str, old: str, new: str) -> None:
    aliases.move_pauses(tx, kind, old, new)
    if group_of(old) != group_of(new):
        # Leaving a paused group must not start it.
        of_group = pauses.matching(tx, [f"{group_of(old)}/*"], tx.now)
        copies = [each._replace(id=new_id(tx.now), selector=new) for each in of_group]
        pauses.insert(tx, [each for each in copies if each.kind == kind])
