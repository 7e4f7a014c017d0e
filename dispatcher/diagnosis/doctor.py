"""The `doctor` checks of the store's and the broker's servers, followed by those in `checks`."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing

from dispatcher.broker.addresses import EMBEDDED
from dispatcher.broker.interface import Broker, BrokerUnavailable
from dispatcher.common.errors import InvalidInput, StoreRefused, StoreUnavailable
from dispatcher.diagnosis.checks import problem_from, store_findings
from dispatcher.diagnosis.results import Finding
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import counted
from dispatcher.protocol.topology import Namespace
from dispatcher.store.schema import SCHEMA_VERSION
from dispatcher.store.store import Store

MOST_JOBS = 200_000
# Quorum queues gained message expiry and at-least-once dead-lettering in this release.
OLDEST_RABBITMQ = (3, 10)

_WAL_RESET_FIXED = (3, 51, 3)
_WAL_RESET_BACKPORTS = ((3, 50, 7), (3, 44, 6))


def examine(
    store: Store, open_broker: Callable[[], Broker] | None, namespace: Namespace
) -> list[Finding]:
    """Run every check. A server that cannot be reached is a finding, and the rest still run."""
    try:
        with store.read() as tx:
            embedded = any(node.embedded for node in Snapshot(tx).schedulers)
        found = [store_finding(store.database.version(), store.database.address)]
    except (StoreRefused, StoreUnavailable) as error:
        return [problem_from("store", error), *_broker(open_broker, namespace, False)]
    return [*found, *_broker(open_broker, namespace, embedded), *store_findings(store, MOST_JOBS)]


def store_finding(version: str, address: str) -> Finding:
    message = f"{version} at {address}, with schema version {SCHEMA_VERSION}."
    number = _numbers(version)
    fixed = number >= _WAL_RESET_FIXED or any(
        number[:2] == backport[:2] and number >= backport for backport in _WAL_RESET_BACKPORTS
    )
    if fixed or not version.startswith("SQLite"):
        return Finding("store", "ok", message)
    return Finding(
        "store",
        "warning",
        f"{message} This SQLite may have the rare WAL-reset bug, which can corrupt a file "
        "that several processes write to.",
        "Use a Python with SQLite 3.51.3 or later (or 3.50.7, or 3.44.6), or PostgreSQL.",
    )


def broker_finding(version: str, address: str) -> Finding:
    if version == EMBEDDED:
        return Finding("broker", "ok", "The broker is embedded in the scheduler's process.")
    message = f"RabbitMQ {version} at {address}"
    if () < _numbers(version) < OLDEST_RABBITMQ:
        return Finding("broker", "problem", f"{message} is too old.", "Upgrade to 3.10 or later.")
    return Finding("broker", "ok", f"{message}.")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version)[:3]))


def _broker(
    open_broker: Callable[[], Broker] | None, namespace: Namespace, embedded: bool
) -> Iterator[Finding]:
    if open_broker is None:
        message, advice = "No broker is set, so none was checked.", "Set DISPATCHER_BROKER."
        unchecked = Finding("broker", "warning", message, advice)
        yield broker_finding(EMBEDDED, EMBEDDED) if embedded else unchecked
        return
    try:
        broker = open_broker()
        with closing(broker.connect("dispatcher doctor")) as link:
            yield broker_finding(link.server_version, broker.address)
            dead = link.queue_status(namespace.dead_letters, is_ours=False)
    except (BrokerUnavailable, InvalidInput) as error:
        yield problem_from("broker", error)
        return
    if dead and dead.ready and not dead.consumers:
        yield Finding(
            "dead_letters",
            "problem",
            f"Queue {namespace.dead_letters!r} holds {counted(dead.ready, 'dead letter')}, "
            "and no scheduler is moving them to the store.",
            "Start a scheduler whose login may read that queue.",
        )
