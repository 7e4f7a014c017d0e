"""Splits a long list, so that no one statement grows too large."""

from collections.abc import Iterable, Sequence
from typing import Any

CHUNK = 2000


def chunks(items: Sequence[Any]) -> Iterable[Sequence[Any]]:
    return (items[start : start + CHUNK] for start in range(0, len(items), CHUNK))
