"""Makes and lifts the pause of a trigger whose option `paused` has changed."""

from dispatcher.definitions.trigger import stored_options
from dispatcher.operations.apply.diff import Comparison
from dispatcher.operations.chunks import chunks
from dispatcher.store import pauses
from dispatcher.store.ids import new_id
from dispatcher.store.pauses import PauseRow
from dispatcher.store.triggers import TriggerRow

REASON = "defined as paused"


def write_defined_pauses(comparison: Comparison) -> None:
    tx = comparison.tx
    now = {key for key, row in comparison.after.items() if _is_paused(row)}
    was = {key for key in comparison.after if _is_paused(comparison.earlier(key))}
    rows = [PauseRow(new_id(tx.now), "trigger", key, REASON, tx.now, None) for key in now - was]
    pauses.insert(tx, rows)
    if freed := was - now:
        found = pauses.matching(tx, freed, tx.now)
        pauses.end(tx, [each for each in found if (each.kind, each.reason) == ("trigger", REASON)])
        for ids in chunks(pauses.held_runs(tx)):
            pauses.wake_runs(tx, ids)


def _is_paused(row: TriggerRow | None) -> bool:
    return row is not None and bool(stored_options(row.options).paused)
