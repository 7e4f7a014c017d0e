"""How many messages to ask the broker for: enough to keep busy, too few to starve other workers."""

QUICK_SECONDS = 0.1
QUICK_STREAK = 64
# A round trip to the broker takes milliseconds, in which hundreds of the smallest jobs could run.
WIDEST = 256


class Prefetch:
    """`count` is zero while paused. Each change needs a new consumer, and begins a new `epoch`."""

    def __init__(self) -> None:
        self.count = 0
        self.epoch = 0
        self.is_wide = False
        self._streak = 0
        self._streak_seconds = 0.0
        self._mean_seconds: float | None = None

    def record(self, seconds: float) -> None:
        """Note how long a job took."""
        if seconds >= QUICK_SECONDS:
            self._streak, self._streak_seconds = 0, 0.0
            return
        self._streak += 1
        self._streak_seconds += seconds
        if self._streak == QUICK_STREAK:
            self._mean_seconds = self._streak_seconds / QUICK_STREAK
            self._streak, self._streak_seconds = 0, 0.0

    def pause(self) -> None:
        self.is_wide = False
        self._streak, self._streak_seconds, self._mean_seconds = 0, 0.0, None
        if self.count:
            self._change(0)

    def widen(self, slots: int) -> None:
        """After a streak of quick jobs, hold about a tenth of a second of work for each slot."""
        if self._mean_seconds is None or not self.count:
            return
        for_each_slot = 1 + QUICK_SECONDS / max(self._mean_seconds, 1e-6)
        wanted = max(2 * slots, min(WIDEST, int(slots * for_each_slot)), 1)
        self._mean_seconds = None
        if not (self.is_wide and wanted / 2 < self.count < wanted * 2):
            self.is_wide = True
            self._change(wanted)

    def fit(self, free: int, counted: int) -> None:
        """Make room for `free` slots, given that `counted` tasks use up this epoch's prefetch."""
        if free > 0 and free + counted > self.count:
            self._change(free)

    def _change(self, count: int) -> None:
        self.count = count
        self.epoch += 1
