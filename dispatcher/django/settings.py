"""Reads the `DISPATCHER` setting."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from os import PathLike
from typing import Any

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS

from dispatcher.common.errors import InvalidInput, a_type, did_you_mean, refuse_unknown, short_repr
from dispatcher.common.times import parse_duration


@dataclass(frozen=True)
class Settings:
    # This is an alias in DATABASES. It is None if `db` names a store of its own instead.
    database: str | None = DEFAULT_DB_ALIAS
    db: str | PathLike[str] | None = None
    schema: str | None = None
    broker: str | None = None
    namespace: str | None = None
    retention: str | timedelta | None = None
    failed_retention: str | timedelta | None = None
    modules: tuple[str, ...] = ()

    def retentions(self) -> dict[str, timedelta]:
        """Return those that are set, by their keys in `DISPATCHER`."""
        given = {"RETENTION": self.retention, "FAILED_RETENTION": self.failed_retention}
        return {
            key: parse_duration(value, f"DISPATCHER[{key!r}]")
            for key, value in given.items()
            if value is not None
        }


KEYS = [field.name.upper() for field in fields(Settings)]
_TYPES: dict[str, Any] = {
    "DB": str | PathLike,
    "RETENTION": str | timedelta,
    "FAILED_RETENTION": str | timedelta,
    "MODULES": list | tuple,
}


def read_settings() -> Settings:
    given = getattr(settings, "DISPATCHER", {})
    if not isinstance(given, Mapping):
        raise InvalidInput('DISPATCHER is not a dict; write it as {"BROKER": "amqp://..."}')
    refuse_unknown(given, KEYS, "key in DISPATCHER:")
    # A value is often read from an environment variable that is not set.
    values = {key: value for key, value in given.items() if value not in (None, "")}
    for key, value in values.items():
        if not isinstance(value, _TYPES.get(key, str)):
            wanted = "a list of modules' names" if key == "MODULES" else "text"
            raise InvalidInput(f"DISPATCHER[{key!r}] is {a_type(value)}; give {wanted}")
    values["MODULES"] = tuple(map(str, values.get("MODULES", ())))
    alias = values.get("DATABASE")
    if "DB" in values:
        if alias is not None:
            raise InvalidInput("DISPATCHER has both DB and DATABASE; keep one of them")
        if values["DB"] in settings.DATABASES:
            raise InvalidInput(f"DISPATCHER['DB'] is the alias {values['DB']!r}; use 'DATABASE'")
        values["DATABASE"] = None
    elif alias is not None and alias not in settings.DATABASES:
        hint = did_you_mean(alias, settings.DATABASES) or "; give an alias, or give a URL as 'DB'"
        # A URL that was put here by mistake may hold a password.
        shown = "a URL" if "://" in alias else short_repr(alias)
        raise InvalidInput(f"DISPATCHER['DATABASE'] is {shown}, which is not in DATABASES{hint}")
    return Settings(**{key.lower(): value for key, value in values.items()})
