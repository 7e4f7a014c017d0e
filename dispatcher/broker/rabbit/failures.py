"""Describes pika's errors, and tells those that a person must fix from temporary ones."""

import ssl

from pika import exceptions

from dispatcher.broker.interface import BrokerRefused, BrokerUnavailable

ACCESS_REFUSED = 403
NOT_FOUND = 404
PRECONDITION_FAILED = 406
NOT_ALLOWED = 530

_TLS_REFUSALS = ("CERTIFICATE", "UNKNOWN_CA", "HANDSHAKE_FAILURE", "PROTOCOL_VERSION")


class PublishersBlocked(BrokerUnavailable):
    """A wait ended while the broker had a memory or disk alarm."""


def is_alarm(error: BaseException) -> bool:
    return isinstance(root_cause(error), PublishersBlocked | exceptions.ConnectionBlockedTimeout)


def root_cause(error: BaseException) -> BaseException:
    """Unwrap pika's errors. Its "probable" ones are guesses, and wrong for a stopping broker."""
    while True:
        inner = (
            *getattr(error, "exceptions", ())[-1:],
            getattr(error, "exception", None),
            error.__cause__,
            *error.args[:1],
        )
        cause = next((each for each in inner if isinstance(each, BaseException)), None)
        if cause is None:
            return error
        error = cause


def reply_code(error: BaseException) -> int | None:
    """The code with which the broker closed a channel, if that is what happened."""
    return error.reply_code if isinstance(error, exceptions.ChannelClosedByBroker) else None


def describe(error: BaseException) -> str:
    cause = root_cause(error)
    if isinstance(cause, exceptions.ChannelClosed | exceptions.ConnectionClosed):
        text = str(cause.reply_text)
    elif isinstance(cause, exceptions.ConnectionBlockedTimeout):
        text = "it blocked publishing for too long; check its memory and disk alarms"
    elif isinstance(cause, exceptions.ConnectionOpenAborted) or "Timeout" in type(cause).__name__:
        text = "it did not answer in time"
    elif isinstance(cause, exceptions.FrameTooLargeError | exceptions.InvalidFrameError):
        text = "its answer is not AMQP"
    elif isinstance(cause, exceptions.StreamLostError):
        text = "it closed the connection"
    else:
        text = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    return text if text.isprintable() else ascii(text)


def connect_failure(error: BaseException, address: str) -> BrokerRefused | BrokerUnavailable:
    reason = describe(error).partition(". For details")[0]
    if fix := _fix_for_refusal(root_cause(error)):
        return BrokerRefused(f"the broker at {address} can't be used ({reason}); {fix}")
    if isinstance(error, exceptions.IncompatibleProtocolError | exceptions.FrameTooLargeError):
        reason += "; if this lasts, check the port, and amqp:// against amqps://"
    return BrokerUnavailable(f"can't reach the broker at {address}: {reason}")


def _fix_for_refusal(cause: BaseException) -> str | None:
    if isinstance(cause, exceptions.ConnectionClosedByBroker):
        if cause.reply_code == ACCESS_REFUSED:
            return "check the user name and password"
        # The broker uses the same code for its connection limit, which is temporary.
        if cause.reply_code == NOT_ALLOWED and not cause.reply_text.endswith("is reached"):
            return "check the virtual host, and the user's permissions on it"
    elif isinstance(cause, exceptions.AuthenticationError):
        return "enable the PLAIN login mechanism on it"
    elif isinstance(cause, ssl.SSLCertVerificationError):
        return "check the host name, and name a private authority with ?cacertfile=PATH"
    elif isinstance(cause, ssl.SSLError):
        reason = getattr(cause, "reason", None) or ""
        if reason == "WRONG_VERSION_NUMBER":
            return "that port doesn't speak TLS, so use amqp:// or the TLS port"
        if any(word in reason for word in _TLS_REFUSALS):
            return "check its TLS settings; give a client certificate with ?certfile=&keyfile="
    return None


def request_failure(error: BaseException, action: str) -> BrokerRefused | BrokerUnavailable:
    if isinstance(error, BrokerRefused):
        return BrokerRefused(f"can't {action}: {error}")
    fixes = {
        ACCESS_REFUSED: "check the name and the user's permissions",
        PRECONDITION_FAILED: "if it exists with other settings, delete it or use another namespace",
    }
    if fix := fixes.get(reply_code(error) or 0):
        return BrokerRefused(f"the broker refused to {action} ({describe(error)}); {fix}")
    return BrokerUnavailable(f"the broker could not {action}: {describe(error)}")
