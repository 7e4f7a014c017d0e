"""The engine with no threads: it works only when it is stepped."""

from collections.abc import Sequence
from itertools import count

from dispatcher.engine.engine import Engine
from dispatcher.engine.service import Service

_restarts = count(2)


class ManualEngine(Engine):
    _is_firing = True

    @property
    def is_firing(self) -> bool:
        return self._is_firing

    def start(self) -> None:
        self._is_firing = True
        self.heartbeat.step()

    def standby(self) -> None:
        self._is_firing = False
        self.heartbeat.step()

    @property
    def _services(self) -> Sequence[Service]:
        return super()._services if self.is_firing else self._upkeep.services

    def leave(self) -> None:
        """Record this scheduler as stopped, and take a new id as if another had started."""
        self.heartbeat.close()
        self.heartbeat.id = f"{self.heartbeat.id.partition('+')[0]}+{next(_restarts)}"
