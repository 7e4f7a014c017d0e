"""The part of `Scheduler` for dead letters."""

from collections.abc import Mapping
from typing import Any

from dispatcher.operations import dead_letters, lookups
from dispatcher.operations.dead_letters import DeadLetter
from dispatcher.scheduler.client import Client
from dispatcher.store import dead_letters as stored


class DeadLetters(Client):
    """Lists, replays and purges the messages that could not be used. It needs only the store."""

    def dead_letters(
        self, queue: str | None = None, *, after: str | None = None, limit: int = 100
    ) -> list[DeadLetter]:
        """List dead letters, newest first. `after` takes the last id of the previous page."""
        with self.store.read() as tx:
            return dead_letters.listed(tx, queue, after, lookups.checked_limit(limit))

    def get_dead_letter(self, letter: DeadLetter | str) -> DeadLetter:
        """Return a dead letter with its properties and body, or raise `NotFound`."""
        with self.store.read() as tx:
            return dead_letters.get(tx, letter)

    def replay_dead_letters(
        self,
        *letters: DeadLetter | str,
        queue: str | None = None,
        all: bool = False,
        body: bytes | None = None,
        headers: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> int:
        """Have a scheduler send these letters, or a queue's, or all, to their queues again.

        Return how many that is. `body` and `headers` mend a single letter.
        """
        count = 0
        with self._writing(None, "replay_dead_letters") as tx:
            for ids in dead_letters.chosen_ids(tx, letters, queue, all):
                count += len(ids)
                if not dry_run:
                    stored.ask_replay(tx, ids)
            if (body is not None or headers) and not dry_run:
                dead_letters.mend(tx, letters, body, headers)
        return count

    def purge_dead_letters(
        self,
        *letters: DeadLetter | str,
        queue: str | None = None,
        all: bool = False,
        dry_run: bool = False,
    ) -> int:
        """Delete these letters, or a queue's, or all. Return how many that is."""
        count = 0
        with self._writing(None, "purge_dead_letters") as tx:
            for ids in dead_letters.chosen_ids(tx, letters, queue, all):
                count += len(ids)
                if not dry_run:
                    stored.delete(tx, ids)
        return count
