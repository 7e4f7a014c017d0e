"""Makes and lifts the pause of a trigger whose option `paused` has changed."""

from dispatcher.definitions.trigger import stored_options
from dispatcher.lifecycle import firing
from dispatcher.operations.apply.diff import Comparison
from dispatcher.operations.leftover_runs import wake_paused_runs
from dispatcher.store import pauses, triggers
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
    # A scheduler that came late would count the first fire among those that the pause skips.
    starting = [
        row for key in sorted(now - was) if firing.is_starting(row := comparison.after[key])
    ]
    if starting:
        firing.settle_overdue(tx, starting)
        triggers.save_progress(tx, starting)
    if freed := was - now:
        found = pauses.matching(tx, freed, tx.now)
        pauses.end(tx, [each for each in found if (each.kind, each.reason) == ("trigger", REASON)])
        wake_paused_runs(tx)


def _is_paused(row: TriggerRow | None) -> bool:
    return row is not None and bool(stored_options(row.options).paused)
