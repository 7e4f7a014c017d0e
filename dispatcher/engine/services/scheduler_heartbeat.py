"""Records that this scheduler is alive, and stops an embedded scheduler from sharing a store."""

import itertools
import os
import secrets
import socket
import time
from collections.abc import Callable
from datetime import timedelta

from dispatcher.common.errors import EngineFailed, StoreBusy
from dispatcher.engine.service import Service
from dispatcher.store import nodes
from dispatcher.store.nodes import NodeRow
from dispatcher.store.store import Store

# This is longer than a frozen scheduler can hold a lock on PostgreSQL.
JOIN_WITHIN_SECONDS = 15.0

# The ids of this process's engines tell them from a dead one that had the same process id.
_here: set[str] = set()


class SchedulerHeartbeat(Service):
    def __init__(
        self, store: Store, embedded: bool, status: Callable[[], dict[str, object]]
    ) -> None:
        super().__init__()
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._store = store
        self._embedded = embedded
        self._status = status
        self._numbers = itertools.count(1)

    def join(self) -> None:
        """Record the first heartbeat, trying again while another scheduler holds the lock."""
        deadline = time.monotonic() + JOIN_WITHIN_SECONDS
        while True:
            try:
                self.step()
                return
            except StoreBusy:
                if time.monotonic() > deadline:
                    raise

    def step(self) -> timedelta:
        self.beat()
        _here.add(self.id)
        return timedelta(seconds=3)

    def close(self) -> None:
        if self.id in _here:
            _here.discard(self.id)
            self.beat(stopped=True)

    def beat(self, stopped: bool = False) -> int:
        """Record a heartbeat and return its number, which only grows. Any thread may call it."""
        with self._store.work() as tx:
            # Schedulers of other releases take this lock too, so its name must not change.
            tx.lock("presence")
            for other in [] if stopped else nodes.live(tx):
                self._refuse_to_share_with(other)
            number = next(self._numbers)
            details = {
                "beat": number,
                "host": socket.gethostname(),
                "pid": os.getpid(),
                "pid_space": _pid_space(),
                "embedded": self._embedded,
                "clock_offset": 0 if self._store.clock else time.time_ns() // 1000 - tx.now,
                **self._status(),
            }
            nodes.beat(tx, [(self.id, "scheduler", stopped, details)])
        return number

    def _refuse_to_share_with(self, other: NodeRow) -> None:
        if other.kind != "scheduler" or other.id == self.id:
            return
        if (self._embedded or other.details.get("embedded")) and not _is_known_dead(other):
            raise EngineFailed(
                f"scheduler {other.id} is running on this store, and an embedded scheduler cannot "
                "share one; stop it, or give both a RabbitMQ broker (if it just died, wait 15 s)"
            )


def _pid_space() -> str:
    """Identify the PID namespace, since containers can share a host name but not process ids."""
    link = "/proc/self/ns/pid"
    return os.readlink(link) if os.path.islink(link) else ""


def _is_known_dead(node: NodeRow) -> bool:
    details = node.details
    if (details["host"], details["pid_space"]) != (socket.gethostname(), _pid_space()):
        return False
    if details["pid"] == os.getpid():
        return node.id not in _here
    try:
        os.kill(details["pid"], 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
