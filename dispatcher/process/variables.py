"""Gives commands' options their environment variables."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from dispatcher.common.environment import variable

# The other commands are typed by people, and a variable must not turn on their --yes or --prune.
_LONG_RUNNING = ("run", "worker", "web", "dev")
# These mean the same in every command, so one variable can also set them for all.
_SHARED = ("log-level", "log-json", "monitor-port", "monitor-host", "listeners")


def read_variables(command: Any) -> None:
    """Have a command, and those under it, take options from variables and their NAME_FILE."""
    for each in getattr(command, "commands", {}).values():
        read_variables(each)
    for parameter in command.params:
        if command.name in _LONG_RUNNING and not parameter.envvar:
            option = max(parameter.opts, key=len).lstrip("-")
            names = [f"{command.name}-{option}", *([option] if option in _SHARED else [])]
            names = [f"DISPATCHER_{name.upper().replace('-', '_')}" for name in names]
            parameter.envvar = names if len(names) > 1 else names[0]
        if names := parameter.envvar:
            is_list = parameter.multiple or parameter.nargs != 1
            parameter.value_from_envvar = partial(
                _value, [names] if isinstance(names, str) else names, is_list
            )


def _value(names: Sequence[str], is_list: bool, _: object) -> str | list[str] | None:
    for name in names:
        text = (variable(name) or "").strip()
        # For a service named dispatcher-web, Kubernetes sets DISPATCHER_WEB_PORT to tcp://HOST:PORT.
        if text and not (name.endswith("_PORT") and text.startswith("tcp://")):
            return re.findall(r"[^,\s]+", text) if is_list else text
    return None
