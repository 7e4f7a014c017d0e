"""Decides which declaration stands for each handler, given what the workers announce.

A stored declaration stands while any worker announces it. It then gives way to the one that most
live workers announce. A worker that loads a handler's module without it announces its retirement.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dispatcher.common.values import pack, unpack
from dispatcher.definitions.announcement import Announcement, Declared
from dispatcher.store import declarations
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.declarations import Announcer


class Choice(NamedTuple):
    declared: Declared
    # The digest of an announcement that had the handler.
    origin: str


class Elsewhere(NamedTuple):
    """What the other stores that hear the same workers do with the handlers' triggers."""

    is_known: bool = True
    fired: frozenset[str] = frozenset()
    # Each store that has the first choice of new triggers, as the handlers that it has refused.
    refused_by_those_ahead: tuple[frozenset[str], ...] = ()

    def may_take(self, handler: str) -> bool:
        is_wanted = any(handler not in refused for refused in self.refused_by_those_ahead)
        return handler in self.fired or is_wanted


NOWHERE_ELSE = Elsewhere()


class Standing:
    """Making one reads the store, and changes nothing."""

    def __init__(
        self,
        tx: Transaction,
        workers: Sequence[Announcer],
        unstored: Mapping[str, Announcement] | None = None,
        elsewhere: Elsewhere = NOWHERE_ELSE,
    ) -> None:
        self.elsewhere = elsewhere
        self.rows = declarations.every(tx)
        self._stored = {
            name: Choice(declared, row.origin)
            for name, row in self.rows.items()
            if (declared := row.declared) and row.origin
        }
        self.former_names = {
            name: _former_names(unpack(row.options)) for name, row in self.rows.items()
        }
        self._later_names: dict[str, list[str]] = defaultdict(list)
        for name, former in self.former_names.items():
            for each in former:
                self._later_names[str(each)].append(name)
        digests = {each.digest for each in workers} | {c.origin for c in self._stored.values()}
        self._contents = declarations.contents(tx, digests) | dict(unstored or ())
        self._workers: dict[str, list[Announcer]] = defaultdict(list)
        for worker in workers:
            if worker.digest in self._contents:
                self._workers[worker.digest].append(worker)
        self.handlers = {name for each in self._workers for name in self._contents[each].handlers}
        # These are the declarations to apply: new ones, and those that had a problem.
        self.changes: dict[str, Choice] = {}
        # For each handler, the live workers whose declaration does not stand.
        self.dissenters: dict[str, list[str]] = {}
        for name in sorted(self.handlers | self._stored.keys()):
            self._decide(name)
        self._hold_back_renamed()

    def _decide(self, name: str) -> None:
        stored = self._stored.get(name)
        said = {digest: self._said(digest, name, stored) for digest in self._workers}
        if stored is not None and stored.declared in said.values():
            others = [
                digest for digest, each in said.items() if each not in (None, stored.declared)
            ]
            if dissenters := [worker.id for worker in self._live(others)]:
                self.dissenters[name] = dissenters
            if self.rows[name].problem or name in self.elsewhere.fired:
                self.changes[name] = stored
            return
        alike: dict[bytes, list[str]] = defaultdict(list)
        for digest, declared in said.items():
            if declared is not None and self._live([digest]):
                alike[pack(declared.to_fields())].append(digest)

        def support(digests: list[str]) -> tuple[bool, int, int]:
            workers, has_handler = self._live(digests), name in self._contents[digests[0]].handlers
            return has_handler, len(workers), max(each.started_at for each in workers)

        if alike:
            digest = max(alike.values(), key=support)[0]
            declared = said[digest]
            assert declared is not None
            origin = stored.origin if stored and declared.is_retired else digest
            self.changes[name] = Choice(declared, origin)

    def triggers_before_rename(self, name: str) -> dict[str, Any]:
        """Return the triggers of the handler's other names, under the keys that they take."""
        others = [*_former_names(self.changes[name][0].options), *self._later_names.get(name, ())]
        return {
            name + key.removeprefix(row.key): fields
            for row in filter(None, (self.rows.get(str(other)) for other in others))
            for key, fields in unpack(row.triggers).items()
            if key.startswith(f"{row.key}:")
        }

    def _live(self, digests: Iterable[str]) -> list[Announcer]:
        return [worker for digest in digests for worker in self._workers[digest] if worker.is_live]

    def _said(self, digest: str, name: str, stored: Choice | None) -> Declared | None:
        """Return what this announcement declares for the handler, if it says anything."""
        announcement = self._contents[digest]
        if name in announcement.handlers or stored is None:
            return announcement.handlers.get(name)
        module = stored.declared.module
        if any(self._are_one(name, other, each) for other, each in announcement.handlers.items()):
            return Declared(module, is_retired=True)
        # Keeping a handler retired takes better evidence, as a mistake there would never mend.
        if self._loads(announcement, stored, for_certain=stored.declared.is_retired):
            return Declared(module, is_retired=True)
        return None

    def _are_one(self, name: str, other: str, declared: Declared) -> bool:
        """Whether a stored handler and an announced one are linked by `renamed_from`."""
        return name in _former_names(declared.options) or other in self.former_names[name]

    def _loads(self, announcement: Announcement, stored: Choice, for_certain: bool) -> bool:
        """Whether it has the handler's module, and not another service's of the same name."""
        module, origin = stored.declared.module, self._contents.get(stored.origin)
        if origin is None or module not in announcement.modules:
            return False
        names = announcement.names_in(module)
        if names & origin.names_in(module):
            return True
        return bool(announcement.queues & origin.queues) and not (for_certain and names)

    def _hold_back_renamed(self) -> None:
        """A new handler's triggers wait for those that they may replace, or both would fire."""
        staying = {
            name: stored
            for name, stored in self._stored.items()
            if stored.declared.triggers and name in self.dissenters
        }
        for name, (declared, digest) in list(self.changes.items()):
            if not declared.triggers or (name in self._stored and self._stored[name][0].triggers):
                continue
            announcement = self._contents.get(digest, Announcement({}))
            if any(
                self._are_one(other, name, declared)
                or (
                    stored.declared.module == declared.module
                    and other not in announcement.handlers
                    and self._loads(
                        announcement, stored, not _fire_alike(declared, stored.declared)
                    )
                )
                for other, stored in staying.items()
            ):
                del self.changes[name]
                self.dissenters[name] = [worker.id for worker in self._live([digest])]


def _former_names(options: Mapping[str, Any]) -> Sequence[object]:
    names = options.get("renamed_from")
    return names if isinstance(names, list | tuple) else ()


def _fire_alike(one: Declared, other: Declared) -> bool:
    first, second = ([{**each, "key": None} for each in d.triggers] for d in (one, other))
    return any(each in second for each in first)
