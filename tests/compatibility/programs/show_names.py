"""Print, as JSON, each public name with its parameters, and each command with its options."""

import importlib
import inspect
import json
import typing

import typer

from dispatcher.cli.app import app

names = {}


def parameters(value):
    try:
        found = list(inspect.signature(value).parameters.values())
    except (TypeError, ValueError):
        return {}
    if found and typing.get_origin(last := found[-1].annotation) is typing.Unpack:
        options = typing.get_args(last)[0]
        for name in options.__annotations__:
            default = inspect.Parameter.empty if name in options.__required_keys__ else None
            found.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
    return {
        each.name: {
            "position": place if each.kind <= each.POSITIONAL_OR_KEYWORD else None,
            "required": each.default is each.empty,
        }
        for place, each in enumerate(found)
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def add_export(module, name):
    value = getattr(importlib.import_module(module), name)
    names[f"{module}:{name}"] = parameters(value)
    if inspect.isclass(value):
        declared = [field for base in value.__mro__ for field in inspect.get_annotations(base)]
        for member in {*dir(value), *declared}:
            if not member.startswith("_"):
                names[f"{module}:{name}.{member}"] = parameters(getattr(value, member, None))


def add_command(path, command):
    names[path] = {}
    for parameter in command.params:
        for option in [*parameter.opts, *parameter.secondary_opts]:
            if option.startswith("-"):
                names[f"{path} {option}"] = {}
    for name, subcommand in getattr(command, "commands", {}).items():
        add_command(f"{path} {name}", subcommand)


for package in ("dispatcher", "consumers", "dispatcher.testing", "dispatcher.web"):
    for export in importlib.import_module(package).__all__:
        add_export(package, export)
add_export("dispatcher.metrics", "scheduler_registry")
add_command("dispatcher", typer.main.get_command(app))
print(json.dumps(names))
