"""Deletes old records, a small batch at a time."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Delete,
    Integer,
    Table,
    Text,
    and_,
    case,
    false,
    func,
    literal_column,
    select,
    true,
)

from dispatcher.common.times import to_micros
from dispatcher.definitions.job import LONGEST_LEASE
from dispatcher.store import answers, finished_runs, job_times
from dispatcher.store.database.sql import (
    Bulk,
    Greatest,
    among,
    any_row,
    constant,
    leading,
    opaque,
    param,
)
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.ids import id_floor
from dispatcher.store.job_times import SUCCESSES, JobTimes
from dispatcher.store.run_row import State
from dispatcher.store.runs import LIMIT, claiming, in_state
from dispatcher.store.schema import (
    Key,
    attempts,
    batches,
    changes,
    dead_letters,
    history,
    meta,
    nodes,
    pauses,
    references,
    runs,
    tallies,
    triggers,
)

_BEFORE, _NOW = param("before"), param("now")


def _delete_some(table: Table, old: ColumnElement[Any]) -> Delete:
    batch = claiming(select(table.c.id).where(old).limit(LIMIT))
    return table.delete().where(table.c.id.in_(batch.correlate(None)))


def _sets(option: str) -> ColumnElement[bool]:
    is_set = references.c.relation == constant(Relation.SETS), references.c.target == option
    return any_row(*is_set, references.c.owner == history.c.job)


_FINISHED = history.c.finished_at


def _is_free(now: Any) -> ColumnElement[bool]:
    return and_(
        history.c.unique_for.is_(None) | (_FINISHED + history.c.unique_for < now),
        history.c.holds_lane.is_not(true()),
        # A batch is counted from its members, so they stay for as long as it does.
        history.c.batch.is_(None) | ~any_row(batches.c.id == history.c.batch),
        # A merged call's id must lead to its run for as long as that is unfinished.
        history.c.detail.is_(None) | ~any_row(runs.c.id == history.c.detail),
    )


_RUNS = select(history.c.id, history.c.job, history.c.state, _FINISHED).limit(LIMIT)
_PERIOD = (param("after") < _FINISHED, param("until") >= _FINISHED)
_PERIOD_END = (
    select(_FINISHED)
    .where(*_PERIOD)
    .order_by(_FINISHED)
    .offset(param("rows", Integer))
    .limit(LIMIT)
)
_IS_OLD = case(
    (_sets("retention"), false()),
    (
        in_state(State.FAILED, table=history),
        (param("failed_before") > _FINISHED) & ~_sets("failed_retention"),
    ),
    else_=_FINISHED < _BEFORE,
)
_OLD_RUNS = claiming(_RUNS.where(*_PERIOD, opaque(_IS_OLD & _is_free(_NOW))).order_by(_FINISHED))


class Cutoff(NamedTuple):
    """A job's runs in one state are old if they ended before a time."""

    job: str
    state: str
    before: int
    # A run is made before it ends, so the old ones have ids below this.
    floor: str


def _old_of_job(job: Any, state: Any, before: Any, floor: Any, now: Any) -> list[Any]:
    stretch = leading(history.c.job, job), history.c.state == state, history.c.id < floor
    return [*stretch, opaque((before > _FINISHED) & _is_free(now))]


