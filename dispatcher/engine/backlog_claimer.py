"""Takes from the backlog the runs that their queues have room for, and leases them to publish."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from operator import attrgetter

from dispatcher.common.times import SECOND
from dispatcher.engine.publish_handoff import Batch
from dispatcher.engine.run_batches import work_on_runs
from dispatcher.engine.windows import Windows
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.active_pauses import ActivePauses
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.keys import hold_for_open_calls
from dispatcher.lifecycle.late_runs import is_too_late, note_ready_in_time
from dispatcher.lifecycle.too_new import hold_if_too_new
from dispatcher.store import backlog
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.store import Store

BATCH = 500
REST = 20


class BacklogClaimer:
    def __init__(self, store: Store, windows: Windows) -> None:
        self._store = store
        self._windows = windows
        self._rooms: Counter[str | None] = Counter()
        self._turn = 0
        # The queues whose backlog was larger than their room at the last claim.
        self._crowded: set[str | None] = set()
        self._turns_rest_until = 0
        # The last batch held runs that could not be sent, such as paused ones. More may follow,
        # and a small window must not make them slow to clear.
        self._is_clearing = False
        # The last claim met no limit, so it probably left nothing behind.
        self.has_emptied = False

    def claim(self) -> list[Batch]:
        """Return the leased runs. There is a batch, perhaps an empty one, if anything changed."""
        return work_on_runs(self._store, self._lock, self._lease)

    def _lock(self, tx: Transaction) -> list[RunRow]:
        queues = list(backlog.queues(tx))
        locked: dict[str, RunRow] = {}
        bytes_left, full = backlog.BATCH_BYTES, set()
        # Queues take turns to be first, since one may fill the batch.
        self._turn = (self._turn + 1) % (len(queues) or 1)
        for queue in queues[self._turn :] + queues[: self._turn]:
            if len(locked) >= BATCH:
                break
            room = self._windows.room(tx, queue)
            found: list[RunRow] = []
            if room.runs:
                limit = BATCH if self._is_clearing else min(room.runs, BATCH - len(locked))
                found, size = self._claim(tx, queue, limit, min(room.size, bytes_left))
                bytes_left -= size
            self._rooms[queue] = min(room.runs, len(found))
            if queue is not None and (not found or len(found) >= room.runs):
                full.add(queue)
                found += backlog.claim_skippable(tx, queue, BATCH)
            locked |= {run.id: run for run in found}
        self._windows.full, self._is_clearing = frozenset(full), False
        is_small = len(locked) < BATCH and bytes_left > backlog.BATCH_BYTES // 2
        self.has_emptied = is_small and not full and self._crowded.isdisjoint(queues)
        return list(locked.values())

    def _claim(
        self, tx: Transaction, queue: str | None, limit: int, size: int
    ) -> tuple[list[RunRow], int]:
        """Take all the runs if there is room for them. Otherwise jobs and lanes take turns."""
        is_resting = bool(tx.floors) and tx.now < self._turns_rest_until
        if queue not in self._crowded or is_resting:
            found = backlog.claim(tx, queue, limit, size)
            if queue is None or len(found[0]) < limit or is_resting:
                return found
        began = time.monotonic()
        found = backlog.claim(tx, queue, limit, size, in_turns=True)
        (self._crowded.add if len(found[0]) == limit else self._crowded.discard)(queue)
        # While an old snapshot keeps dead rows, finding the turns means stepping over them all.
        rest = int((time.monotonic() - began) * SECOND * REST) if tx.floors else 0
        self._turns_rest_until = tx.now + rest
        return found

    def _lease(self, changes: ChangeSet, locked: list[RunRow]) -> Batch:
        leased, options, rooms = [], {}, self._rooms.copy()
        pauses = ActivePauses.over_runs(changes, locked)
        hold_for_open_calls(changes, locked)
        for run in locked:
            job = changes.options(run.job)
            if run.state != State.PENDING or transitions.expire(changes, run):
                pass
            elif job is None or run.cancel is not None:
                run.reason = run.reason if run.cancel else Reason.JOB_REMOVED
                transitions.finish(changes, run, State.CANCELLED)
            elif run.sends == 0 and is_too_late(run, changes.now):
                transitions.skip(changes, run, Reason.MISFIRE, run.reason or Reason.UNCONFIRMED)
            elif job.queue_for(run.own_queue) != run.queue:
                transitions.return_to_backlog(changes, run)
            elif not (pauses.hold_back(run) or hold_if_too_new(changes, run, job)):
                if rooms[run.queue] > 0:
                    rooms[run.queue] -= 1
                    transitions.lease_for_publishing(run, job, changes.now)
                    changes.update(run)
                    leased.append(run)
                    options[run.job] = job
                elif run.misfire == "skip":
                    note_ready_in_time(run)
                    changes.update(run)
                continue
            self._is_clearing = True
        backlog.load_payloads(changes.tx, [run for run in leased if not run.data])
        return Batch(_in_turns(leased), options, changes.now)


def _in_turns(runs: list[RunRow]) -> list[RunRow]:
    """Order runs by priority, with jobs taking turns, and each job's lanes within its turns."""
    runs.sort(key=lambda run: (-run.priority, run.ready_at, run.turn))
    for taker in (attrgetter("priority", "job", "lane"), attrgetter("priority", "job")):
        counters: dict[object, Iterator[int]] = defaultdict(count)
        ranks = {run: (-run.priority, next(counters[taker(run)])) for run in runs}
        runs.sort(key=ranks.__getitem__)
    return runs
