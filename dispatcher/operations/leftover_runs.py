"""Finishes a change of definitions in batches: cancels runs, moves history and wakes paused runs.

One transaction for them all would hold up every other job. Whoever made the change does this after
the commit. Schedulers do it too, in case that process died or the transaction was a caller's.
"""

import time
from collections.abc import Collection

from dispatcher.common.keys import EVERYTHING
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store import aliases, definition_index, pauses, removed_runs, renamed_triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.run_row import Reason, RunRow
from dispatcher.store.store import Store

BATCH = 2000


def cancel_runs_of(tx: Transaction, removed: Collection[str]) -> None:
    """Cancel the runs that workers may have, and a batch of the rest. Leave a note of any more."""
    while sent := removed_runs.lock_sent(tx, removed, BATCH):
        _cancel(tx, sent)
    left, room = [], BATCH
    for job in sorted(removed_runs.with_unsent(tx, removed)):
        found = removed_runs.claim_unsent(tx, job, None, room) if room else []
        _cancel(tx, found)
        room -= len(found)
        left.append(job)
    notes = [(job, str(tx.now)) for job in removed_runs.with_unsent(tx, left)]
    definition_index.set_references(tx, Relation.REMOVED_AT, left, notes)


def wake_paused_runs(tx: Transaction, after: str = "") -> None:
    """Wake a batch of the runs that pauses held, and leave a note of any more."""
    pauses.wake_runs(tx, ids := pauses.held_runs_after(tx, after, BATCH))
    notes = [(EVERYTHING, ids[-1])] if len(ids) == BATCH else []
    definition_index.set_references(tx, Relation.WOKEN_UP_TO, [EVERYTHING], notes)


def any_left(tx: Transaction) -> bool:
    noted = (Relation.REMOVED_AT, Relation.FIRED_AS, Relation.WOKEN_UP_TO)
    return any(definition_index.all_references(tx, each) for each in noted) or bool(
        aliases.with_runs(tx, 1)
    )


def do_batch(tx: Transaction) -> bool:
    """Say whether it got anything done."""
    room, ended = BATCH, []
    for job, at in definition_index.all_references(tx, Relation.REMOVED_AT)[:100]:
        if room > 0:
            # The job may have been defined again since, and its new runs must stay.
            _cancel(tx, found := removed_runs.claim_unsent(tx, job, int(at), room))
            room -= len(found)
            if not removed_runs.has_unsent(tx, job, int(at)):
                ended.append(job)
    definition_index.set_references(tx, Relation.REMOVED_AT, ended, [])
    is_waking = bool(definition_index.all_references(tx, Relation.WOKEN_UP_TO))
    renamed = renamed_triggers.unmoved(tx)
    if room > 0 and (is_waking or renamed or aliases.with_runs(tx, 1)):
        # Nothing must be renamed again meanwhile.
        tx.lock("definitions")
        for _, last in definition_index.all_references(tx, Relation.WOKEN_UP_TO):
            wake_paused_runs(tx, last)
            return True
        for old, new in aliases.with_runs(tx, 100):
            room -= aliases.move_unfinished(tx, old, new)
            room -= aliases.move_history(tx, old, new, max(room, 0))
        for new, old in renamed_triggers.unmoved(tx)[:100]:
            room -= renamed_triggers.move_history(tx, old, new, max(room, 0))
    return bool(ended) or room < BATCH or renamed != renamed_triggers.unmoved(tx)


def finish(store: Store) -> None:
    with store.read() as tx:
        has_work = any_left(tx)
    while has_work:
        began = time.monotonic()
        with store.write() as tx:
            has_work = do_batch(tx)
        if has_work and tx.excludes_writers:
            # Other processes poll for SQLite's lock, so they get it only if it stays free a while.
            time.sleep((time.monotonic() - began) / 2)


def _cancel(tx: Transaction, found: list[RunRow]) -> None:
    changes = ChangeSet(tx)
    for run in found:
        changes.disregard_job(run.job)
        transitions.cancel(changes, run, Reason.JOB_REMOVED)
    changes.write()
