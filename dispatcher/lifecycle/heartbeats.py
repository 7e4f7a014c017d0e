"""Applies workers' heartbeats. One writes its worker's row, and no run's unless it is in doubt."""

from collections.abc import Sequence, Set
from typing import Any

from dispatcher.common.values import pack, unpack
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.protocol.messages import Command, Heartbeat, Held, Report
from dispatcher.store import declarations, leases, nodes, runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import RunRow, State

_DETAILS = ("host", "pid", "queues", "handlers", "signatures", "concurrency", "busy", "draining")


def note_workers(tx: Transaction, beats: Sequence[Heartbeat]) -> None:
    """Record these workers as alive, which renews their leases."""
    rows = []
    for beat in _latest(beats):
        details = {name: getattr(beat, name) for name in _DETAILS}
        details["clock_offset"] = beat.sent_at - tx.now
        if beat.progress:
            # This stays packed, so that it costs little to those who read the row for the rest.
            details["progress"] = pack({run_id: rest for run_id, *rest in beat.progress})
        rows.append((beat.worker, "worker", beat.leaving, details))
    # A worker that is stopping takes no more runs, so its declarations need not stand.
    announcing = {
        beat.worker: beat.announces
        for beat in _latest(beats)
        if beat.announces and not (beat.leaving or beat.draining)
    }
    nodes.beat(tx, rows, announcing)


def progress_of(tx: Transaction, found: Sequence[RunRow]) -> dict[str, list[Any]]:
    """Return the amount done, the total and the text of those of the runs that have any."""
    running, heard = [run for run in found if run.state == State.RUNNING and run.worker], {}
    for worker in {run.worker or "" for run in running}:
        packed = node.details.get("progress") if (node := nodes.get(tx, worker)) else None
        heard[worker] = unpack(packed) if packed else {}
    entries = ((run, heard[run.worker or ""].get(run.id)) for run in running)
    replied = {run.id: unpack(run.progress) for run in found if run.progress}
    return replied | {run.id: e[1:] for run, e in entries if e and e[0] == run.attempt}


def note_announcements(
    tx: Transaction, beats: Sequence[Heartbeat], commands: dict[str, list[Command]]
) -> None:
    """Store the announcements that came, and ask for those that the store lacks."""
    if not (digests := {beat.announces for beat in beats if beat.announces}):
        return
    missing = digests - declarations.known(tx, digests)
    came = {b.announces: b.announcement for b in beats if b.announces in missing and b.announcement}
    declarations.add_announcements(tx, {str(digest): body for digest, body in came.items()})
    for beat in _latest(beats):
        if beat.announces in missing - came.keys() and not (beat.leaving or beat.draining):
            commands.setdefault(beat.worker, []).append(Command("announce"))


def check_holdings(
    changes: ChangeSet,
    beats: Sequence[Heartbeat],
    just_reported: Set[str],
    commands: dict[str, list[Command]],
) -> list[tuple[str, Report]]:
    """Compare what workers hold with the store, and add to the commands for them.

    Returns reports to defer. They stand in for the heartbeats where a run's row was locked.
    """
    blocked = []
    for beat in _latest(beats):
        running = leases.running_on(changes.tx, beat.worker)
        in_order = {(run_id, attempt) for run_id, _, attempt in running}
        others = [each for each in beat.held if each[:2] not in in_order]
        stops, doubted = _check_held(changes.tx, beat.worker, others)
        held = {each.run_id for each in beat.held} | just_reported
        dropped = {run_id: delivery for run_id, delivery, _ in running if run_id not in held}
        for run in runs.claim(changes.tx, doubted.keys() | dropped.keys()):
            if report := doubted.pop(run.id, None):
                end_doubt(changes, run, beat.worker, report.delivery)
            elif run.state == State.RUNNING and run.delivery == dropped[run.id]:
                # Its report may be lost. If no later heartbeat lists it, the attempt is lost too.
                _doubt(changes, run)
        changes.write()
        blocked += [(beat.worker, report) for report in doubted.values()]
        commands.setdefault(beat.worker, []).extend(stops)
    for worker in {beat.worker for beat in beats if beat.hello}:
        commands[worker] += [Command("stop", *each) for each in runs.cancel_requests(changes.tx)]
        commands[worker].append(Command("welcome"))
    return blocked


def _latest(beats: Sequence[Heartbeat]) -> list[Heartbeat]:
    return list({beat.worker: beat for beat in beats}.values())


def _check_held(
    tx: Transaction, worker: str, held: list[Held]
) -> tuple[list[Command], dict[str, Report]]:
    """Return commands to stop what should not go on, and a report for each run that is in doubt."""
    known = {run.id: run for run in runs_by_id(tx, [each.run_id for each in held])}
    stops, doubted = [], {}
    for run_id, attempt, delivery in held:
        # An unknown run belongs to another store that shares this worker.
        if (run := known.get(run_id)) is None:
            continue
        is_current = run.attempt == attempt and run.finished_at is None
        if not is_current or run.cancel is not None or run.result is not None:
            stops.append(Command("stop", run_id, attempt, delivery))
        if is_current and _would_end_doubt(run, worker, delivery):
            doubted[run_id] = Report("parked", run_id, attempt, delivery)
    return stops, doubted


def _would_end_doubt(run: RunRow, worker: str, delivery: str) -> bool:
    if run.state == State.RUNNING:
        is_holder = run.worker == worker and (run.delivery == delivery or not run.needs_permit)
    else:
        is_holder = run.state == State.QUEUED
    return is_holder and run.next_action_at is not None


def end_doubt(changes: ChangeSet, run: RunRow, worker: str, delivery: str) -> None:
    """A worker says that it holds this run, so the run needs no lease of its own."""
    if _would_end_doubt(run, worker, delivery):
        run.next_action_at = None
        run.detail = run.detail if run.cancel else None
        changes.update(run)


def doubt_unless_heard(changes: ChangeSet, run: RunRow) -> None:
    """Give a run that has started a lease of its own, unless its worker's is well in force."""
    worker = changes.worker(run.worker or "")
    if worker is None or abs(changes.now - (worker.lease_from or 0)) > (run.lease or 0) // 2:
        _doubt(changes, run)


def _doubt(changes: ChangeSet, run: RunRow) -> None:
    run.next_action_at = changes.now + (run.lease or 0)
    changes.update(run)
