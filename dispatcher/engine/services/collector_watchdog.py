"""Disconnects `CollectReports` when it cannot reach the store, so another scheduler takes over."""

from datetime import timedelta

from dispatcher.engine.service import IDLE, Service
from dispatcher.engine.services.collect_reports import CollectReports


class CollectorWatchdog(Service):
    def __init__(self, collect: CollectReports) -> None:
        super().__init__()
        self._collect = collect

    def step(self) -> timedelta:
        self._collect.disconnect_if_stuck()
        return IDLE
