"""Adds, replaces and removes definitions. A lock lets one such transaction run at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dispatcher.common.errors import InvalidInput, refuse_unknown
from dispatcher.common.keys import Selector, parse_name
from dispatcher.common.values import pack, unpack
from dispatcher.definitions.announcement import DeclarationRow
from dispatcher.definitions.job import CHAINS, JobDefinition, JobOptions
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.trigger import TriggerDefinition, TriggerOptions
from dispatcher.formats.delays import DELAYS_GROUP
from dispatcher.lifecycle.defined_ahead import bring_back, find_jump
from dispatcher.lifecycle.job_for_request import not_found
from dispatcher.operations.apply.diff import Comparison
from dispatcher.operations.apply.layering import over_stored, pruning, removing
from dispatcher.operations.apply.outcome import Applied, Change
from dispatcher.operations.apply.ownership import refuse_others_triggers
from dispatcher.operations.apply.references import Removals, selected_keys, unpruned
from dispatcher.operations.apply.write import Progress, write_changes
from dispatcher.schedules import SCHEDULE_FIELDS, Schedule
from dispatcher.schedules.wording import quantity
from dispatcher.store import declarations, definition_index, jobs
from dispatcher.store.database.transaction import Transaction


def job_with_trigger(
    key: str, handler: str, schedule: Schedule, options: Mapping[str, Any]
) -> Definitions:
    """Divide the options between a job and its trigger. The data is the trigger's."""
    of_job = JobOptions.options.keys() - {"handler", "publish"}
    refuse_unknown(options, of_job | TriggerOptions.options.keys() | SCHEDULE_FIELDS | {"data"})
    job_fields = {name: value for name, value in options.items() if name in of_job}
    trigger_fields = {name: value for name, value in options.items() if name not in of_job}
    return Definitions(
        jobs=[JobDefinition.parse(key, {"handler": handler, **job_fields}, "schedule")],
        triggers=[TriggerDefinition.parse(key, {"job": key, **trigger_fields}, schedule)],
    )


def apply(
    tx: Transaction,
    wanted: Definitions,
    prune: bool = False,
    progress: Progress | None = None,
    *,
    take_over: bool = False,
    cancel_runs: bool = False,
) -> Applied:
    tx.lock("definitions")
    if wanted.triggers and (jump := find_jump(tx, is_vouched_for=True)):
        bring_back(tx, jump, {trigger.key for trigger in wanted.triggers})
    comparison = Comparison(tx, *pruning(tx, wanted) if prune else (wanted, Removals()), take_over)
    if not cancel_runs:
        _refuse_to_cancel(comparison.changes)
    left = [] if prune else unpruned(tx, wanted, comparison.renamed)
    write_changes(comparison, progress)
    return replace(comparison.outcome, unpruned=left)


def _refuse_to_cancel(changes: Sequence[Change]) -> None:
    if not (losing := sorted((c for c in changes if c.runs), key=lambda c: -c.runs)):
        return
    key, total = losing[0].key, sum(each.runs for each in losing)
    others = f" and {quantity(len(losing) - 1, 'other job')}" if len(losing) > 1 else ""
    noun = "held message" if key.startswith(f"{DELAYS_GROUP}/") and not others else "unfinished run"
    renaming = f'If it was renamed, give the new job renamed_from = "{key}". '
    raise InvalidInput(
        f"removing job {key!r}{others} would cancel {total:,} {noun}{'s' * (total > 1)}; "
        f"nothing was changed. {renaming * (noun == 'unfinished run')}"
        "To cancel them, pass --cancel-runs (cancel_runs in Python and HTTP)"
    )


def define_job(
    tx: Transaction, wanted: Definitions, declared: bytes | None, is_scheduled: bool
) -> None:
    """Apply one job. Its function's `declared` options serve until a worker announces its own."""
    tx.lock("definitions")
    if is_scheduled:
        wanted = over_stored(tx, wanted)
    if declared is not None and (handler := wanted.jobs[0].options.handler):
        row = declarations.get(tx, [handler]).get(handler, DeclarationRow(handler))
        # The jobs that it chains to may not exist until a worker announces them.
        declared = pack({k: v for k, v in unpack(declared).items() if k not in CHAINS})
        if row.announced is None and row.options != declared:
            wanted = replace(wanted, declarations=[row._replace(options=declared)])
    apply(tx, wanted)


def remove(
    tx: Transaction,
    kind: str,
    selector: str,
    cancel_runs: bool = False,
    dry_run: bool = False,
    take_over: bool = False,
) -> Applied:
    if not dry_run:
        tx.lock("definitions")
    wanted = Definitions()
    if kind in ("calendar", "limit", "feed"):
        name = parse_name(selector, f"{kind} name")
        if not definition_index.existing(tx, kind, [name]):
            raise not_found(tx, kind, name)
        removals = Removals(**{f"{kind}s": {name}})
    else:
        wanted, removals = removing(tx, kind, selected_keys(tx, kind, Selector.parse(selector)))
    comparison = Comparison(tx, wanted, removals)
    if removals.jobs and not take_over:
        refuse_others_triggers(jobs.stored(tx, removals.jobs), comparison.before.values())
    if not (dry_run or cancel_runs):
        _refuse_to_cancel(comparison.changes)
    if not dry_run:
        write_changes(comparison)
    return comparison.outcome
