"""What happens when Django starts."""

import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.management import CommandError
from django.core.signals import setting_changed
from django.db import connections
from django.db.models.signals import pre_migrate

from dispatcher.common.errors import DispatcherError, InvalidInput
from dispatcher.django.checks import check_settings
from dispatcher.django.integration import integration
from dispatcher.handlers import framework


class DispatcherConfig(AppConfig):
    name = "dispatcher.django"
    label = "dispatcher"
    verbose_name = "Dispatcher"

    def ready(self) -> None:
        framework.current = integration
        import_module("dispatcher.django.connections")
        checks.register(check_settings)
        setting_changed.connect(_on_setting_changed)
        # The store comes first, so that a data migration can enqueue.
        pre_migrate.connect(_migrate_store, sender=self)
        # The system check reports bad settings.
        with suppress(InvalidInput):
            _share_sqlite(integration.settings.database)


def _share_sqlite(alias: str | None) -> None:
    """A transaction that reads and then writes fails at once if a scheduler wrote in between."""
    if alias is not None and connections[alias].vendor == "sqlite":
        connections.settings[alias]["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")


def _on_setting_changed(setting: str, **_: Any) -> None:
    if setting == "DISPATCHER":
        integration.forget_settings()


def _migrate_store(using: str, verbosity: int, stdout: Any = None, **_: Any) -> None:
    def say(line: str) -> None:
        if verbosity:
            (stdout or sys.stdout).write(f"  {line}\n")

    try:
        integration.migrate(using, say)
    except DispatcherError as error:
        raise CommandError(str(error)) from None
