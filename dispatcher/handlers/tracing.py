"""Carries OpenTelemetry's context from `enqueue` to the handler, if the user has imported it."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from dispatcher.common.values import pack, unpack
from dispatcher.protocol.fields import MAX_TRACE_BYTES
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


def run_span(message: JobMessage) -> AbstractContextManager[object] | None:
    """A span for one attempt, under the context that it was enqueued in."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    is_set_up = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return _span(message) if is_set_up else None


@contextmanager
def _span(message: JobMessage) -> Iterator[None]:
    from opentelemetry import context, propagate, trace

    carrier = unpack(message.trace) if message.trace else {}
    parent = propagate.extract({key: text for key, text in carrier.items() if type(text) is str})
    attributes: dict[str, str | int] = {
        "dispatcher.run_id": message.run_id,
        "dispatcher.job": message.job,
        "dispatcher.attempt": message.attempt,
    }
    token = context.attach(parent)
    try:
        with trace.get_tracer("dispatcher").start_as_current_span(
            f"run {message.handler}", kind=trace.SpanKind.CONSUMER, attributes=attributes
        ):
            yield
    finally:
        context.detach(token)
