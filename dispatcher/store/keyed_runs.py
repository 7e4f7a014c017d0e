"""Finds runs by their keys, and takes the locks that keep calls with one key apart."""

import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import starmap
from typing import Any

from sqlalchemy import (
    Boolean,
    Integer,
    Select,
    Text,
    case,
    cast,
    func,
    literal_column,
    select,
    text,
)

from dispatcher.store.database.sql import (
    Bulk,
    TryLock,
    among,
    any_row,
    columns_of,
    constant,
    param,
    unindexed,
)
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.finished_runs import SELECT_HISTORY
from dispatcher.store.run_row import JobAndKey, Reason, RunRow, State
from dispatcher.store.runs import SELECT_RUNS, claiming, in_state
from dispatcher.store.schema import KEYED_HISTORY, history, runs

# PostgreSQL's table of locks is small and shared, so both kinds of lock are limited in number.
_SETTLING_LOCKS = 256
_MOST_CALL_LOCKS = 32
MOST_IN_LINE = 5000

_PAIR = columns_of(runs, "job", "key")
_NAME = {"name": Text()}


def _same_key(table: Any, row: Any) -> Any:
    return (table.c.key == row["key"]) & (table.c.job == row["job"])


_WAIT_FOR = Bulk(_NAME, lambda row: select(func.pg_advisory_xact_lock(func.hashtext(row.name))))
_REFUSED = Bulk(_NAME, lambda row: select(row.name).where(~TryLock(row.name)))


def lock(tx: Transaction, keys: Iterable[JobAndKey], wait: bool) -> set[JobAndKey]:
    """Become the one transaction that may settle calls with these keys. Return those it got."""
    if tx.excludes_writers:
        return set(keys)
    names = {
        pair: f"dispatcher {tx.store_id} keys {zlib.crc32(pair[1].encode()) % _SETTLING_LOCKS}"
        for pair in keys
    }
    found = tx.select_each(_WAIT_FOR if wait else _REFUSED, sorted(zip(set(names.values()))))
    refused = set() if wait else {row.name for row in found}
    return {pair for pair, name in names.items() if name not in refused}


def _open_call(row: Any) -> Select[Any]:
    counter: Any = literal_column("'dispatcher.open_calls'")
    so_far = func.concat(literal_column("'0'"), func.current_setting(counter, text("true")))
    count = func.set_config(counter, cast(cast(so_far, Integer) + text("1"), Text), text("true"))
    has_room = cast(count, Integer) <= text(str(_MOST_CALL_LOCKS))
    take = func.pg_try_advisory_xact_lock_shared(func.hashtext(row.name))
    isolation = func.current_setting(constant("transaction_isolation"))
    return select(isolation.label("isolation"), case((row.holds, case((has_room, take)))))


_OPEN_CALL = Bulk({**_NAME, "holds": Boolean()}, _open_call)


def _call_lock(tx: Transaction, run: RunRow) -> str:
    return f"dispatcher {tx.store_id} call {run.job}\n{run.key}"


def note_open_calls(tx: Transaction, calls: Sequence[RunRow], holding: Collection[str]) -> bool:
    """Hold back the keys of a caller's calls whose rule is among `holding`, until its commit.

    The locks are shared and never waited for. Return whether the transaction may read runs: above
    the default isolation level it would see an old state, and reading could abort it.
    """
    rows = [(_call_lock(tx, call), call.on_duplicate in holding) for call in calls]
    return bool(tx.select_each(_OPEN_CALL, rows)[0].isolation == "read committed")


_AWAITING_CALLS = Bulk(
    {"id": Text(), **_PAIR, **_NAME},
    lambda row: select(row.id).where(
        ~TryLock(row.name) | any_row(_same_key(runs, row), runs.c.on_duplicate.is_not(None))
    ),
)


def awaiting_calls(tx: Transaction, keyed: Sequence[RunRow]) -> set[str]:
    """Return the ids of the runs whose keys have a call that is uncommitted or not yet settled."""
    rows = [(run.id, run.job, run.key, _call_lock(tx, run)) for run in keyed]
    return {row.id for row in tx.select_each(_AWAITING_CALLS, rows)}


