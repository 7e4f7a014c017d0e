"""Refuses unknown references between definitions, loops, and the removal of anything in use."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Self

from dispatcher.common.errors import InvalidInput, NotFound, did_you_mean
from dispatcher.common.keys import Selector
from dispatcher.definitions.feed import FeedDefinition
from dispatcher.definitions.job import JobDefinition
from dispatcher.definitions.layers import origins_of
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.lifecycle.job_for_request import not_found
from dispatcher.operations.apply.outcome import Change
from dispatcher.store import definition_index, pauses, removed_runs, triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.queries import definitions


@dataclass(frozen=True, slots=True)
class Removals:
    calendars: set[str] = field(default_factory=set)
    jobs: set[str] = field(default_factory=set)
    triggers: set[str] = field(default_factory=set)
    queues: set[str] = field(default_factory=set)
    limits: set[str] = field(default_factory=set)
    feeds: set[str] = field(default_factory=set)

    def items(self) -> list[tuple[str, set[str]]]:
        return [
            ("feed", self.feeds),
            ("trigger", self.triggers),
            ("job", self.jobs),
            ("calendar", self.calendars),
            ("queue", self.queues),
            ("limit", self.limits),
        ]

    @classmethod
    def pruned_by(cls, tx: Transaction, wanted: Definitions) -> Self:
        """Find the definitions that came from this file and are no longer in it."""
        if wanted.source is None:
            raise InvalidInput('prune needs to know the file; add source = "NAME" at the top')
        source, kept = wanted.source, wanted.keys()
        return cls(
            *(set(definition_index.keys_from(tx, kind, source)) - set(kept[kind]) for kind in kept)
        )


def selected_keys(tx: Transaction, kind: str, selector: Selector) -> set[str]:
    if kind == "job":
        keys = {row.key for row in definitions.page_of_jobs(tx, selector, None, None)}
    else:
        keys = {row.key for row in definitions.page_of_triggers(tx, selector, None, None, None)}
    if not keys and selector.by == "key":
        raise not_found(tx, kind, selector.value)
    return keys


def unpruned(tx: Transaction, wanted: Definitions, gone: Removals) -> list[tuple[str, str]]:
    """Return what the file no longer has, and stays. Renaming has removed what is `gone`."""
    if wanted.source is None:
        return []
    both = zip(Removals.pruned_by(tx, wanted).items(), gone.items(), strict=True)
    return [(kind, key) for (kind, keys), (_, renamed) in both for key in sorted(keys - renamed)]


def removal_of_jobs(tx: Transaction, keys: set[str]) -> tuple[Definitions, Removals]:
    """Remove these jobs' triggers too, but keep a trigger that also fires other jobs."""
    rows = triggers.get(
        tx, {trigger for _, trigger in definition_index.owners(tx, Relation.FIRES, keys)}
    )
    kept = [
        replace(row.definition(), jobs=others)
        for row in rows
        if (others := tuple(job for job in row.job_keys if job not in keys))
    ]
    gone = {row.key for row in rows} - {trigger.key for trigger in kept}
    return Definitions(triggers=kept), Removals(jobs=keys, triggers=gone)


def removal_changes(tx: Transaction, kind: str, keys: set[str]) -> list[Change]:
    """Say what goes with each definition that is removed."""
    counts = removed_runs.count_enqueued(tx, keys if kind == "job" else ())
    notes = defaultdict(list)
    for pause in pauses.matching(tx, keys, tx.now) if keys else ():
        if pause.kind == kind:
            reason = f" ({pause.reason})" if pause.reason else ""
            line = f"Its pause{reason} ends with it, and will not hold a new {kind} with this key."
            notes[pause.selector].append(line)
    return [
        Change(kind, key, "removed", notes=notes.get(key, ()), runs=counts[key])
        for key in sorted(keys)
    ]


