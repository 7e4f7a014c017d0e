"""The checks that need only the store. Each reads a bounded number of rows."""

from collections.abc import Iterator
from datetime import UTC, timedelta, tzinfo
from itertools import islice

from dispatcher.common.errors import StoreRefused, StoreUnavailable
from dispatcher.common.times import SECOND, from_micros, to_micros
from dispatcher.common.zones import HOUR
from dispatcher.diagnosis import declarations, limit_checks, old_snapshots, outside_checks
from dispatcher.diagnosis.explain_waiting import END_TRANSACTION
from dispatcher.diagnosis.job_queues import target_of
from dispatcher.diagnosis.queues import MOST_QUEUES, SENTENCE_CAP, backlog_in, stuck_publisher
from dispatcher.diagnosis.results import Finding
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import (
    MOST_NAMED,
    UPGRADE,
    as_sentence,
    brief,
    command,
    counted,
    lane_name,
    mend_trigger,
    named,
    namesakes,
    span,
    start_worker,
)
from dispatcher.lifecycle import expected_jobs
from dispatcher.operations import lookups
from dispatcher.operations.unused_jobs import unused_jobs
from dispatcher.store import backlog, home, limit_queues, triggers
from dispatcher.store.queries import failures, health, instants, limit_use
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.store import Store

CAP = 1000
OVERDUE_AFTER = 60 * SECOND
LONG_WAIT = 300 * SECOND
LONG_RUN = 600 * SECOND
MOST_SKEW = timedelta(seconds=5)

_MOST_OF_A_KIND = 10
_UNSENT = (Reason.UNROUTABLE, Reason.REFUSED)
_COPY = Finding(
    "store",
    "warning",
    "This store is a copy, so the schedulers and workers that it lists may be its original's.",
    "Unless it is a restore, give it its own namespace. This ends after an hour of being served.",
)


def store_findings(
    store: Store,
    most_jobs: int = CAP,
    in_full: bool = False,
    zone: tzinfo = UTC,
    most_runs: int | None = None,
) -> list[Finding]:
    """Run every check that needs only the store. Unless `in_full`, each names only a few things.

    Handlers are checked for the first `most_jobs` jobs, and for runs that found no handler.
    Counts of runs stop at `most_runs`.
    """
    try:
        with store.read() as tx:
            snapshot = Snapshot(tx, zone)
            most = CAP if in_full else _MOST_OF_A_KIND
            checks = (
                _schedulers(snapshot),
                _triggers(snapshot),
                _calendars(snapshot),
                _queues(snapshot, most_runs or SENTENCE_CAP),
                _handlers(snapshot, most_jobs, CAP if in_full else MOST_NAMED),
                declarations.check(snapshot),
                _publishing(snapshot),
                outside_checks.consumers(snapshot),
                outside_checks.inlets(snapshot),
                outside_checks.letters(snapshot),
                _versions(snapshot),
                _reports(snapshot),
                old_snapshots.check(snapshot),
                _blocking(snapshot),
                limit_checks.held_lanes(snapshot),
                limit_checks.shared_limits(snapshot),
                _failures(snapshot, most_runs or SENTENCE_CAP),
                _expected(snapshot),
                _clocks(snapshot),
            )
            found = [each for check in checks for each in _first_few(list(check), most)]
        return [_COPY, *found] if home.is_at_home(store) is False else found
    except (StoreRefused, StoreUnavailable) as error:
        return [problem_from("store", error)]


def problem_from(check: str, error: Exception) -> Finding:
    """Turn an error into a finding. Our errors end with their fix, after a semicolon."""
    cause, separator, fix = str(error).rpartition("; ")
    if not separator:
        cause, fix = fix, f"check the address, and that the {check} is up"
    return Finding(check, "problem", as_sentence(cause), as_sentence(fix))


def _first_few(found: list[Finding], most: int) -> list[Finding]:
    found.sort(key=lambda each: each.level != "problem")
    if len(found) <= most + 1:
        return found
    first, rest = found[:most], found[most:]
    more = f"There are {len(rest):,} more like these."
    return [*first, Finding(rest[0].check, rest[0].level, more, "Mend these, and look again.")]


