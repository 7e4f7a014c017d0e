"""Gives a handler its arguments, and turns what it returns into a report."""

import traceback
from inspect import unwrap

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import pack_checked
from dispatcher.handlers.context import Context
from dispatcher.handlers.registry import Handler
from dispatcher.protocol.messages import Packed, Report


class Unusable(Exception):
    """Data or state that would be just as unusable on another attempt."""


class Misfit(Unusable):
    """Data that this release of the handler cannot take, although another might."""


def call(handler: Handler, context: Context) -> object:
    """Call the handler. What an async one returns is yet to be awaited."""
    data = context.data if handler.parameters.takes_data else {}
    extra = {handler.context_parameter: context} if handler.context_parameter else {}
    return handler.function(**extra, **data)


def explain(handler: Handler, context: Context, error: BaseException) -> BaseException:
    """Return the error to report for one that calling or awaiting the handler raised."""
    # We check the data only after the call, as a decorator may supply missing arguments.
    if isinstance(error, TypeError) and not _entered(handler, error):
        misfit = handler.misfit(context.data)
        return Unusable(misfit) if misfit else error
    return error


def _entered(handler: Handler, error: TypeError) -> bool:
    """Whether the error came from inside the handler's own body."""
    code = getattr(unwrap(handler.function), "__code__", None)
    return any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__))


def record_success(
    report: Report, handler: Handler, context: Context, value: object, had_state: bool
) -> None:
    try:
        result = None if value is None else Packed(pack_checked(value, "result"))
        if not isinstance(context.state, dict):
            raise InvalidInput(f"context.state is {short_repr(context.state)}; it must stay a dict")
        if had_state or context.state:
            report.state = Packed(pack_checked(context.state, "state"))
    except InvalidInput as error:
        raise Unusable(str(error)) from None
    report.outcome, report.result = "succeeded", result
    report.follow_ups = context._follow_ups or None