def _lines(row: Any) -> Select[Any]:
    # The settled runs come first, so that a limit only ever leaves out the newest calls.
    in_order = (runs.c.on_duplicate.is_not(None), runs.c.id)
    found = select(runs.c.job, runs.c.key, runs.c.id).where(_same_key(runs, row))
    return found.order_by(*in_order).limit(literal_column(str(MOST_IN_LINE)))


_LINES = Bulk(_PAIR, _lines)


def ids_in_line(tx: Transaction, keys: Iterable[JobAndKey]) -> dict[str, JobAndKey]:
    """Return the ids of these keys' unfinished runs, up to `MOST_IN_LINE`."""
    return {row.id: (row.job, row.key) for row in tx.select_each(_LINES, list(keys))}


def _newest(
    table: Any, selected: Select[Any], order: Callable[[Any], Any], *conditions: Any
) -> Bulk:
    def build(row: Any) -> Select[Any]:
        other = table.alias("other")
        wanted = (each(other) for each in conditions)
        ids = select(other.c.id).where(_same_key(other, row), *wanted)
        newest = ids.order_by(*order(other.c)).limit(literal_column("1"))
        return selected.add_columns(row["key"].label("asked")).where(
            table.c.id == newest.correlate_except(other).scalar_subquery()
        )

    return Bulk(_PAIR, build)


def _latest_first(columns: Any) -> Any:
    return [columns.finished_at.desc()]


def _is_keyed_history(_: Any) -> Any:
    return text(KEYED_HISTORY)


_LAST = _newest(runs, SELECT_RUNS, lambda c: (c.holds_key, c.id.desc()))
_LAST_FINISHED = _newest(history, SELECT_HISTORY, _latest_first, _is_keyed_history)
_LAST_SUCCESS = _newest(
    history,
    SELECT_HISTORY,
    _latest_first,
    _is_keyed_history,
    lambda table: in_state(State.SUCCEEDED, State.DELIVERED, table=table),
)


def _each(tx: Transaction, statement: Bulk, keys: Iterable[JobAndKey]) -> dict[JobAndKey, RunRow]:
    found = starmap(RunRow, (row[:-1] for row in tx.select_each(statement, list(set(keys)))))
    return {run.job_and_key: run for run in found}


def last_unfinished(tx: Transaction, keys: Iterable[JobAndKey]) -> dict[JobAndKey, RunRow]:
    return _each(tx, _LAST, keys)


def last_finished(tx: Transaction, keys: Iterable[JobAndKey]) -> dict[JobAndKey, RunRow]:
    return _each(tx, _LAST_FINISHED, keys)


def last_successes(tx: Transaction, keys: Iterable[JobAndKey]) -> dict[JobAndKey, RunRow]:
    return _each(tx, _LAST_SUCCESS, keys)


def _next_job(table: Any, *conditions: Any) -> Select[Any]:
    later = (table.c.key == param("key", Text), table.c.job > param("after", Text))
    return (
        select(table.c.job).where(*later, *conditions).order_by(table.c.key, table.c.job).limit(1)
    )


_NEXT_JOB = {False: _next_job(runs), True: _next_job(history, text(KEYED_HISTORY))}


def jobs_with(tx: Transaction, key: str, finished: bool, limit: int) -> list[str]:
    """Name some of the jobs that have an unfinished, or a finished, run with this key."""
    found = [""]
    while len(found) <= limit and (job := tx.scalar(_NEXT_JOB[finished], key=key, after=found[-1])):
        found.append(job)
    return found[1:]


_OF_KEY = select(runs.c.id).where(
    runs.c.key == param("key", Text), runs.c.job == param("job", Text)
)


def unfinished_ids(tx: Transaction, job: str, key: str) -> list[str]:
    return tx.column(_OF_KEY, job=job, key=key)


_SUCCESSORS = claiming(
    select(runs.c.id).where(
        among(runs.c.key, "keys"),
        among(unindexed(runs.c.job), "jobs"),
        unindexed(runs.c.reason) == constant(Reason.SUCCESSOR),
    )
)
_WAKE = (
    runs.update()
    .where(runs.c.id.in_(_SUCCESSORS.correlate(None)))
    .values(next_action_at=param("now"))
)


def wake_successors(tx: Transaction, ended: Sequence[RunRow]) -> None:
    if ended:
        jobs, keys = zip(*{run.job_and_key for run in ended}, strict=True)
        tx.change(_WAKE, jobs=list(set(jobs)), keys=list(keys), now=tx.now)
