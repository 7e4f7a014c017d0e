"""Gives a handler its arguments, and turns what it returns into a report."""

import traceback
from inspect import isawaitable, unwrap
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import describe_error, pack_checked, readable
from dispatcher.handlers.context import Context
from dispatcher.handlers.losses import OtherRelease
from dispatcher.handlers.registry import Handler
from dispatcher.handlers.request import RunRequest
from dispatcher.process.logs import run_logger
from dispatcher.protocol.fields import MAX_ERROR_LENGTH
from dispatcher.protocol.messages import Packed, Report

log = run_logger(__name__)


class Unusable(Exception):
    """Data or state that would be just as unusable on another attempt."""


class Misfit(Unusable):
    """Data that this release of the handler cannot take, although another might."""


def call(handler: Handler, context: Context, is_foreign: bool) -> object:
    """Call the handler. What an async one returns is yet to be awaited."""
    try:
        function, parameters = handler.outermost, handler.parameters
        read = parameters.from_foreign if is_foreign else parameters.from_plain
        data = read(context.data) if parameters.takes_data else {}
    except InvalidInput as error:
        misfit = None if is_foreign else handler.misfit(context.data)
        if misfit or isinstance(error, OtherRelease):
            raise Misfit(misfit or str(error)) from None
        raise Unusable(str(error)) from None
    if handler.context_parameter:
        return function(**{handler.context_parameter: context}, **data)
    return function(**data)


def needs_await(value: object) -> bool:
    # A `Run` has `__await__` only to say what to await instead.
    return value is not None and isawaitable(value) and not hasattr(value, "aresult")


async def awaited(value: Any) -> Any:
    """Await a handler, and then what it returned without awaiting, whose work is yet to be done."""
    while needs_await(value := await value):
        pass
    return value


def explain(handler: Handler, context: Context, error: BaseException) -> BaseException:
    """Return the error to report for one that calling or awaiting the handler raised."""
    # We check the names only after the call, as a decorator may supply or take arguments.
    if isinstance(error, TypeError) and not _entered(handler, error):
        misfit = handler.misfit(context.data)
        return Misfit(misfit) if misfit else error
    return error


def _entered(handler: Handler, error: TypeError) -> bool:
    """Whether the error came from inside the handler's own body."""
    code = getattr(unwrap(handler.function), "__code__", None)
    return any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__))


def record_success(
    report: Report, handler: Handler, context: Context, value: object, had_state: bool
) -> None:
    try:
        if not isinstance(context.state, dict):
            raise InvalidInput(f"context.state is {short_repr(context.state)}; it must stay a dict")
        if had_state or context.state:
            report.state = Packed(pack_checked(context.state, "state"))
    except InvalidInput as error:
        raise Unusable(str(error)) from None
    report.outcome, report.follow_ups = "succeeded", context._follow_ups or None
    if value is None:
        return
    try:
        if isinstance(value[0] if type(value) in (list, tuple) and value else value, RunRequest):  # type: ignore[index]
            raise InvalidInput(
                "it returned a request, which makes no run; give it to context.enqueue(...)"
            )
        report.result = Packed(handler.parameters.result.pack_result(value))
    except Exception as error:
        # The work is done, so nothing about its result may fail the run.
        reason = str(error) if isinstance(error, InvalidInput) else describe_error(error)
        report.error = readable(reason, MAX_ERROR_LENGTH)
        log.warning("succeeded, but its result is not stored: %s", report.error)
