"""How many messages to ask the broker for: enough to keep busy, too few to starve other workers."""

QUICK_SECONDS = 0.1
QUICK_STREAK = 64
# A round trip to the broker takes milliseconds, in which hundreds of the smallest jobs could run.
WIDEST = 256
# The most that messages with no slot yet may add up to.
AHEAD_BYTES = 16 * 1024 * 1024


class Prefetch:
    """`count` is zero while paused. Each change needs a new consumer, and begins a new `epoch`."""

    def __init__(self) -> None:
        self.count = 0
        self.epoch = 0
        self.is_wide = False
        self._streak = self._streak_bytes = 0
        self._streak_seconds = 0.0
        # The mean seconds and bytes of a job in a streak that `widen` has yet to act on.
        self._means: tuple[float, float] | None = None

    def record(self, seconds: float, size: int) -> None:
        """Note how long a job took, and the size of its message."""
        if seconds >= QUICK_SECONDS:
            self._end_streak()
            return
        self._streak += 1
        self._streak_seconds += seconds
        self._streak_bytes += size
        if self._streak == QUICK_STREAK:
            self._means = self._streak_seconds / QUICK_STREAK, self._streak_bytes / QUICK_STREAK
            self._end_streak()

    def _end_streak(self) -> None:
        self._streak, self._streak_seconds, self._streak_bytes = 0, 0.0, 0

    def pause(self) -> None:
        self.is_wide, self._means = False, None
        self._end_streak()
        if self.count:
            self._change(0)

    def widen(self, slots: int) -> None:
        """After a streak of quick jobs, hold about a tenth of a second of work for each slot."""
        if self._means is None or not (self.count and slots):
            return
        (seconds, size), self._means = self._means, None
        for_each_slot = 1 + QUICK_SECONDS / max(seconds, 1e-6)
        wanted = max(slots + min(slots, WIDEST), min(WIDEST, int(slots * for_each_slot)))
        # Aim at half the limit, because the count may be up to twice what we want.
        wanted = min(wanted, slots + int(AHEAD_BYTES / 2 / size))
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
