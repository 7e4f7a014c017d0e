"""Pauses and resumes. A pause is one row, however many keys it matches, now or later."""

from dispatcher.common.errors import InvalidInput, NotFound, did_you_mean, short_repr
from dispatcher.common.keys import Selector, group_of
from dispatcher.lifecycle import firing
from dispatcher.operations.records import Pause, Resumed
from dispatcher.store import definition_index, jobs, pauses, triggers, waiting_runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import LogEntry, Relation
from dispatcher.store.ids import new_id
from dispatcher.store.pauses import PauseRow


def kinds_of(tx: Transaction, selector: Selector, kind: str | None) -> list[str]:
    """Say whether a selector means jobs, triggers or both. Refuse a key that names nothing."""
    if kind not in (None, "job", "trigger"):
        raise InvalidInput(f'kind is {short_repr(kind)}; use "job" or "trigger", or leave it out')
    if selector.by == "tag":
        if kind == "trigger":
            raise InvalidInput("only jobs have tags; leave the kind out")
        return ["job"]
    asked = [kind] if kind else ["job", "trigger"]
    if selector.by == "group":
        return asked
    if found := [each for each in asked if definition_index.existing(tx, each, [selector.value])]:
        return found
    hint = did_you_mean(
        selector.value, [k for each in asked for k in definition_index.some_keys(tx, each)]
    )
    raise NotFound(
        f"there is no {' or '.join(asked)} {selector.value!r}{hint or '; check the key'}"
    )


def pause(
    tx: Transaction, selector: Selector, kind: str | None, reason: str | None, duration: int | None
) -> list[Pause]:
    tx.lock("definitions")
    kinds, text = kinds_of(tx, selector, kind), str(selector)
    pauses.end(tx, [each for each in pauses.matching(tx, [text], tx.now) if each.kind in kinds])
    until = None if duration is None else tx.now + duration
    rows = [PauseRow(new_id(tx.now), each, text, reason, tx.now, until) for each in kinds]
    pauses.insert(tx, rows)
    if until is not None:
        waiting_runs.wake_paused(tx)
    definition_index.log(tx, [LogEntry(each, text, "paused", reason) for each in kinds])
    return [Pause.of(row) for row in rows]


def resume(tx: Transaction, selector: Selector, kind: str | None) -> Resumed:
    """Resuming a group or a tag also lifts the pauses of the single keys in it."""
    tx.lock("definitions")
    kinds, text, active = kinds_of(tx, selector, kind), str(selector), pauses.active(tx)
    tagged = {job for _, job in definition_index.owners(tx, Relation.TAGGED, [selector.value])}

    def is_lifted(pause: PauseRow) -> bool:
        if pause.selector == text or Selector.parse(pause.selector).by != "key":
            return pause.selector == text
        if selector.by == "tag":
            return pause.selector in tagged
        return selector.by == "group" and group_of(pause.selector) == selector.value

    lifted = [pause for pause in active if pause.kind in kinds and is_lifted(pause)]
    pauses.end(tx, lifted)
    waiting_runs.wake_paused(tx)
    revived = _revive(tx, text) if selector.by == "key" and "trigger" in kinds else []
    entries = [LogEntry(each.kind, each.selector, "resumed") for each in lifted]
    definition_index.log(tx, entries + [LogEntry("trigger", key, "resumed") for key in revived])
    holding = _selectors_over(tx, text, kinds) if selector.by == "key" else set()
    remaining = [p for p in active if (p.kind, p.selector) in holding and p not in lifted]
    return Resumed(list(map(Pause.of, lifted)), list(map(Pause.of, remaining)), revived)


def _revive(tx: Transaction, key: str) -> list[str]:
    rows = [row for row in triggers.lock(tx, [key]) if row.cursor_at == firing.UNSCHEDULED]
    for row in rows:
        row.cursor_at = tx.now
        firing.set_next_fire(row, firing.timeline_for(tx, row))
    triggers.save_progress(tx, rows)
    return [row.key for row in rows]


def _selectors_over(tx: Transaction, key: str, kinds: list[str]) -> set[tuple[str, str]]:
    found, job_keys = set(), [key] if "job" in kinds else []
    for row in triggers.get(tx, [key] if "trigger" in kinds else []):
        found |= {("trigger", text) for text in Selector.matching(key)}
        job_keys += row.job_keys
    for job, options in jobs.options(tx, job_keys).items():
        found |= {("job", text) for text in Selector.matching(job, options.tags)}
    return found
