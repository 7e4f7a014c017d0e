"""How long to pause before trying again."""

import random


class Backoff:
    """Pauses in seconds that double up to a cap. Jitter makes clients retry at different times."""

    def __init__(self, first: float = 0.1, cap: float = 2.0) -> None:
        self._first = first
        self._cap = cap
        self._ceiling = first

    def next(self) -> float:
        pause = random.uniform(max(self._first, self._ceiling / 2), self._ceiling)
        self._ceiling = min(self._ceiling * 2, self._cap)
        return pause

    def reset(self) -> None:
        self._ceiling = self._first
