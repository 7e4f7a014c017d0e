"""The cost of a next fire, as a ratio to croniter's own `get_next` in the same run.

    python -m benchmarks.next_fire

Both sides parse once, then walk the same fires in the same zone. The cache of searches is
emptied before each round, so no answer comes from it. Exits with 1 if any ratio is above 2.
"""

import sys
from collections.abc import Callable
from datetime import UTC, datetime
from statistics import median
from time import process_time

from croniter import croniter

from dispatcher.schedules import Cron
from dispatcher.schedules.cron.matcher import _nearest

FIRES = 200
ROUNDS = 7
MOST_RATIO = 2.0
ZONES = ("UTC", "America/New_York")
EXPRESSIONS = (
    "*/5 * * * *",
    "0 * * * *",
    "30 2 * * *",
    "0 9 * * MON-FRI",
    "0 22 1-7 * SAT",
    "*/10 * * * * ?",
    "0 30 23 ? * MON-FRI",
    "0 0 12 L * ?",
    "0 15 10 ? * FRI#3",
    "0 0 12 15W * ?",
)


def walk(step: Callable[[datetime], datetime | None], start: datetime) -> float:
    """Microseconds of processor time for each fire."""
    instant: datetime | None = start
    began = process_time()
    for _ in range(FIRES):
        assert instant is not None
        instant = step(instant)
    return (process_time() - began) / FIRES * 1e6


def compare(expression: str, zone: str) -> tuple[float, float]:
    """The best round of each, taken in turns so that both meet the same noise."""
    cron = Cron(expression, timezone=zone)
    ours, theirs = [], []
    for year in range(2027, 2027 + ROUNDS):
        start = datetime(year, 1, 1, tzinfo=UTC).astimezone(cron.zone)
        peer = croniter(expression, start, second_at_beginning=True)
        theirs.append(walk(lambda _, peer=peer: peer.get_next(datetime), start))  # type: ignore[misc]
        _nearest.cache_clear()
        ours.append(walk(cron.next_after, start))
    return min(ours), min(theirs)


def main() -> int:
    print(f"{'expression':22}{'zone':18}{'Dispatcher':>12}{'croniter':>12}{'ratio':>7}")
    ratios = []
    for zone in ZONES:
        for expression in EXPRESSIONS:
            ours, theirs = compare(expression, zone)
            ratios.append(ours / theirs)
            print(f"{expression:22}{zone:18}{ours:9.1f} µs{theirs:9.1f} µs{ratios[-1]:7.2f}")
    print(f"median ratio {median(ratios):.2f}, highest {max(ratios):.2f}")
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
