"""Wording that the descriptions of schedules and calendars share."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from dispatcher.schedules.parsing import listed


def spans(values: Sequence[int], names: Sequence[str] = (), first: int = 0) -> str:
    """Write sorted values as "1 to 7, 9 and 10", by their names if they have any."""

    def name(value: int) -> str:
        return names[value - first] if names else str(value)

    parts = [name(a) if a == b else f"{name(a)} to {name(b)}" for a, b in stretches(values)]
    if len(parts) > 6 and even_step(values):
        parts[3:] = [f"so on to {parts[-1]}"]
    return listed(parts)


def stretches(values: Sequence[int]) -> list[tuple[int, int]]:
    """The two ends of each stretch of three or more consecutive values. Others stand alone."""
    found = []
    for _, group in groupby(enumerate(values), key=lambda pair: pair[1] - pair[0]):
        row = [value for _, value in group]
        found += [(row[0], row[-1])] if len(row) > 2 else [(value, value) for value in row]
    return found


def even_step(values: Sequence[int]) -> int:
    """The distance between neighbouring values if it is always the same, or else 0."""
    steps = {later - earlier for earlier, later in pairwise(values)}
    return steps.pop() if len(steps) == 1 else 0


def quantity(amount: int, unit: str) -> str:
    return f"{amount} {unit}{'s' * (amount != 1)}"


def every(amount: int, unit: str) -> str:
    return f"every {quantity(amount, unit).removeprefix('1 ')}"
