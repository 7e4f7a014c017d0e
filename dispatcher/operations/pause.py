"""Pauses and resumes. A pause is one row, however many keys it matches, now or later.

Pauses stack. Each is known by its selector, kind and reason, and is lifted only by those.
"""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from dispatcher.common.errors import InvalidInput, NotFound, did_you_mean, short_repr
from dispatcher.common.keys import EVERYTHING, Selector
from dispatcher.lifecycle import firing
from dispatcher.lifecycle.job_for_request import not_found
from dispatcher.operations.records import Pause, Resumed
from dispatcher.store import aliases, definition_index, logged_changes, pauses, triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.ids import new_id
from dispatcher.store.logged_changes import LogEntry
from dispatcher.store.pauses import PauseRow
from dispatcher.store.queries import selected

_MOST_NAMES = 2000


def _kinds_asked(selector: Selector | None, kind: str | None) -> list[str]:
    if kind not in (None, "job", "trigger"):
        raise InvalidInput(f'kind is {short_repr(kind)}; use "job" or "trigger", or leave it out')
    if selector and selector.by == "tag":
        if kind == "trigger":
            raise InvalidInput("only jobs have tags; leave the kind out")
        return ["job"]
    return [kind] if kind else ["job", "trigger"]


def _kinds_defined(tx: Transaction, selector: Selector | None, asked: list[str]) -> list[str]:
    """For a key, keep the kinds that have it. Refuse a key that names nothing."""
    if selector is None or selector.by != "key":
        return asked
    if found := [each for each in asked if definition_index.existing(tx, each, [selector.value])]:
        return found
    if "job" in asked and aliases.jobs_named(tx, [selector.value]):
        raise not_found(tx, "job", selector.value)
    hint = did_you_mean(
        selector.value, [k for each in asked for k in definition_index.some_keys(tx, each)]
    )
    raise NotFound(
        f"there is no {' or '.join(asked)} {selector.value!r}{hint or '; check the key'}"
    )


def pause(
    tx: Transaction,
    selector: Selector | None,
    kind: str | None,
    reason: str | None,
    duration: int | None,
    dry_run: bool,
) -> list[Pause]:
    tx.lock("definitions")
    kinds = _kinds_defined(tx, selector, _kinds_asked(selector, kind))
    text, until = str(selector or EVERYTHING), None if duration is None else tx.now + duration
    same = {row.kind: row for row in pauses.matching(tx, [text], tx.now) if row.reason == reason}
    rows, added, longer = [], [], []
    for each in kinds:
        if (row := same.get(each)) is None:
            added.append(row := PauseRow(new_id(tx.now), each, text, reason, tx.now, until))
        elif row.until is not None and (until is None or until > row.until):
            longer.append(row := row._replace(until=until))
        rows.append(row)
    if not dry_run:
        pauses.insert(tx, added)
        pauses.set_end(tx, longer, until)
        logged_changes.log(tx, [LogEntry(r.kind, text, "paused", reason) for r in added + longer])
    return described(tx, rows)


def resume(
    tx: Transaction,
    selector: Selector | None,
    kind: str | None,
    reason: str | None,
    every: bool,
    dry_run: bool,
) -> Resumed:
    """Lift the selector's pause. The caller then wakes the runs that it held.

    A `reason` of "" means the pause that has none.
    """
    if every and reason is not None:
        raise InvalidInput("give either a reason, to lift one pause, or all; not both")
    tx.lock("definitions")
    kinds, text = _kinds_asked(selector, kind), str(selector or EVERYTHING)
    # The first release stored "*/*" as it was typed.
    spellings = [text] if selector else [text, "*/*"]
    active = pauses.active(tx)
    own = [row for row in active if row.kind in kinds and row.selector in spellings]
    if not own:
        kinds = _kinds_defined(tx, selector, kinds)
    lifted = own if every else _with_reason(own, reason)
    others = [row for row in active if row not in lifted]
    revived = []
    if selector and selector.by == "key" and "trigger" in kinds and reason is None:
        revived = _revive(tx, text, dry_run)
    if not dry_run:
        pauses.end(tx, lifted)
        entries = [LogEntry(row.kind, row.selector, "resumed", row.reason) for row in lifted]
        logged_changes.log(tx, entries + [LogEntry("trigger", key, "resumed") for key in revived])
    remaining = _overlapping(tx, selector, kinds, others) if selector and others else others
    return Resumed(described(tx, lifted), list(map(Pause.of, remaining)), revived)


