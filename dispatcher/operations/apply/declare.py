"""Turns the declarations that stand into definitions. A part that fails holds up no other."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from dispatcher.common.data import merge_data
from dispatcher.common.errors import InvalidInput
from dispatcher.common.keys import parse_key
from dispatcher.common.values import pack, readable, unpack
from dispatcher.definitions.announcement import (
    Announcement,
    DeclarationRow,
    declarer_of,
    digest_of,
)
from dispatcher.definitions.job import CHAINS, JobOptions
from dispatcher.definitions.layers import job_from_layers
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.operations.apply.declared_triggers import definition_of, with_keys
from dispatcher.operations.apply.diff import Comparison
from dispatcher.operations.apply.outcome import Applied, Change
from dispatcher.operations.apply.references import Removals, require
from dispatcher.operations.apply.standing import NOWHERE_ELSE, Elsewhere, Standing
from dispatcher.operations.apply.write import write_changes
from dispatcher.store import aliases, declarations, definition_index, jobs, triggers, waiting_runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.declarations import Announcer

log = logging.getLogger("dispatcher")

_OWN_NAMESPACE = "stop the stray store's scheduler, or give each store its own namespace"


def adopt(
    tx: Transaction, also: Announcement | None = None, elsewhere: Elsewhere = NOWHERE_ELSE
) -> Applied:
    """Apply what the workers announce. `also` counts as one more worker's announcement."""
    tx.lock("definitions")
    workers = declarations.announcers(tx)
    if also is not None:
        declarations.add_announcements(tx, {digest_of(also.packed): also.packed})
        workers.append(Announcer("", digest_of(also.packed), tx.now, True))
    standing = Standing(tx, workers, elsewhere=elsewhere)
    changes = _apply(tx, standing, sorted(standing.changes))
    declarations.prune_announcements(tx)
    return Applied(changes, 0)


def as_if_deployed(tx: Transaction, code: Announcement, beside: Definitions) -> "Declaring":
    """Work out what would be applied once every worker announced `code`."""
    standing = Standing(tx, [Announcer("", "", tx.now, True)], {"": code})
    return Declaring(tx, standing, sorted(standing.changes), beside)


def _apply(tx: Transaction, standing: Standing, names: Sequence[str]) -> list[Change]:
    """Apply these handlers' declarations together or, if that is refused, in halves."""
    try:
        declaring = Declaring(tx, standing, names)
        comparison = Comparison(tx, declaring.wanted, declaring.removals)
    except InvalidInput as error:
        if len(names) > 1:
            half = len(names) // 2
            return _apply(tx, standing, names[:half]) + _apply(tx, standing, names[half:])
        row = _announced_row(standing, names[0])._replace(problem=readable(str(error), 1000))
        declarations.put(tx, [row])
        _log_problems(standing, [row])
        return []
    write_changes(comparison)
    _log_problems(standing, declaring.wanted.declarations)
    for change in comparison.changes:
        if change.kind == "trigger" and "data" in change.differences:
            # The workers that took the old data have gone, so waiting runs need the new.
            new = comparison.after[change.key]
            [job] = jobs.definitions(tx, new.job_keys).values()
            waiting_runs.renew_data(tx, new.key, merge_data(job.data, new.data))
    return comparison.changes


def _announced_row(standing: Standing, name: str) -> DeclarationRow:
    declared, origin = standing.changes[name]
    row = standing.rows.get(name, DeclarationRow(name))
    return row._replace(announced=pack(declared.to_fields()), origin=origin, problem=None)


def _log_problems(standing: Standing, rows: Sequence[DeclarationRow]) -> None:
    for row in rows:
        if row.problem not in (None, standing.rows.get(row.key, DeclarationRow("")).problem):
            log.warning("what handler %r declares is not all applied: %s", row.key, row.problem)