def _schedulers(snapshot: Snapshot) -> Iterator[Finding]:
    if trouble := snapshot.outage:
        yield Finding("schedulers", "problem", trouble.lines[0], trouble.advice)
    elif troubled := [node for node in snapshot.schedulers if node.problems]:
        for node in troubled:
            message = f"Scheduler {node.id} reports: {brief(node.problems[0])}"
            yield Finding("schedulers", "warning", message, "See its log.")
    else:
        firing = sum(not node.standby for node in snapshot.schedulers)
        standby = len(snapshot.schedulers) - firing
        more = f", and {standby} in standby" if standby else ""
        yield Finding("schedulers", "ok", f"{counted(firing, 'scheduler')} firing{more}.")


def _triggers(snapshot: Snapshot) -> Iterator[Finding]:
    overdue = health.overdue_triggers(snapshot.tx, snapshot.now - OVERDUE_AFTER, CAP)
    aside = health.triggers_set_aside(snapshot.tx, CAP)
    if overdue:
        key, since = overdue[0]
        yield Finding(
            "triggers",
            "problem",
            f"Overdue: {counted(len(overdue), 'trigger', CAP)}; "
            f"the oldest, {key!r}, by {span(snapshot.now - since)}.",
            f"See {command('why', key)}.",
        )
    for key, error in aside:
        message = f"Trigger {key!r} is set aside: {brief(error)}"
        yield Finding("triggers", "problem", message, mend_trigger(error))
    if not overdue and not aside:
        yield Finding("triggers", "ok", "No trigger is overdue.")


def _calendars(snapshot: Snapshot) -> Iterator[Finding]:
    now = from_micros(snapshot.now)
    for each in lookups.calendars(snapshot.tx):
        if run_out := each.calendar.run_out(now):
            message = f"Calendar {each.name!r} has run out. {run_out}"
            yield Finding("calendars", "warning", message, "Give it later dates, or remove it.")


def _queues(snapshot: Snapshot, cap: int) -> Iterator[Finding]:
    if not snapshot.collects_heartbeats:
        message = "Workers cannot be seen until a scheduler collects their heartbeats."
        yield Finding("queues", "warning", message, "Mend the scheduler first.")
        return
    found = []
    for each in backlog_in(snapshot, cap):
        if each.oldest is None:
            continue
        waited = snapshot.now - to_micros(each.oldest)
        held = f"Queue {each.queue!r} has {counted(each.unstarted, 'unstarted run', cap)}"
        if each.waiting_for_room:
            held += f" ({each.waiting_for_room:,} waiting in the store for room)"
        if not each.workers:
            nobody = "only draining workers" if snapshot.draining(each.queue) else "no worker"
            message = f"{held} and {nobody}; the oldest has waited {span(waited)}."
            advice = f"Start one with {start_worker(each.queue)}."
            found.append(Finding("queues", "problem", message, advice))
        elif waited > LONG_WAIT and not stuck_publisher(snapshot, each.queue):
            message = (
                f"{held}; the oldest has waited {span(waited)}, "
                f"with {each.busy} of {each.slots} slots busy."
            )
            advice = f"Add a worker with {start_worker(each.queue)}, or raise --concurrency."
            found.append(Finding("queues", "warning", message, advice))
    well = f"{counted(len(snapshot.workers), 'worker')} live, and no queue is held up."
    yield from found or [Finding("queues", "ok", well)]


