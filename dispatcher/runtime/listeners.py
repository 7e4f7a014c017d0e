"""Delivers events to listeners. Each has a thread and a bounded backlog, so it blocks nothing."""

import inspect
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.events import EVENT_KINDS, Event
from dispatcher.common.keys import EVERYTHING, Selector
from dispatcher.common.values import pack
from dispatcher.store import jobs
from dispatcher.store.store import Store

log = logging.getLogger("dispatcher")

BACKLOG = 50_000
BACKLOG_BYTES = 64 * 1024 * 1024


def checked_callback(callback: object, role: str) -> None:
    if not callable(callback) or inspect.iscoroutinefunction(callback):
        raise InvalidInput(
            f"{role} is {short_repr(callback)}; give a plain function of one argument"
        )


class Listener:
    """One callback's subscription. `dropped` counts the events that it fell too far behind for."""

    def __init__(
        self,
        store: Store,
        callback: Callable[[Event], object],
        kinds: str | Iterable[str],
        match: str | None,
        on_close: Callable[["Listener"], object],
    ) -> None:
        checked_callback(callback, "the listener")
        self.dropped = 0
        self._store = store
        self._callback = callback
        self._kinds = _expand([kinds] if isinstance(kinds, str) else list(kinds or ()))
        self._selector = Selector.unless_everything(match)
        self._on_close = on_close
        self.forget_thread()

    def forget_thread(self) -> None:
        """Start with no thread and no backlog. A forked child needs this, as it has no threads."""
        self._backlog: deque[tuple[Event, int]] = deque()
        self._bytes = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def offer(self, events: Sequence[Event]) -> None:
        """Add the events that match to the backlog, without waiting for the callback."""
        if not (wanted := [e for e in events if e.kind in self._kinds and self._may_match(e)]):
            return
        with self._changed:
            for event in wanted:
                size = 0 if event.result is None else len(pack(event.result))
                if len(self._backlog) < BACKLOG and self._bytes + size <= BACKLOG_BYTES:
                    self._backlog.append((event, size))
                    self._bytes += size
                    continue
                if not self.dropped:
                    log.warning("listener %r is too slow; it will miss events", self._callback)
                self.dropped += 1
            if self._thread is None:
                self._thread = threading.Thread(None, self._run, "dispatcher-listener", daemon=True)
                self._thread.start()
            self._changed.notify_all()

    def drain(self, timeout: float | None = None) -> bool:
        """Wait until it has handled all that it was offered, and return whether it has."""
        if threading.current_thread() is self._thread:
            return False
        with self._changed:
            return self._changed.wait_for(lambda: not self._backlog, timeout)

    def close(self) -> None:
        """Stop listening."""
        self._on_close(self)

    def _run(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._backlog, timeout=5):
                    self._thread = None
                    return
                event, size = self._backlog[0]
            try:
                if self._has_tag(event):
                    self._callback(event)
            except BaseException:
                log.exception("listener %r failed on %s", self._callback, event.kind)
            with self._changed:
                self._backlog.popleft()
                self._bytes -= size
                if not self._backlog:
                    self._changed.notify_all()

    def _may_match(self, event: Event) -> bool:
        if self._selector is None or (self._selector.by == "tag" and event.job):
            return True
        keys = filter(None, (event.job, event.trigger))
        return any(
            key == EVERYTHING or str(self._selector) in Selector.matching(key) for key in keys
        )

    def _has_tag(self, event: Event) -> bool:
        """This reads the store, so it runs on the listener's own thread."""
        if self._selector is None or self._selector.by != "tag":
            return True
        if event.job is None or event.job in (EVERYTHING, str(self._selector)):
            return True
        with self._store.read() as tx:
            job = jobs.options(tx, [event.job]).get(event.job)
        return job is not None and self._selector.value in job.tags


def _expand(kinds: list[str]) -> frozenset[str]:
    """Expand a subject such as "run" into its kinds of event. An empty list means every kind."""
    known = sorted({*EVENT_KINDS, *(kind.partition(".")[0] for kind in EVENT_KINDS)})
    for kind in kinds:
        if kind not in known:
            hint = did_you_mean(str(kind), known) or f"; use {', '.join(known)}"
            raise InvalidInput(f"there is no kind of event {short_repr(kind)}{hint}")
    return frozenset(
        kind for kind in EVENT_KINDS if not kinds or {kind, kind.partition(".")[0]} & set(kinds)
    )
