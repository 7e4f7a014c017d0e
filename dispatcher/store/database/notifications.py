"""How a commit on PostgreSQL notifies those who sleep until it comes, and nobody else.

Commits that notify take turns, across the whole server. So a sleeper holds an advisory lock, and a
transaction notifies only if it cannot take that lock. If it can, it holds the lock until it ends,
so nobody falls asleep while its changes are still invisible.
"""

import zlib
from functools import lru_cache

from dispatcher.store.database.transaction import Transaction

# These are the payloads. Any other lists the tags of runs that have finished.
WORK = "work"
PROBE = "probe"
MANY_FINISHED = "many"
# A payload must be shorter than 8,000 bytes.
MOST_TAGS = 1100


def tag_of(run_id: str) -> str:
    """Shorten a run's id. If two runs share a tag, a waiter only looks once more than it had to."""
    return f"{zlib.crc32(run_id.encode()) & 0xFFFFFF:06x}"


class Channel:
    """The SQL for one store's channel and locks. Several stores may share a database."""

    def __init__(self, store_id: str) -> None:
        self._name = "dispatcher_" + "".join(filter(str.isalnum, store_id))[:40].lower()
        key = zlib.crc32(store_id.encode()) >> 1
        self._work, self._results = f"{key}, 1", f"{key}, 2"
        self.listen = f"LISTEN {self._name}"
        self.probe = f"SELECT {self._notify(PROBE)}"
        # One sleeping scheduler holds the lock. The others hear the same notifications.
        self.hold_work = (
            f"SELECT CASE WHEN pg_try_advisory_lock({self._work}) THEN 'held' "
            f"WHEN pg_try_advisory_xact_lock_shared({self._work}) THEN 'refused' "
            "ELSE 'held elsewhere' END"
        )
        self.release_work = f"SELECT pg_advisory_unlock({self._work})"
        self.hand_over_work = f"{self.release_work}, {self._notify(WORK)}"
        self.hold_results = f"SELECT pg_try_advisory_lock_shared({self._results})"
        self.release_results = f"SELECT pg_advisory_unlock_shared({self._results})"

    def announce_work(self) -> str:
        return self._notify_unless(f"pg_try_advisory_xact_lock_shared({self._work})", WORK)

    def announce_finished(self, ids: list[str]) -> str:
        tags = " ".join(map(tag_of, ids)) if len(ids) <= MOST_TAGS else MANY_FINISHED
        return self._notify_unless(f"pg_try_advisory_xact_lock({self._results})", tags)

    def _notify(self, payload: str) -> str:
        return f"pg_notify('{self._name}', '{payload}')"

    def _notify_unless(self, condition: str, payload: str) -> str:
        return f"CASE WHEN NOT {condition} THEN {self._notify(payload)} END"


# A transaction that has notified cannot be prepared for a two-phase commit. Where the server allows
# those, a caller's transaction announces nothing, and so nobody relies on notifications alone.
NO_TWO_PHASE = "current_setting('max_prepared_transactions') = '0'"

channel_of = lru_cache(maxsize=16)(Channel)


def announcement(tx: Transaction, with_work: bool = True) -> str:
    """Return the statement to run at the end of this transaction, or "" if it needs none."""
    calls = [channel_of(tx.store_id).announce_work()] if tx.makes_work and with_work else []
    if tx.finished:
        calls.append(channel_of(tx.store_id).announce_finished(tx.finished))
    condition = f" WHERE {NO_TWO_PHASE}" if tx.is_borrowed else ""
    return f"SELECT {', '.join(calls)}{condition};" if calls else ""