_IN_JOB_ORDER = (history.c.job, history.c.state, history.c.id)
_OLD_OF_JOB = claiming(
    _RUNS.where(
        *_old_of_job(param("job", Text), param("state", Text), _BEFORE, param("floor", Key), _NOW)
    ).order_by(*_IN_JOB_ORDER)
)
_WITH_OLD_RUNS = Bulk(
    {"job": Key, "state": Key, "before": BigInteger(), "floor": Key, "now": BigInteger()},
    lambda row: select(row.job, row.state, row.before, row.floor).where(
        select(history.c.id)
        .where(*_old_of_job(row.job, row.state, row.before, row.floor, row.now))
        .order_by(*_IN_JOB_ORDER)
        .limit(literal_column("1"))
        .correlate_except(history)
        .scalar_subquery()
        .is_not(None)
    ),
)
_DELETE_ATTEMPTS = attempts.delete().where(among(attempts.c.run_id, "ids"))
_NOTE = meta.update().values(pruned_before=Greatest(meta.c.pruned_before, _BEFORE))
_PRUNED_BEFORE = select(meta.c.pruned_before)
_UNSETTLED_SINCE = (
    select(func.min(triggers.c.wake_at)).where(triggers.c.wake_at.is_not(None)),
    # A trigger that is set aside wakes again and again, and settles nothing.
    select(func.min(triggers.c.cursor_at)).where(triggers.c.error.is_not(None)),
)
_CHANGES = _delete_some(changes, changes.c.id < param("floor", Key))
_DEAD_LETTERS = _delete_some(dead_letters, dead_letters.c.id < param("floor", Key))
_BATCHES = _delete_some(batches, batches.c.finished_at < _BEFORE)
_NODES = _delete_some(nodes, nodes.c.heartbeat_at < _BEFORE)
_PAUSES = _delete_some(pauses, pauses.c.until < _BEFORE)
_TALLIES = tallies.delete().where(tallies.c.minute < _BEFORE)


def period_end(tx: Transaction, after: int, until: int, rows: int) -> int:
    """Shorten a period, so that about `rows` runs ended in it at most."""
    return int(tx.scalar(_PERIOD_END, after=after, until=until, rows=rows, limit=1) or until)


def prune_runs(
    tx: Transaction, after: int, until: int, before: int, failed_before: int, limit: int
) -> int:
    """Prune the old runs that ended in a period, but for jobs with a retention of their own."""
    times = {"after": after, "until": until, "before": before, "failed_before": failed_before}
    if pruned := _delete_runs(tx, tx.tuples(_OLD_RUNS, **times, now=tx.now, limit=limit)):
        tx.change(_NOTE, before=max(before, failed_before))
    return pruned


def with_old_runs(tx: Transaction, cutoffs: Sequence[Cutoff]) -> list[Cutoff]:
    """Return the cutoffs that have any run before them."""
    rows = [(*each, tx.now) for each in cutoffs]
    return [Cutoff(*row) for row in tx.select_each(_WITH_OLD_RUNS, rows)]


def prune_job(tx: Transaction, cutoff: Cutoff, limit: int) -> int:
    return _delete_runs(tx, tx.tuples(_OLD_OF_JOB, **cutoff._asdict(), now=tx.now, limit=limit))


def _delete_runs(tx: Transaction, rows: list[tuple[Any, ...]]) -> int:
    if not rows:
        return 0
    ids, times = [row[0] for row in rows], dict[str, JobTimes]()
    for _, job, state, finished_at in sorted(rows, key=itemgetter(3)):
        earlier = times[job].succeeded_at if job in times else 0
        times[job] = JobTimes(job, finished_at if state in SUCCESSES else earlier, finished_at + 1)
    tx.change(_DELETE_ATTEMPTS, ids=ids)
    finished_runs.delete(tx, ids)
    job_times.advance(tx, times.values())
    return len(ids)


def prune_the_rest(tx: Transaction, before: int, limit: int) -> int:
    """Prune every table but the runs and their attempts. Return the size of the largest batch."""
    tx.change(_TALLIES, before=before)
    answers.prune(tx)
    # A pause must outlive every instant in it that is not yet settled.
    settled_before = min(before, *(tx.scalar(each) or before for each in _UNSETTLED_SINCE))
    return max(
        tx.change(_CHANGES, floor=id_floor(before), limit=limit),
        tx.change(_DEAD_LETTERS, floor=id_floor(before), limit=limit),
        # A worker's row holds its leases.
        tx.change(_NODES, before=min(before, tx.now - to_micros(LONGEST_LEASE)), limit=limit),
        tx.change(_BATCHES, before=before, limit=limit),
        tx.change(_PAUSES, before=settled_before, limit=limit),
    )


def pruned_before(tx: Transaction, jobs: Iterable[str]) -> int:
    """Return the time before which these jobs' runs may have been pruned, or zero if none were."""
    of_jobs = (each.pruned_before for each in job_times.of(tx, jobs).values())
    return max([int(tx.scalar(_PRUNED_BEFORE)), *of_jobs])