def _handlers(snapshot: Snapshot, most_jobs: int, most_named: int) -> Iterator[Finding]:
    if not snapshot.collects_heartbeats:
        return
    offered: dict[str, set[str]] = {}
    for worker in snapshot.workers:
        for queue in worker.queues:
            offered.setdefault(queue, set()).update(worker.handlers)
    missing: dict[tuple[str, str], list[str]] = {}
    unserved: dict[str, list[str]] = {}
    jobs = health.packed_job_options(snapshot.tx, most_jobs)
    held = health.held(snapshot.tx, Reason.NO_HANDLER, CAP)
    of_held = health.packed_options_of(snapshot.tx, [*{run.job for run in held}])
    targets = {key: target_of(packed) for key, packed in jobs + of_held}
    known = set[str | None]().union(*offered.values(), [None])
    orphans = [key for key, target in targets.items() if target.handler not in known]
    for key in unused_jobs(snapshot.tx, orphans) if orphans else ():
        del targets[key]
    for key, (name, handler) in targets.items():
        if name is not None and name not in offered:
            unserved.setdefault(name, []).append(key)
        elif name is not None and handler is not None and handler not in offered[name]:
            missing.setdefault((name, handler), []).append(key)
    for (queue, handler), keys in missing.items():
        alike = namesakes(handler, offered[queue])
        yield Finding(
            "handlers",
            "problem",
            f"No worker of queue {queue!r} has the handler {handler!r}, "
            f"needed by {named(keys, most_named)}.{f' {alike}' if alike else ''}",
            f"Load its module with {start_worker(queue)}, or correct the job's handler. "
            f"If the function is gone for good: {command('remove', 'job', keys[0])}.",
        )
    for queue, keys in unserved.items():
        users = named(keys, most_named)
        message = f"No worker takes from queue {queue!r}, which is used by {users}."
        yield Finding("handlers", "warning", message, f"Start one with {start_worker(queue)}.")
    yield from (refused := list(_refused_data(snapshot, [run.id for run in held])))
    if not (missing or unserved or refused):
        which = f"the first {most_jobs:,} jobs" if len(jobs) == most_jobs else "every job"
        yield Finding("handlers", "ok", f"Workers have the handlers of {which}.")


def _refused_data(snapshot: Snapshot, held: list[str]) -> Iterator[Finding]:
    by_job: dict[str, list[RunRow]] = {}
    for run in runs_by_id(snapshot.tx, held) if held else ():
        if run.refused_by and run.unhandled_since is not None:
            by_job.setdefault(run.job, []).append(run)
    for job, runs in by_job.items():
        yield Finding(
            "handlers",
            "problem",
            f"No worker's release can take the data of {counted(len(runs), 'run', CAP)} "
            f"of job {job!r}: {brief(runs[0].error)}",
            "Start a worker of the release that made them, "
            "or let the handler accept their data too. "
            f"See {command('why', runs[0].id)}.",
        )


def _publishing(snapshot: Snapshot) -> Iterator[Finding]:
    stuck = {run.job: run for run in health.pending(snapshot.tx, CAP) if run.reason in _UNSENT}
    for job, run in stuck.items():
        message = f"Messages of job {job!r} are {run.reason}: {brief(run.detail)}"
        yield Finding("publishing", "problem", message, f"See {command('why', run.id)}.")
    queues = islice(backlog.queues(snapshot.tx), MOST_QUEUES)
    unpublished = [told for queue in queues if (told := stuck_publisher(snapshot, queue))]
    for told in unpublished:
        yield Finding("publishing", "problem", told.lines[0], told.advice)
    if not stuck and not unpublished:
        yield Finding("publishing", "ok", "No message is refused, unroutable or left unpublished.")


def _versions(snapshot: Snapshot) -> Iterator[Finding]:
    too_new = {run.job: run.detail for run in health.held(snapshot.tx, Reason.TOO_NEW, CAP)}
    for job, options in too_new.items():
        message = (
            f"Runs of job {job!r} wait for a scheduler that knows its options: {brief(options)}"
        )
        yield Finding("versions", "problem", message, UPGRADE)
    if not too_new:
        yield Finding("versions", "ok", "No run waits for a newer scheduler.")


def _reports(snapshot: Snapshot) -> Iterator[Finding]:
    if held := health.deferred_before(snapshot.tx, snapshot.now - OVERDUE_AFTER, CAP):
        message = (
            f"Reports on {counted(len(held), 'run', CAP)} have waited over a minute for an open "
            f"transaction; the first is on run {held[0]}."
        )
        yield Finding("reports", "warning", message, END_TRANSACTION)
    else:
        yield Finding("reports", "ok", "No report waits for an open transaction.")