class Declaring:
    """The definitions for these handlers' declarations, with those of a file that goes `beside`."""

    def __init__(
        self,
        tx: Transaction,
        standing: Standing,
        names: Sequence[str],
        beside: Definitions | None = None,
    ) -> None:
        self._tx, self._standing = tx, standing
        beside = beside or Definitions()
        self._beside = beside.keys()
        self.retired_handlers = [name for name in names if standing.changes[name][0].is_retired]
        self._problems: dict[str, str] = {}
        self._needed_jobs: set[str] = set()
        self._triggers: dict[str, TriggerDefinition] = {}
        old = [_announced_row(standing, name) for name in names]
        self._undecided: set[str] = set()
        keyed = {row.key: self._keyed_triggers(row) for row in old}
        dropped = {
            (row.key, key) for row in old for key in unpack(row.triggers).keys() - keyed[row.key]
        }
        keys = {key for each in keyed.values() for key in each} | {key for _, key in dropped}
        self._declarers = {row.key: declarer_of(row.source) for row in triggers.get(tx, keys)}
        self._declarers |= dict.fromkeys(self._beside["trigger"])
        self._retired = {key for name, key in dropped if self._declarers.get(key) == name}
        rows = [self._declare(row, keyed[row.key]) for row in old]
        missing = self._needed_jobs - set(self._beside["job"])
        missing -= definition_index.existing(tx, "job", missing)
        for name, job in aliases.jobs_named(tx, missing).items():
            # An old release must not rename a job back while workers still have the new one.
            claimed = standing.changes[name][0].options if name in standing.changes else {}
            if job in standing.handlers and job not in claimed.get("renamed_from", ()):
                missing.remove(name)
        self.removals = Removals(triggers=self._retired - self._triggers.keys())
        self.wanted = replace(
            beside,
            jobs=[*beside.jobs, *(job_from_layers(key, {}) for key in sorted(missing))],
            triggers=[*beside.triggers, *self._triggers.values()],
            declarations=rows,
        )

    def _keyed_triggers(self, row: DeclarationRow) -> Mapping[str, Any]:
        """Return the triggers to store. A store never gives up those that it already fires."""
        name, elsewhere = row.key, self._standing.elsewhere
        wanted = self._standing.changes[name].declared.triggers
        had = unpack(row.triggers) or self._standing.triggers_before_rename(name)
        if wanted and had and name in elsewhere.fired:
            self._problems[name] = f"another store fires its triggers too; {_OWN_NAMESPACE}"
        elif wanted and not had and not (elsewhere.is_known and name in self._standing.handlers):
            self._undecided.add(name)
            return {}
        elif wanted and not had and elsewhere.may_take(name):
            self._problems[name] = f"its triggers are left to another store; {_OWN_NAMESPACE}"
            return {}
        return with_keys(name, wanted, had)

    def _declare(self, row: DeclarationRow, keyed: Mapping[str, Any]) -> DeclarationRow:
        name, declared = row.key, self._standing.changes[row.key].declared
        if declared.makes_job or declared.triggers:
            # A name that cannot be a key has no job, but other jobs may still run the handler.
            with suppress(InvalidInput):
                self._needed_jobs.add(parse_key(name))
        if declared.is_retired:
            # This is a rollback, so the job takes its earlier name again.
            former = self._standing.former_names.get(name, ())
            self._needed_jobs.update(each for each in self._standing.handlers if each in former)
        for key, fields in keyed.items():
            with self._noting_problem(name):
                self._add_trigger(name, key, fields)
        # A retired handler's jobs keep their options, for the runs that they still have.
        if not declared.is_retired:
            row = row._replace(options=pack(self._usable_options(name, declared.options)))
        if name in self._undecided:
            # Such a row gives way to any worker, so the declaration is looked at again.
            row = row._replace(announced=None, origin=None)
        return row._replace(triggers=pack(keyed), problem=self._problems.get(name))

    def _add_trigger(self, name: str, key: str, fields: Mapping[str, Any]) -> None:
        declarer = self._declarers.get(key, name)
        if declarer is None:
            return  # A trigger from a file or `add_trigger` wins.
        if key in self._triggers or (declarer != name and key not in self._retired):
            raise InvalidInput(f"{declarer} declares the trigger {key!r} too; give one another key")
        self._triggers[key] = definition_of(self._tx, name, key, fields, self._beside["calendar"])
        self._declarers[key] = name

    def _usable_options(self, name: str, declared: Mapping[str, Any]) -> dict[str, Any]:
        usable = JobOptions.valid_with({"handler": name}, declared)
        if len(usable) < len(declared):
            with self._noting_problem(name):
                JobOptions.parse({**declared, "handler": name})
        for option in sorted(usable.keys() & CHAINS):
            followers = getattr(JobOptions.parse({"handler": name, **usable}), option)
            value = usable.pop(option)
            with self._noting_problem(name):
                self._require_jobs(name, followers)
                usable[option] = value
        return usable

    def _require_jobs(self, name: str, keys: Collection[str]) -> None:
        """A handler that has no job yet is given one."""
        handlers = self._standing.handlers.intersection(keys)
        named = dict.fromkeys(keys, ("handler", name))
        known = handlers.union(self._beside["job"], aliases.jobs_named(self._tx, keys))
        require(self._tx, "job", named, known, set())
        self._needed_jobs |= handlers

    @contextmanager
    def _noting_problem(self, name: str) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            self._problems.setdefault(name, readable(str(error), 1000))
