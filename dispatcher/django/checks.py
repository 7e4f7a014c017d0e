"""Django's system checks of our settings."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core import checks
from django.db import connections

from dispatcher.broker import open_broker
from dispatcher.common.errors import InvalidInput
from dispatcher.django.settings import KEYS, read_settings
from dispatcher.protocol.topology import Namespace

_ELSEWHERE = 'name another alias as DISPATCHER["DATABASE"], or a URL as DISPATCHER["DB"]'


def unusable_because(alias: str) -> str | None:
    """Say why one of Django's databases cannot hold the store, if it can't."""
    connection = connections[alias]
    if connection.vendor not in ("postgresql", "sqlite"):
        return (
            f"the database {alias!r} is {connection.display_name}, and Dispatcher's store needs "
            f"PostgreSQL or SQLite; {_ELSEWHERE}"
        )
    if connection.vendor == "postgresql" and find_spec("psycopg") is None:
        return "Dispatcher's store needs psycopg 3; install Dispatcher with its `postgres` extra"
    return None


def check_settings(**_: Any) -> Iterator[Any]:
    try:
        given = read_settings()
        Namespace.configured(given.namespace)
        if given.broker is not None:
            open_broker(given.broker)
        given.retentions()
    except InvalidInput as error:
        yield checks.Error(str(error), id="dispatcher.E001")
        return
    for key in KEYS:
        value = getattr(settings, name := f"DISPATCHER_{key}", None)
        # A project may keep a value under such a name, and then pass it on.
        if value and key not in getattr(settings, "DISPATCHER", {}) and value != os.getenv(name):
            message = f'the setting {name} has no effect; write DISPATCHER = {{"{key}": ...}}'
            yield checks.Error(message, id="dispatcher.E005")
    if given.database is not None and (problem := unusable_because(given.database)):
        yield checks.Error(problem, id="dispatcher.E002")
    if os.environ.get("DISPATCHER_DB") not in (None, "", given.db):
        yield checks.Warning(
            "DISPATCHER_DB is set, but Django's settings name the store; "
            'unset it, or give its value as DISPATCHER["DB"]',
            id="dispatcher.W001",
        )
