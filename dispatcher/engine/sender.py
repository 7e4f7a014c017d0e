"""Turns leased runs into messages, and starts publishing them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import cast

from dispatcher.broker.interface import BrokerRefused, BrokerUnavailable, Link, Message, Unsent
from dispatcher.common.events import Fire
from dispatcher.common.times import from_micros
from dispatcher.common.values import describe_error, readable, unpack
from dispatcher.definitions.job import JobOptions
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.publish_handoff import Batch
from dispatcher.engine.service import log
from dispatcher.formats.rendering import Envelope, render
from dispatcher.lifecycle.new_runs import expires_at
from dispatcher.lifecycle.transitions import MOST_LOSSES
from dispatcher.protocol.codec import CONTENT_TYPE, encode_job
from dispatcher.protocol.messages import JobMessage, Packed
from dispatcher.store.run_row import Origin, RunRow


@dataclass(frozen=True, slots=True)
class Vetoed:
    reason: str | None


# None means that the broker has confirmed the message.
Verdict = Unsent | Vetoed | None
Veto = Callable[[Fire], object]


class Sender:
    def __init__(
        self,
        connection: ReconnectingLink,
        vetoes: Sequence[Veto],
        on_queue: Callable[[str], object] | None,
        handler_name: Callable[[str, str | None], str | None],
    ) -> None:
        self._handler_name = handler_name
        self._connection = connection
        self._vetoes = vetoes
        self._on_queue = on_queue
        self._link: Link | None = None
        self._declared: set[str] = set()

    @property
    def is_connected(self) -> bool:
        return self._link is not None and self._link.is_open

    def connect(self) -> None:
        link = self._connection.link()
        if link is not self._link:
            self._link, self._declared = link, set()

    def send(
        self, batch: Batch, states: Mapping[str, bytes | None]
    ) -> Callable[[], Sequence[Verdict]]:
        """Start publishing. The function returned waits for each run's verdict, and caches them."""
        assert self._link is not None
        reply_to = self._connection.results_queue
        undeclared = self._declare(self._link, {run.queue for run in batch.runs if run.queue})
        verdicts: list[Verdict] = []
        messages, indexes = [], []
        for run in batch.runs:
            verdict = undeclared.get(run.queue) or (self._veto(run) if self._vetoes else None)
            if verdict is None:
                try:
                    job = batch.options[run.job]
                    messages.append(self._message(run, job, reply_to, states.get(run.job)))
                    indexes.append(len(verdicts))
                except Exception as error:
                    verdict = Unsent("refused", describe_error(error))
            verdicts.append(verdict)
        confirmed = self._link.publish(messages)

        @cache
        def wait() -> Sequence[Verdict]:
            for index, unsent in zip(indexes, confirmed(), strict=True):
                if unsent is not None:
                    verdicts[index] = Unsent(unsent.kind, readable(unsent.detail, 500))
                    # Someone may have deleted the job queue, so it is declared again next time.
                    self._declared.discard(batch.runs[index].queue or "")
            return verdicts

        return wait

    def _declare(self, link: Link, queues: set[str]) -> dict[str | None, Unsent]:
        failed: dict[str | None, Unsent] = {}
        for queue in queues - self._declared:
            try:
                self._connection.namespace.declare_jobs(link, queue)
            except (BrokerRefused, BrokerUnavailable) as error:
                failed[queue] = Unsent("refused", readable(str(error), 500))
            else:
                self._declared.add(queue)
                if self._on_queue is not None:
                    self._on_queue(queue)
        return failed

    def _veto(self, run: RunRow) -> Vetoed | None:
        if run.trigger is None or run.origin != Origin.TRIGGER or run.attempt > 1:
            return None
        fire = Fire(run.id, run.job, run.trigger, from_micros(run.scheduled_for), unpack(run.data))
        for veto in list(self._vetoes):
            try:
                if answer := veto(fire):
                    return Vetoed(readable(answer, 500) if isinstance(answer, str) else None)
            except Exception:
                log.exception("a veto hook failed, so it does not stop run %s", run.id)
        return None

    def _message(self, run: RunRow, job: JobOptions, reply_to: str, state: bytes | None) -> Message:
        if job.publish is not None:
            envelope = Envelope(
                run.id,
                run.job,
                run.trigger,
                run.scheduled_for,
                run.attempt,
                run.priority,
                run.data,
                reply_to,
                run.trace,
                run.previous,
                run.filling,
                job.state_or_initial(state) if job.persist_state else None,
            )
            return render(job.publish, envelope)
        properties = {
            "content_type": CONTENT_TYPE,
            "delivery_mode": 2,
            "message_id": run.id,
            "reply_to": reply_to,
            "priority": max(run.priority, 0),
        }
        body = encode_job(job_message(run, job, self._handler_name(run.job, job.handler)))
        return Message(
            "", self._connection.namespace.jobs(run.queue or job.queue), body, properties
        )


def job_message(run: RunRow, job: JobOptions, handler: str | None = None) -> JobMessage:
    return JobMessage(
        run.id,
        run.attempt,
        run.job,
        handler or job.handler or "",
        run.scheduled_for,
        cast(Packed, run.data),
        job.lease_micros,
        run.trigger,
        job.timeout_micros,
        job.needs_permit,
        bool(run.recovering),
        cast("Packed | None", run.previous),
        cast("Packed | None", run.trace),
        bool(run.alone),
        cast("Packed | None", run.meta),
        expires_at(run, job),
        retries_left=max(0, job.retries - run.failures),
        losses_left=max(1, MOST_LOSSES - run.losses) if job.recover else 0,
        batch=run.batch,
        foreign=run.origin == Origin.FEED,
    )