def _with_reason(own: list[PauseRow], reason: str | None) -> list[PauseRow]:
    reasons = list(dict.fromkeys(row.reason or "" for row in own))
    listed = ", ".join(repr(each) if each else "'' (none given)" for each in reasons)
    if reason is None and len(reasons) > 1:
        raise InvalidInput(
            f"{own[0].selector!r} has {len(reasons)} pauses, with the reasons {listed}; "
            "lift one with --reason (reason=), or every one with --all (all=True)"
        )
    if reason is not None and own and reason not in reasons:
        raise NotFound(
            f"no pause of {own[0].selector!r} has the reason {short_repr(reason)}; use {listed}"
        )
    return [row for row in own if reason in (None, row.reason or "")]


def pauses_over(tx: Transaction, selector: Selector) -> list[Pause]:
    active = pauses.active(tx)
    found = _overlapping(tx, selector, ["job", "trigger"], active) if active else []
    return list(map(Pause.of, found))


def _overlapping(
    tx: Transaction, selector: Selector, kinds: list[str], others: list[PauseRow]
) -> list[PauseRow]:
    """Return the pauses that hold any of the selector's jobs, its triggers or their jobs."""
    keys = {kind: set(selected.keys(tx, kind, selector)) for kind in kinds}
    if "trigger" in kinds:
        keys["job"] = keys.get("job", set()) | selected.jobs_fired(tx, selector)
    holding = {(kind, text) for kind in keys for text in (EVERYTHING, str(selector))}
    holding |= {(k, text) for k in keys for key in keys[k] for text in Selector.matching(key)}
    tags = {row.selector.removeprefix("tag:") for row in others if row.selector.startswith("tag:")}
    tagged = definition_index.owners(tx, Relation.TAGGED, tags)
    holding |= {("job", f"tag:{tag}") for tag, job in tagged if job in keys["job"]}
    return [row for row in others if (row.kind, row.selector) in holding]


def described(tx: Transaction, rows: Sequence[PauseRow]) -> list[Pause]:
    """Make records that say how many keys each pause matches, and warn if that is none."""
    counts = {
        (kind, key): 1
        for kind in ("job", "trigger")
        for key in definition_index.existing(tx, kind, {row.selector for row in rows})
    }
    selectors = {row.selector: Selector.stored(row.selector) for row in rows}
    for kind, text in {(row.kind, row.selector) for row in rows} - counts.keys():
        is_key = (selector := selectors[text]) is not None and selector.by == "key"
        counts[kind, text] = 0 if is_key else selected.count(tx, kind, selector)
    matching = {text for (_, text), count in counts.items() if count}
    warnings = {
        text: f"{text!r} matches nothing now{_near_name(tx, selector)}"
        for text, selector in selectors.items()
        if text not in matching
    }
    return [
        replace(Pause.of(r), matches=counts[r.kind, r.selector], warning=warnings.get(r.selector))
        for r in rows
    ]


def _near_name(tx: Transaction, selector: Selector | None) -> str:
    if selector is None or selector.by == "key":
        return ""
    groups = (name for k in ("job", "trigger") for name in selected.groups(tx, k, _MOST_NAMES))
    names = {name: f"{name}/*" for name in groups}
    tags = {name: f"tag:{name}" for name in selected.tags(tx, _MOST_NAMES)}
    names = names | tags if selector.by == "tag" else tags | names
    # Names are compared bare, or their shared "/*" would make any two short ones look alike.
    folded = {name.casefold(): text for name, text in names.items() if text != str(selector)}
    near = get_close_matches(selector.value.casefold(), folded, n=1)
    return f"; did you mean {folded[near[0]]!r}?" if near else ""


def _revive(tx: Transaction, key: str, dry_run: bool) -> list[str]:
    rows = [row for row in triggers.lock(tx, [key]) if row.cursor_at == firing.UNSCHEDULED]
    if not dry_run:
        for row in rows:
            row.cursor_at = tx.now
            firing.set_next_fire(row, firing.timeline_for(tx, row))
        triggers.save_progress(tx, rows)
    return [row.key for row in rows]
