"""Schedulers and workers: when each started, and when it was last heard from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from dispatcher.common.times import SECOND
from dispatcher.common.values import pack, unpack
from dispatcher.store.database.sql import BulkInsert, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.schema import nodes

# A node counts as alive until it has missed three heartbeats.
LIVE_FOR = 15 * SECOND


class NodeRow(NamedTuple):
    id: str
    kind: str
    started_at: int
    heartbeat_at: int
    stopped: bool
    details: dict[str, Any]


_BEAT = BulkInsert(
    nodes,
    NodeRow._fields,
    lambda new: {name: new[name] for name in ("heartbeat_at", "stopped", "details")},
)
_SINCE = select(nodes).where(nodes.c.heartbeat_at >= param("since"))


def beat(tx: Transaction, heard: Sequence[tuple[str, str, bool, dict[str, Any]]]) -> None:
    """Record the id, kind, whether it has stopped, and details of each node heard from."""
    rows = [
        (node, kind, tx.now, tx.now, stopped, pack(details))
        for node, kind, stopped, details in sorted(heard, key=lambda each: each[0])
    ]
    tx.change_each(_BEAT, rows)


def heard_since(tx: Transaction, since: int) -> list[NodeRow]:
    return [
        NodeRow(node, kind, started_at, heartbeat_at, bool(stopped), unpack(details))
        for node, kind, started_at, heartbeat_at, stopped, details in tx.tuples(_SINCE, since=since)
    ]


def live(tx: Transaction) -> list[NodeRow]:
    """List live nodes. A heartbeat far in the future came from a wrong clock, so doesn't count."""
    return [
        node
        for node in heard_since(tx, tx.now - LIVE_FOR)
        if not node.stopped and node.heartbeat_at < tx.now + LIVE_FOR
    ]