def _blocking(snapshot: Snapshot) -> Iterator[Finding]:
    tx = snapshot.tx
    long_runs = {
        (run.job, run.lane): run
        for run in sorted(health.running(tx, CAP), key=lambda run: -(run.started_at or 0))
        if run.needs_permit and snapshot.now - (run.started_at or snapshot.now) > LONG_RUN
    }
    found = []
    crowded = limit_queues.not_empty(tx, list(long_runs))
    names = {run.shared_limit for run in long_runs.values() if run.shared_limit}
    full = {name for name in names if _keeps_runs_waiting(snapshot, name)}
    for (job, lane), run in long_runs.items():
        skipped = instants.made_before(tx, job, State.SKIPPED, snapshot.now + 1, 1)
        options = snapshot.options(job)
        in_lane = options is not None and options.is_exclusive and (job, lane) in crowded
        if in_lane or run.shared_limit in full or any(each.detail == run.id for each in skipped):
            message = (
                f"Run {run.id} of {lane_name(job, lane)} has been running on {run.worker} "
                f"for {span(snapshot.now - (run.started_at or 0))}, and blocks later runs."
            )
            advice = f"If it is stuck, run {command('cancel', run.id)}, and give the job a timeout."
            found.append(Finding("blocking", "warning", message, advice))
    yield from found or [Finding("blocking", "ok", "No long run blocks another.")]


def _keeps_runs_waiting(snapshot: Snapshot, name: str) -> bool:
    tx, places = snapshot.tx, (limit := snapshot.limit(name)) and limit.max_concurrent
    return bool(places and limit_use.taken(tx, name) >= places and limit_use.waiting(tx, name))


def _failures(snapshot: Snapshot, cap: int) -> Iterator[Finding]:
    if failed := failures.count_since(snapshot.tx, snapshot.now - HOUR, cap):
        message = f"{counted(failed, 'run', cap).capitalize()} failed in the last hour."
        advice = f"List them with {command('runs', '--state', 'failed')}."
        yield Finding("failures", "warning", message, advice)
    else:
        yield Finding("failures", "ok", "No run failed in the last hour.")


def _expected(snapshot: Snapshot) -> Iterator[Finding]:
    jobs = expected_jobs.expected(snapshot.tx, expected_jobs.keys(snapshot.tx))
    overdue = [each for each in jobs if each.deadline < snapshot.now]
    for each in sorted(overdue, key=lambda each: each.deadline):
        waited = span(snapshot.now - each.since)
        last = f"last did {waited} ago" if each.times.succeeded_at else f"has not in {waited}"
        message = f"Job {each.job!r} is expected to succeed every {span(each.every)}, and {last}."
        yield Finding("expected", "problem", message, f"See {command('why', each.job)}.")
    if jobs and not overdue:
        yield Finding("expected", "ok", "No job has gone past its expect_every.")


def _clocks(snapshot: Snapshot) -> Iterator[Finding]:
    skewed = [node for node in snapshot.nodes if abs(node.clock_offset) > MOST_SKEW]
    for node in skewed:
        way = "ahead of" if node.clock_offset > timedelta(0) else "behind"
        doubt = ", or its heartbeats come late" * (node.kind == "worker" and way == "behind")
        message = (
            f"The clock of {node.kind} {node.id} is {span(to_micros(node.clock_offset))} "
            f"{way} the store's{doubt}."
        )
        yield Finding("clocks", "warning", message, f"Set the time on {node.host} by NTP.")
    changed = health.triggers_changed_since(snapshot.tx, snapshot.now, CAP)
    rows = triggers.get(snapshot.tx, sorted(changed)) if changed else []
    ahead = list(filter(None, map(snapshot.defined_ahead, rows)))
    for told in ahead:
        yield Finding("clocks", "problem", told.lines[0], told.advice)
    if not skewed and not ahead:
        yield Finding("clocks", "ok", "No clock is more than 5s from the store's.")
