"""Which jobs, triggers, runs and batches a token's selector reaches."""

from collections.abc import Collection, Iterable

from dispatcher.common.keys import Kind, Selector, parse_key
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.operations.batches import checked_batch_id
from dispatcher.operations.run_targets import checked_run_id
from dispatcher.store import aliases, batches, definition_index, jobs, triggers
from dispatcher.store.definition_index import Relation
from dispatcher.store.queries import selected
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.store import Store
from dispatcher.web.rights import Refusal


class Reach:
    """A refusal reads the same whether its subject is another team's or does not exist."""

    def __init__(self, store: Store, only: Selector) -> None:
        self.store = store
        self.only = only

    def refusal(self, what: str = "that") -> Refusal:
        return Refusal(403, f"this token is only for {self.only}, so it has no right to {what}")

    def matches(self, key: str) -> bool:
        return str(self.only) in Selector.matching(key)

    def keys(self, kind: str, keys: Collection[str]) -> set[str]:
        """Return those that are reached. No calendar, limit or queue is, as they are shared."""
        if kind == "trigger":
            return self._triggers(keys)
        if kind == "job" and self.only.by == "group":
            # An alias is reached only if its job is, which may have left the group.
            with self.store.read() as tx:
                named = aliases.jobs_named(tx, keys)
            return {key for key in keys if self.matches(key) and self.matches(named.get(key, key))}
        if kind != "job" or self.only.by != "tag":
            return {key for key in keys if kind == "job" and self.matches(key)}
        with self.store.read() as tx:
            found = jobs.options(tx, list(keys))
        return {key for key, options in found.items() if self.only.value in options.tags}

    def _triggers(self, keys: Collection[str]) -> set[str]:
        """A trigger is reached if all its jobs are. Under a group, it must be in that group too."""
        keys = [key for key in keys if self.only.by != "group" or self.matches(key)]
        with self.store.read() as tx:
            fired = {row.key: row.job_keys for row in triggers.get(tx, list(keys))}
        own = self.keys("job", {job for each in fired.values() for job in each})
        return {
            key
            for key in keys
            if (self.matches(key) or key in fired) and own.issuperset(fired.get(key, ()))
        }

    def require(self, kind: str, keys: Iterable[object]) -> None:
        wanted = {parse_key(key, kind) for key in set(keys)}
        if wanted - self.keys(kind, wanted):
            raise self.refusal(f"that {kind}")

    def narrowed(self, kind: Kind, selector: str | None) -> str:
        """Return a selector that matches nothing outside this one. None stands for all of it."""
        if selector is None or selector.strip() == "*":
            return str(self.only)
        if (asked := Selector.parse(selector)).by == "key":
            self.require(kind, [asked.value])
        elif asked != self.only:
            raise self.refusal("that selector")
        return selector

    def stored_kinds(self, key: str) -> list[Kind]:
        kinds: list[Kind] = ["job", "trigger"]
        with self.store.read() as tx:
            return [kind for kind in kinds if definition_index.existing(tx, kind, [key])]

    def require_key(self, key: str) -> None:
        """Require whichever of a job and a trigger have this key."""
        kinds = self.stored_kinds(key) or ["job"]
        if not all(self.keys(kind, [key]) for kind in kinds):
            raise self.refusal("that key")

    def require_unshared(self, job_keys: Collection[str]) -> None:
        """Require that no trigger or job outside the selector depends on these jobs."""
        with self.store.read() as tx:
            firing = definition_index.owners(tx, Relation.FIRES, job_keys)
            chaining = definition_index.owners(tx, Relation.CHAINS_TO, job_keys)
        for kind, pairs in (("trigger", firing), ("job", chaining)):
            if (users := {user for _, user in pairs}) - self.keys(kind, users):
                raise self.refusal("remove a job that others use")

    def require_triggers_in(self, group: Selector) -> None:
        """Require that no trigger in the group fires a job outside the token's selector."""
        with self.store.read() as tx:
            fired = selected.jobs_fired(tx, group)
        if fired - self.keys("job", fired):
            raise self.refusal(
                "all of that group's triggers, since one fires another team's job; "
                'choose the kind "job", or name one trigger'
            )

    def require_source(self, wanted: Definitions) -> dict[str, set[str]]:
        """Require a source that is new or the token's own, and return the keys that it owns."""
        with self.store.read() as tx:
            owned = {
                kind: set(
                    definition_index.keys_from(tx, kind, wanted.source) if wanted.source else ()
                )
                for kind in wanted.keys()  # noqa: SIM118
            }
        of_teams = {kind: owned[kind] for kind in ("job", "trigger")}
        has_others = any(keys - self.keys(kind, keys) for kind, keys in of_teams.items())
        is_all_shared = any(owned.values()) and not any(of_teams.values())
        if has_others or is_all_shared or wanted.owners:
            raise self.refusal("that source")
        return owned

    def require_runs(self, ids: Iterable[object]) -> None:
        wanted = list(set(map(checked_run_id, ids)))
        with self.store.read() as tx:
            found = [run.job for run in runs_by_id(tx, wanted)]
        if len(found) < len(wanted) or set(found) - self.keys("job", set(found)):
            raise self.refusal("that run, if there is one")

    def require_batch(self, given: object) -> None:
        """Require every member, and the `then`."""
        with self.store.read() as tx:
            batch = batches.get(tx, checked_batch_id(given))
            found = {job for _, job in batches.members(tx, batch.id)} if batch else set()
            if batch and batch.then_run:
                found |= {run.job for run in runs_by_id(tx, [batch.then_run])}
        if not found or found - self.keys("job", found):
            raise self.refusal("that batch, if there is one")