def check_references(
    tx: Transaction,
    calendars: Collection[str],
    limits: Collection[str],
    jobs: Sequence[JobDefinition],
    redefined: Sequence[TriggerDefinition],
    feeds: Sequence[FeedDefinition],
    removals: Removals,
    job_of: Mapping[str, str],
    stored_aliases: Mapping[str, str],
) -> None:
    """`job_of` has the job that each alias will stand for, and `stored_aliases` has today's."""
    chains = {
        job.key: tuple(job_of.get(k, k) for k in job.options.on_success + job.options.on_failure)
        for job in jobs
    }
    names = removals.jobs | {name for name, job in stored_aliases.items() if job in removals.jobs}
    replaced = removals.jobs | chains.keys() | job_of.keys()
    named_jobs = {job: ("trigger", each.key) for each in redefined for job in each.jobs}
    named_jobs |= {job: ("job", key) for key, followers in chains.items() for job in followers}
    named_jobs |= {feed.options.job: ("feed", feed.key) for feed in feeds}
    named_calendars = {
        name: ("trigger", each.key) for each in redefined for name in each.options.calendars
    }
    require(tx, "job", named_jobs, chains.keys(), names)
    require(tx, "calendar", named_calendars, calendars, removals.calendars)
    # Workers may start before their limit is defined. The job keeps it, and its runs wait for it.
    named_limits = {
        name: ("job", job.key)
        for job in jobs
        if (name := job.options.limit)
        and (name in removals.limits or origins_of(job.layers).get("limit") != "decorator")
    }
    require(tx, "limit", named_limits, limits, removals.limits)

    rewritten = removals.triggers | {each.key for each in redefined}
    uses = (
        ("calendar", removals.calendars, Relation.OBSERVES, "trigger", rewritten),
        ("job", removals.jobs, Relation.FIRES, "trigger", rewritten),
        ("job", names, Relation.CHAINS_TO, "job", replaced),
        ("job", removals.jobs, Relation.FEEDS, "feed", removals.feeds | {f.key for f in feeds}),
        ("limit", removals.limits, Relation.LIMITED_BY, "job", replaced),
    )
    for kind, removed, relation, user_kind, exempt in uses:
        for key, user in definition_index.owners(tx, relation, removed):
            if user not in exempt:
                raise _in_use(kind, key, user_kind, user)
    # Triggers and feeds are stored with their job's own key, but a chain is stored as written.
    freed = stored_aliases.keys() - job_of.keys() - chains.keys()
    for name, user in definition_index.owners(tx, Relation.CHAINS_TO, freed):
        if user not in replaced:
            raise InvalidInput(
                f"cannot take {name!r} out of renamed_from: job {user!r} still chains to that "
                f"name; nothing was changed. Have it name {stored_aliases[name]!r} first"
            )
    if any(chains.values()):
        _refuse_loops(tx, chains, replaced, job_of)


def require(
    tx: Transaction,
    kind: str,
    named: dict[str, tuple[str, str]],
    written: Collection[str],
    removed: set[str],
) -> None:
    needed = [key for key in named if key not in written]
    stored = definition_index.existing(tx, kind, needed) if needed else set()
    for key in needed:
        user_kind, user = named[key]
        if key in removed:
            raise _in_use(kind, key, user_kind, user)
        if key not in stored:
            hint = did_you_mean(key, [*list(written)[:2000], *definition_index.some_keys(tx, kind)])
            raise NotFound(
                f"{user_kind} {user!r} names the {kind} {key!r}, which does not exist"
                f"{hint or '; define it too'}"
            )


def _in_use(kind: str, key: str, user_kind: str, user: str) -> InvalidInput:
    return InvalidInput(
        f"cannot remove the {kind} {key!r}: {user_kind} {user!r} uses it; "
        f"change or remove that {user_kind} first"
    )


def _refuse_loops(
    tx: Transaction,
    chains: dict[str, tuple[str, ...]],
    replaced: set[str],
    job_of: Mapping[str, str],
) -> None:
    graph = TopologicalSorter(chains)
    for job, follower in definition_index.all_references(tx, Relation.CHAINS_TO):
        if job not in replaced:
            graph.add(job, job_of.get(follower, follower))
    try:
        graph.prepare()
    except CycleError as error:
        loop = " -> ".join(map(repr, reversed(error.args[1][-20:])))
        raise InvalidInput(
            f"on_success and on_failure form a loop, {loop}; remove one link, "
            "and use a trigger or Retry to repeat work"
        ) from None
