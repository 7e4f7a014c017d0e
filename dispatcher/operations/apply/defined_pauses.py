"""Makes and lifts the pause of a trigger whose option `paused` has changed."""

from dispatcher.definitions.trigger import stored_options
from dispatcher.operations.apply.diff import Comparison
from dispatcher.store import pauses, waiting_runs
from dispatcher.store.ids import new_id
from dispatcher.store.pauses import PauseRow
from dispatcher.store.triggers import TriggerRow

REASON = "defined as paused"


def write_defined_pauses(comparison: Comparison) -> None:
    tx = comparison.tx
    was, now = _paused(comparison.before), _paused(comparison.after)
    rows = [PauseRow(new_id(tx.now), "trigger", key, REASON, tx.now, None) for key in now - was]
    pauses.insert(tx, rows)
    if freed := (was - now) & comparison.after.keys():
        found = pauses.matching(tx, freed, tx.now)
        pauses.end(tx, [each for each in found if (each.kind, each.reason) == ("trigger", REASON)])
        waiting_runs.wake_paused(tx)


def _paused(rows: dict[str, TriggerRow]) -> set[str]:
    return {key for key, row in rows.items() if stored_options(row.options).paused}
