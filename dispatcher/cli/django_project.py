"""Lets `dispatcher` stand for `manage.py dispatcher`, so that both use one store and one broker."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module


def is_in_django_project() -> bool:
    """Whether DJANGO_SETTINGS_MODULE names settings that install our app."""
    if not os.environ.get("DJANGO_SETTINGS_MODULE"):
        return False
    if (folder := os.getcwd()) not in sys.path:
        sys.path.insert(0, folder)
    try:
        installed = import_module("django.conf").settings.INSTALLED_APPS
    except Exception:
        # A command that needs the project says why it fails to load.
        return False
    return any(app.startswith("dispatcher.django") for app in installed)


def run_as_management_command(arguments: Sequence[str]) -> None:
    management = import_module("django.core.management")
    management.execute_from_command_line(["manage.py", "dispatcher", *arguments])
