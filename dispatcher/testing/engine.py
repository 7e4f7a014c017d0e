"""The engine with no threads: it works only when it is stepped."""

from collections.abc import Sequence
from itertools import count

from dispatcher.engine.engine import Engine
from dispatcher.engine.service import Service

_lives = count(2)


class ManualEngine(Engine):
    _is_firing = True

    @property
    def is_firing(self) -> bool:
        return self._is_firing

    def start(self) -> None:
        self._is_firing = True
        self.presence.step()

    def standby(self) -> None:
        self._is_firing = False
        self.presence.step()

    @property
    def _services(self) -> Sequence[Service]:
        return super()._services if self.is_firing else self._upkeep.services

    def leave(self) -> None:
        """Go on record as stopped. The next step is that of a newly started scheduler."""
        self.presence.close()
        self.presence.id = f"{self.presence.id.partition('+')[0]}+{next(_lives)}"
