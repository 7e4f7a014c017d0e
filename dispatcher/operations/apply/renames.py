"""Works out which jobs take over the stored job of another name, and which names are aliases.

A name stays an alias until `renamed_from` drops it or its job is removed. Defining a job under an
alias renames the job back, and leaves its other name as the alias. That makes a rollback safe.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dispatcher.common.errors import InvalidInput
from dispatcher.common.values import pack, unpack
from dispatcher.definitions.announcement import declarer_of
from dispatcher.definitions.feed import FeedDefinition, stored_feed
from dispatcher.definitions.job import CHAINS, JobDefinition, stored_options
from dispatcher.definitions.layers import is_stated, origins_of
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.operations.apply.layering import layered_jobs
from dispatcher.operations.apply.references import Removals
from dispatcher.store import aliases, jobs, triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.triggers import TriggerRow


class Renames:
    """Making one reads the store, and changes nothing."""

    def __init__(self, tx: Transaction, wanted: Definitions, removals: Removals) -> None:
        self._tx = tx
        self._jobs = {job.key: job for job in layered_jobs(tx, wanted)}
        self.defined = {job.key for job in wanted.jobs}
        self.stored_aliases = aliases.every(tx)
        # This has the job that each alias will stand for.
        self.aliases = dict(self.stored_aliases)
        # This has the new key of each stored job that is renamed.
        self.moves: dict[str, str] = {}
        claiming = [job for job in self._jobs.values() if job.options.renamed_from]
        named = {name for job in claiming for name in (job.key, *(job.options.renamed_from or ()))}
        named |= {job for name, job in self.aliases.items() if {name, job} & self.defined}
        named |= self._jobs.keys() & self.aliases.values()
        self.stored: dict[str, Any] = jobs.stored(tx, named) if named else {}
        self._drop_given_up()
        claimed: dict[str, str] = {}
        for job in claiming:
            for name in job.options.renamed_from or ():
                if claimed.setdefault(name, job.key) != job.key:
                    raise InvalidInput(
                        f"jobs {claimed[name]!r} and {job.key!r} are both renamed_from {name!r}; "
                        "only one can have its runs, so remove it from the other"
                    )
                self._claim(job, name)
        for key in sorted(self.defined & self.aliases.keys() & self._jobs.keys()):
            if self.aliases[key] in self.defined:
                del self.aliases[key]
            else:
                self._move(self.aliases[key], self._jobs[key])
        gone = removals.jobs - self.moves.keys()
        renamed = ((name, self.moves.get(job, job)) for name, job in self.aliases.items())
        self.aliases = {name: job for name, job in renamed if job not in gone}

    @property
    def jobs(self) -> list[JobDefinition]:
        """The jobs to compare with the stored ones, with their layers merged."""
        return list(self._jobs.values())

    def resolve(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.aliases.get(name, name) for name in names))

    def in_triggers(self, wanted: Sequence[TriggerDefinition]) -> Sequence[TriggerDefinition]:
        if not self.aliases:
            return wanted
        names = self.aliases.keys()
        return [
            each if names.isdisjoint(each.jobs) else replace(each, jobs=self.resolve(each.jobs))
            for each in wanted
        ]

    def only_respell_chains(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
        """Whether a job's fields differ only in which of their names its followers go by."""
        if not self.aliases:
            return False
        one, other = (
            pack({**fields, **{name: self.resolve(fields.get(name) or ()) for name in CHAINS}})
            for fields in (before, after)
        )
        return one == other

    def in_feed(self, feed: FeedDefinition) -> FeedDefinition:
        if (job := self.aliases.get(feed.options.job)) is None:
            return feed
        return replace(feed, options=stored_feed(pack(unpack(feed.options.packed) | {"job": job})))

    def former_triggers(
        self, wanted: Sequence[TriggerDefinition], removals: Removals
    ) -> dict[str, TriggerRow]:
        """A trigger that is named after its job follows it. Return the row that each takes over."""
        names_of = defaultdict(list)
        for name, job in self.aliases.items():
            names_of[job].append(name)
        heirs = {
            name + each.key.removeprefix(job): each
            for each in (wanted if names_of else ())
            for job in each.jobs
            if job in names_of and (each.key == job or each.key.startswith(f"{job}:"))
            for name in names_of[job]
        }
        found = {}
        for row in triggers.get(self._tx, heirs.keys() - {t.key for t in wanted}) if heirs else ():
            heir = heirs[row.key]
            is_declared = declarer_of(row.source) or declarer_of(heir.source)
            is_free = row.key in removals.triggers or not is_declared
            if is_free and self.resolve(row.job_keys) == heir.jobs:
                found[heir.key] = row
        return found

    def _drop_given_up(self) -> None:
        for name, key in self.stored_aliases.items():
            if (job := self._jobs.get(key)) and (row := self.stored.get(key)):
                was_listed = name in (stored_options(row.options).renamed_from or ())
                if was_listed and name not in (job.options.renamed_from or ()):
                    del self.aliases[name]

    def _claim(self, job: JobDefinition, name: str) -> None:
        listed = job.options.renamed_from or ()
        if name in self.defined and name in self._jobs and is_stated(self._jobs[name].layers):
            if origins_of(job.layers).get("renamed_from") == "decorator":
                return
            raise InvalidInput(
                f"job {job.key!r} is renamed_from {name!r}, which is defined too; remove one"
            )
        if (other := self.aliases.get(name, job.key)) not in (job.key, *listed):
            raise InvalidInput(
                f"job {job.key!r} is renamed_from {name!r}, which is now named {other!r}; "
                f"write renamed_from = {other!r}, or remove it"
            )
        if name in self.stored:
            self._move(name, job)
        else:
            self.aliases[name] = job.key
            # A name that was an alias already is being defined by a rollback.
            if name not in self.stored_aliases:
                self._jobs.pop(name, None)

    def _move(self, old: str, job: JobDefinition) -> None:
        if is_stated(self.stored[old].layers) and not is_stated(job.layers):
            # A file's name for a job wins over a decorator's, as its options do.
            if job.key not in self.stored:
                self.aliases[job.key] = old
                self._jobs.pop(job.key, None)
            return
        self.moves[old] = self.aliases[old] = job.key
        self.aliases.pop(job.key, None)
        self._jobs.pop(old, None)
