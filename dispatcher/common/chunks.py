"""Splits a long list, so that no one statement or transaction grows too large."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

CHUNK = 2000

Item = TypeVar("Item")


def chunks(items: Sequence[Item], size: int = CHUNK) -> Iterable[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
