"""Puts the engine's services together, and starts and stops them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from dispatcher.broker.failover import Failover
from dispatcher.broker.interface import Broker, BrokerUnavailable
from dispatcher.engine.broker_links import PUBLISH_LINK, ReconnectingLink
from dispatcher.engine.sender import Sender, Veto
from dispatcher.engine.service import AT_ONCE, OUTAGES, Service, log
from dispatcher.engine.service_group import OnFailure, ServiceGroup
from dispatcher.engine.services.admit_runs import AdmitRuns
from dispatcher.engine.services.apply_declarations import ApplyDeclarations
from dispatcher.engine.services.apply_deferred_reports import ApplyDeferredReports
from dispatcher.engine.services.choose_handler_names import ChooseHandlerNames
from dispatcher.engine.services.collect_reports import CollectReports
from dispatcher.engine.services.collector_watchdog import CollectorWatchdog
from dispatcher.engine.services.copy_guard import CopyGuard
from dispatcher.engine.services.finish_job_changes import FinishJobChanges
from dispatcher.engine.services.fire_triggers import FireTriggers
from dispatcher.engine.services.measure_queues import MeasureQueues
from dispatcher.engine.services.prune_history import PruneHistory
from dispatcher.engine.services.publish_runs import PublishRuns
from dispatcher.engine.services.recall_runs import RecallRuns
from dispatcher.engine.services.receive_messages import ReceiveMessages
from dispatcher.engine.services.recover_runs import RecoverRuns, reclaim_everything
from dispatcher.engine.services.relay_reports import RelayReports
from dispatcher.engine.services.repair_clock import RepairClock
from dispatcher.engine.services.scheduler_heartbeat import SchedulerHeartbeat
from dispatcher.engine.services.send_cancels import SendCancels
from dispatcher.engine.services.send_markers import SendMarkers
from dispatcher.engine.services.tend_dead_letters import TendDeadLetters
from dispatcher.engine.services.track_fronts import TrackFronts
from dispatcher.engine.services.watch_expected_jobs import WatchExpectedJobs
from dispatcher.engine.services.watch_outside_queues import WatchOutsideQueues
from dispatcher.engine.services.watch_timers import WatchTimers
from dispatcher.engine.windows import Windows
from dispatcher.protocol.topology import Namespace
from dispatcher.store.declarations import dismiss_announcers
from dispatcher.store.store import Store
from dispatcher.store.timers import Timers


def _raise(service: Service, error: BaseException) -> None:
    raise error


class Engine:
    def __init__(
        self,
        store: Store,
        broker: Broker,
        namespace: Namespace,
        *,
        retention: timedelta,
        failed_retention: timedelta | None = None,
        vetoes: Sequence[Veto] = (),
        embedded: bool = False,
        on_queue: Callable[[str], object] | None = None,
        on_failure: OnFailure = _raise,
    ) -> None:
        self._store = store
        self._embedded = embedded
        self.heartbeat = SchedulerHeartbeat(store, embedded, self._status)
        self.guard = CopyGuard(store, broker, namespace, self.heartbeat)
        # These are separate, as a broker that is short of memory stops reading links that publish.
        others = (f"dispatcher {name}" for name in ("collect", "receive", "queues", "control"))
        names = (PUBLISH_LINK, *others)
        self._links = [
            ReconnectingLink(broker, namespace, store, name, self.guard.require_admission)
            for name in names
        ]
        publishing, consuming, receiving, tending, self._control = self._links
        windows = Windows()
        handlers = ChooseHandlerNames(store)
        sender = Sender(publishing, vetoes, on_queue, handlers.name_for)
        self.publish = PublishRuns(store, sender, windows)
        self.fire = FireTriggers(store, self.publish.handoff, windows)
        self.measure = MeasureQueues(store, tending, windows)
        self.recall = RecallRuns(store, tending, windows)
        self.deferred = ApplyDeferredReports(store, self._control)
        self.admit = AdmitRuns(store)
        self.declarations = ApplyDeclarations(store, self.guard.other_stores)
        self.collect = CollectReports(
            store,
            consuming,
            self._control,
            self.deferred,
            self.declarations,
            self.publish.handoff,
            windows,
        )
        self.receive = ReceiveMessages(store, receiving)
        self.dead_letters = TendDeadLetters(store, tending)
        self.outside = WatchOutsideQueues(store, tending)
        self.cancels = SendCancels(store, self._control)
        self.recover = RecoverRuns(store, self._control, self.collect.latest_started)
        self.markers = SendMarkers(store, self._control, Failover(broker))
        self.relay = RelayReports(tending, lambda: self.markers.problem is None)
        self._timers = WatchTimers(
            store,
            Timers[Service](
                trigger=self.fire,
                waiting=self.admit,
                lane=self.admit,
                send_again=self.admit,
                backlog=self.publish,
                cancel=self.cancels,
            ),
            windows,
            lambda: self.is_firing,
        )
        making_work = (self.fire, self.admit, self.collect, self.deferred, self.receive)
        for service in (*making_work, self.recover, self.publish, self.recall, self.declarations):
            service.after_work = self.poke
        self.measure.after_work = self.publish.wakeup.set
        fronts = TrackFronts(store)
        fronts.after_work = self.poke
        for busy in (self._timers, self.fire, self.admit, self.publish, self.collect):
            busy.least_gap = fronts.gap_between_steps
        self.cancels.after_work = self.recall.wakeup.set
        self._firing = ServiceGroup([self.fire, self.admit, self.publish, self.measure], on_failure)
        self._upkeep = ServiceGroup(
            [
                self._timers,
                self.guard,
                self.markers,
                self.relay,
                self.collect,
                CollectorWatchdog(self.collect),
                self.declarations,
                self.deferred,
                self.receive,
                self.dead_letters,
                self.outside,
                self.cancels,
                self.recover,
                self.recall,
                handlers,
                FinishJobChanges(store),
                RepairClock(store),
                PruneHistory(store, retention, failed_retention),
                WatchExpectedJobs(store),
                self.heartbeat,
                # Under a manual clock, what a step finds must not depend on other connections.
                *([fronts] if store.database.keeps_dead_rows and store.clock is None else []),
            ],
            on_failure,
        )

    @property
    def id(self) -> str:
        return self.heartbeat.id

    @property
    def is_firing(self) -> bool:
        return self._firing.is_running

    @property
    def problems(self) -> list[str]:
        """The outages that it is waiting out."""
        found = list(dict.fromkeys(each.problem for each in self._services if each.problem))
        return found or ([] if self._control.is_open else ["not connected to the broker"])

    def join(self) -> None:
        """Register in the store. A broker that refuses us is an error, but an absent one is not."""
        self._store.open()
        try:
            self.guard.seek_admission()
            self._control.link()
        except BrokerUnavailable as error:
            log.warning("%s; runs wait in the store until it answers", error)
        self.heartbeat.join()
        if self._embedded:
            reclaim_everything(self._store)
            # The embedded worker of an earlier process may have died without saying so.
            with self._store.work("long") as tx:
                dismiss_announcers(tx)

    def start(self) -> None:
        self._upkeep.start()
        self._firing.start()
        self.poke()
        self.heartbeat.wakeup.set()

    def standby(self) -> None:
        """Stop firing and publishing. Reports are still collected."""
        self._firing.stop()
        self.poke()
        self.heartbeat.wakeup.set()

    def stop(self) -> None:
        self._firing.stop()
        self._upkeep.stop()
        if self._embedded:
            with suppress(*OUTAGES):
                while AT_ONCE in (self.relay.step(), self.collect.step()):
                    pass
        for link in self._links:
            link.close()

    def poke(self) -> None:
        """Look for due work now, because this process has just written some."""
        self._timers.wakeup.set()

    def run_once(self) -> bool:
        """Step every service once in the caller's thread, and say whether any had work."""
        wakeups = (self._timers.wakeup, self.publish.wakeup)
        for wakeup in wakeups:
            wakeup.clear()
        pauses = [each.step() for each in self._services if each is not self._timers]
        return AT_ONCE in pauses or any(wakeup.is_set() for wakeup in wakeups)

    @property
    def _services(self) -> Sequence[Service]:
        return (*self._firing.services, *self._upkeep.services)

    def _status(self) -> dict[str, object]:
        problems = self.problems
        return {
            "standby": not self.is_firing,
            "problems": problems,
            "outage": next(iter(problems), None),
            "outside": self.outside.statuses,
        }
