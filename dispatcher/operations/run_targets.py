"""Finds the run that a caller names, by its id or by its key."""

from dataclasses import dataclass
from typing import Self

from dispatcher.common.errors import InvalidInput, NotFound, short_repr
from dispatcher.common.keys import parse_key, parse_run_key
from dispatcher.lifecycle.job_for_request import not_found
from dispatcher.store import (
    aliases,
    batches,
    definition_index,
    keyed_runs,
)
from dispatcher.store.database.transaction import Transaction


def checked_run_id(value: object) -> str:
    run_id = getattr(value, "id", value)
    if not isinstance(run_id, str) or not run_id.isprintable() or len(run_id) > 200:
        raise InvalidInput(
            f"{short_repr(value)} is not a run's id; take one from `dispatcher runs`"
        )
    return run_id.strip().lower()


def no_such_run(run_id: str) -> NotFound:
    return NotFound(
        f"there is no run {short_repr(run_id)}: the id is wrong, "
        "its transaction has not committed, "
        "or it is older than the retention time"
    )


@dataclass(frozen=True, slots=True)
class Target:
    """A run, named by its id, or by its key and perhaps its job."""

    run_id: str | None = None
    key: str = ""
    job: str | None = None
    # The job was given as a handler, whose job does not exist until it is first needed.
    is_handlers: bool = False

    @classmethod
    def parse(cls, run: object, key: object, job: str | None, is_handlers: bool) -> Self:
        if (run is None) == (key is None):
            raise InvalidInput("give either a run, or its key")
        if key is None and job is not None:
            raise InvalidInput("job says whose key is meant; give key with it, or the run alone")
        if key is None:
            return cls(checked_run_id(run))
        return cls(
            None,
            parse_run_key(key),
            None if job is None else parse_key(job, "job"),
            is_handlers,
        )

    def unfinished_ids(self, tx: Transaction) -> list[str]:
        job = self._job(tx, finished=False)
        found = keyed_runs.unfinished_ids(tx, job, self.key) if job else []
        if not found:
            self._require_job(tx)
        return found

    def newest(self, tx: Transaction) -> str:
        """Return the run's id. Of a key's runs, that is the last unfinished one, or else any."""
        if self.run_id is not None:
            return self.run_id
        for is_finished, find in enumerate((keyed_runs.last_unfinished, keyed_runs.last_finished)):
            if job := self._job(tx, bool(is_finished)):
                for run in find(tx, [(job, self.key)]).values():
                    return run.id
        self._require_job(tx)
        raise self.missing("run")

    def _require_job(self, tx: Transaction) -> None:
        """A mistyped job must not look like a key that has no run."""
        if (
            self.job
            and not self.is_handlers
            and not definition_index.existing(tx, "job", [aliases.resolve(tx, self.job)])
        ):
            raise not_found(tx, "job", self.job)

    def missing(self, noun: str) -> NotFound:
        of_job = f" of job {self.job!r}" if self.job else ""
        return NotFound(f"no {noun}{of_job} has the key {self.key!r}; check the key")

    def _job(self, tx: Transaction, finished: bool) -> str | None:
        if self.job:
            return aliases.resolve(tx, self.job)
        jobs = keyed_runs.jobs_with(tx, self.key, finished, limit=5)
        if len(jobs) > 1:
            raise InvalidInput(
                f"several jobs have the key {self.key!r}: {', '.join(jobs)}; say which with job"
            )
        return next(iter(jobs), None)


def unknown_id(tx: Transaction, run_id: str) -> InvalidInput:
    if batches.get(tx, run_id) is None:
        return no_such_run(run_id)
    return InvalidInput(f"{run_id} is a batch; give it as --batch, or as scheduler.get_batch(ID)")
