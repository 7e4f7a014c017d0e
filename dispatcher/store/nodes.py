"""Schedulers and workers: when each started, and when it was last heard from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Text, select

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
    lease_from: int | None
    announces: str | None
    present_at: int | None

    def slots_for(self, queue: str | None, handler: str | None = None) -> int:
        """How many runs from this queue, and with this handler if one is given, it can run."""
        get = self.details.get
        can_run = handler is None or handler in get("handlers", ())
        is_serving = queue in get("queues", ()) and not get("draining")
        return int(get("concurrency", 0)) if is_serving and can_run else 0

    def signature_of(self, handler: str | None) -> str | None:
        """Which release of a handler it has, or None if it has none or does not say."""
        get = self.details.get
        return dict(zip(get("handlers", ()), get("signatures", ()), strict=False)).get(handler)


_BEAT = BulkInsert(
    nodes,
    NodeRow._fields,
    lambda new: {name: new[name] for name in NodeRow._fields[3:]},
)
_BY_ID = select(nodes).where(nodes.c.id == param("id", Text))
_SINCE = select(nodes).where(nodes.c.heartbeat_at >= param("since"))


def beat(
    tx: Transaction,
    heard: Sequence[tuple[str, str, bool, dict[str, Any]]],
    announcing: Mapping[str, str] | None = None,
) -> None:
    """Record the id, kind, whether it has stopped, and details of each node heard from.

    `announcing` has the digest of each worker's announcement.
    """
    presence = {node: (digest, tx.now) for node, digest in (announcing or {}).items()}
    rows = [
        (
            node,
            kind,
            tx.now,
            tx.now,
            stopped,
            pack(details),
            tx.now,
            *presence.get(node, (None, None)),
        )
        for node, kind, stopped, details in sorted(heard, key=lambda each: each[0])
    ]
    tx.change_each(_BEAT, rows)


def _load(rows: list[Any]) -> list[NodeRow]:
    return [
        NodeRow(*row)._replace(stopped=bool(row.stopped), details=unpack(row.details))
        for row in rows
    ]


def get(tx: Transaction, node: str) -> NodeRow | None:
    return next(iter(_load(tx.rows(_BY_ID, id=node))), None)


def heard_since(tx: Transaction, since: int) -> list[NodeRow]:
    return _load(tx.rows(_SINCE, since=since))


def live(tx: Transaction) -> list[NodeRow]:
    """List live nodes. A heartbeat far in the future came from a wrong clock, so doesn't count."""
    return [
        node
        for node in heard_since(tx, tx.now - LIVE_FOR)
        if not node.stopped and node.heartbeat_at < tx.now + LIVE_FOR
    ]
