"""Runs services, each on a thread of its own."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from dispatcher.engine.service import OUTAGES, Service, run_until_stopped
from dispatcher.store.authors import acting_as, local_author

OnFailure = Callable[[Service, BaseException], None]


class ServiceGroup:
    """Services that start and stop together. Once all have stopped, they are closed in order."""

    def __init__(self, services: Sequence[Service], on_failure: OnFailure) -> None:
        self.services = services
        self._on_failure = on_failure
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []

    @property
    def is_running(self) -> bool:
        return bool(self._threads)

    def start(self) -> None:
        if not self._threads:
            self._stop = threading.Event()
            self._threads = [
                threading.Thread(None, self._run, f"dispatcher-{each.name}", [each], daemon=True)
                for each in self.services
            ]
            for thread in self._threads:
                thread.start()

    def stop(self) -> None:
        self._stop.set()
        for service in self.services:
            service.wakeup.set()
        for thread in self._threads:
            thread.join()
        self._threads = []
        for service in self.services:
            service.problem = None
            # Work that an outage leaves unfinished is leased, so another scheduler takes it over.
            with suppress(*OUTAGES):
                service.close()

    def _run(self, service: Service) -> None:
        try:
            with acting_as(local_author("scheduler")):
                run_until_stopped(service, self._stop)
        except BaseException as error:
            self._on_failure(service, error)
