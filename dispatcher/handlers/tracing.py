"""Carries OpenTelemetry's context from `enqueue` to the handler, if the user has imported it."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dispatcher.common.masking import masked_text
from dispatcher.common.values import pack, unpack
from dispatcher.handlers.outcomes import Retry
from dispatcher.protocol.fields import MAX_ERROR_LENGTH, MAX_TRACE_BYTES, MAX_TRACEBACK_LENGTH
from dispatcher.protocol.messages import JobMessage, Packed


def current_trace() -> Packed | None:
    """The caller's trace context, as a map of text, if it has one."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry.propagate import inject

    carrier: dict[str, str] = {}
    inject(carrier)
    if len(pack(carrier)) > MAX_TRACE_BYTES:
        carrier.pop("baggage", None)
    packed = pack(carrier)
    return Packed(packed) if carrier and len(packed) <= MAX_TRACE_BYTES else None


def is_tracing() -> bool:
    """Whether this process has set up a provider, without which spans go nowhere."""
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


@contextmanager
def enqueue_span(jobs: Sequence[str]) -> Iterator[list[str]]:
    """A producer span for a call that makes runs of these jobs. Add their ids to the list given.

    Call `current_trace` inside it, so that the runs' spans become its children.
    """
    run_ids: list[str] = []
    if not (jobs and is_tracing()):
        yield run_ids
        return
    from opentelemetry.trace import SpanKind

    job = jobs[0] if len(set(jobs)) == 1 else None
    with _span("send", job, SpanKind.PRODUCER, {}) as span:
        yield run_ids
        if len(run_ids) == 1:
            span.set_attribute("messaging.message.id", run_ids[0])
        else:
            span.set_attribute("messaging.batch.message_count", len(run_ids))


@contextmanager
def run_span(message: JobMessage) -> Iterator[None]:
    """A consumer span for one attempt, under the context that it was enqueued in."""
    from opentelemetry import context, propagate, trace

    carrier = unpack(message.trace) if message.trace else {}
    parent = propagate.extract({key: text for key, text in carrier.items() if type(text) is str})
    attributes: dict[str, str | int] = {
        "messaging.message.id": message.run_id,
        "dispatcher.run_id": message.run_id,
        "dispatcher.job": message.job,
        "dispatcher.handler": message.handler,
        "dispatcher.attempt": message.attempt,
    }
    producer = trace.get_current_span(parent).get_span_context()
    links = [trace.Link(producer)] if producer.is_valid else []
    token = context.attach(parent)
    try:
        with _span("process", message.job, trace.SpanKind.CONSUMER, attributes, links):
            yield
    finally:
        context.detach(token)


@contextmanager
def _span(
    operation: str,
    job: str | None,
    kind: Any,
    attributes: dict[str, str | int],
    links: Sequence[Any] = (),
) -> Iterator[Any]:
    """A span by OpenTelemetry's conventions for messaging, whose destination is the job."""
    from opentelemetry import trace

    attributes = {
        "messaging.system": "dispatcher",
        "messaging.operation.type": operation,
        "messaging.operation.name": operation,
        **({"messaging.destination.name": job} if job else {}),
        **attributes,
    }
    # We record an exception ourselves, to mask the secrets in its text.
    with trace.get_tracer("dispatcher").start_as_current_span(
        f"{operation} {job}" if job else operation,
        kind=kind,
        attributes=attributes,
        links=links,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Retry:
            raise
        except BaseException as error:
            details = _describe(error)
            span.set_attribute("error.type", details["exception.type"])
            span.set_status(trace.Status(trace.StatusCode.ERROR, details["exception.message"]))
            span.add_event("exception", details)
            raise


def _describe(error: BaseException) -> dict[str, str]:
    described = traceback.TracebackException.from_exception(error)
    return {
        "exception.type": type(error).__qualname__,
        "exception.message": masked_text(str(described), MAX_ERROR_LENGTH),
        "exception.stacktrace": masked_text("".join(described.format()), MAX_TRACEBACK_LENGTH),
    }
