"""Turn an address and its options into pika's connection parameters."""

import ssl
from urllib.parse import urlencode

import pika

from dispatcher.broker.addresses import Address
from dispatcher.common.errors import InvalidInput, did_you_mean

# In seconds. `stack_timeout` bounds the whole of connecting: TCP, TLS and the login.
DEFAULTS = {
    "heartbeat": "5",
    "socket_timeout": "3",
    "stack_timeout": "5",
    "blocked_connection_timeout": "30",
}
# pika drops the connection on a message over its size limit, so we could never reject that
# message. We raise the limit to the largest size that RabbitMQ allows.
LARGEST_POSSIBLE_MESSAGE = 512 * 1024 * 1024
TLS_FILES = ("cacertfile", "certfile", "keyfile")
OPTIONS = (*DEFAULTS, "frame_max", "channel_max", "ssl_options", *TLS_FILES)


def parameters_for(address: Address) -> pika.URLParameters:
    """Check and convert. Errors show no value and no unknown option, which could be secret."""
    subject = f"broker URL {address.redacted}"
    for name, value in address.options.items():
        if name not in OPTIONS:
            hint = did_you_mean(name, OPTIONS) or f"; use {', '.join(OPTIONS)}"
            raise InvalidInput(f"{subject} has an unknown option{hint}")
        if name in ("ssl_options", *TLS_FILES) and not address.is_tls:
            raise InvalidInput(f"{subject} has the TLS option {name}; start it with amqps://")
        if name in DEFAULTS and not _is_seconds(value):
            raise InvalidInput(f"{subject} has an unusable {name}; give seconds, up to 65535")
        if name not in TLS_FILES:
            try:
                pika.URLParameters(f"amqp:///?{urlencode({name: value})}")
            except Exception:  # pika evaluates some values, so any error is possible.
                raise InvalidInput(
                    f"{subject} has an unusable {name}; check its value and any file that it names"
                ) from None

    options = {name: value for name, value in address.options.items() if name not in TLS_FILES}
    parameters = pika.URLParameters(f"amqp:///?{urlencode(DEFAULTS | options)}")
    parameters.max_inbound_message_body_size = LARGEST_POSSIBLE_MESSAGE
    parameters.host = address.host
    parameters.port = address.port
    parameters.virtual_host = address.virtual_host
    parameters.credentials = pika.PlainCredentials(address.user, address.password)
    if address.is_tls and parameters.ssl_options is None:
        parameters.ssl_options = pika.SSLOptions(_tls_context(address))
    elif address.options.keys() & TLS_FILES:
        raise InvalidInput(f"{subject} mixes ssl_options with {', '.join(TLS_FILES)}; use one way")
    return parameters


def _is_seconds(text: str) -> bool:
    try:
        return 0 <= float(text) <= 65_535
    except ValueError:
        return False


def _tls_context(address: Address) -> ssl.SSLContext:
    authority, certificate, key = (address.options.get(name) for name in TLS_FILES)
    reading = "cacertfile"
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate or key:
            reading = "certfile or keyfile"
            # With no password at all, OpenSSL would prompt on the terminal.
            context.load_cert_chain(certificate or "", key, password="")
    except (OSError, ValueError):
        raise InvalidInput(
            f"broker URL {address.redacted} has a {reading} that can't be loaded; "
            "give the path of a readable, unencrypted PEM file"
        ) from None
    return context
