"""Lists what a program can depend on, a line for each name, argument and flag.

Run under the released commit, this prints surface.txt.
"""

import dataclasses
import importlib
import inspect
import typing

import click

import twinspark
from twinspark.cli import main

SAMPLES = ["PAYMENT_SCHEMA", "READING_SCHEMA", "payments", "produce", "readings"]


def public_objects():
    modules = {name: importlib.import_module(f"twinspark.{name}") for name in ("errors", "load", "stack", "steps")}
    names = {name: getattr(module, "__all__", None) for name, module in modules.items()}
    names["errors"] = [name for name in vars(modules["errors"]) if name.endswith("Error")]
    modules["samples"], names["samples"] = importlib.import_module("twinspark.samples"), SAMPLES
    yield from ((name, getattr(twinspark, name)) for name in twinspark.__all__)
    yield from ((f"{path}.{name}", getattr(modules[path], name)) for path in modules for name in names[path])
    # These have no import path of their own, but calls return them.
    result = typing.get_type_hints(twinspark.Result)
    yield "Result.counts", result["counts"]
    yield "Result.rejects[]", typing.get_args(result["rejects"])[0]
    yield "verify()", typing.get_type_hints(twinspark.verify)["return"]
    yield "Stream.progress", typing.get_type_hints(twinspark.Stream.progress.fget)["return"]


def arguments(path, function):
    """A new argument must have a default, so the required ones stand on one line."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name[0] != "_"]
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    yield f"{path} requires ({', '.join(each.name for each in named if each.default is each.empty)})"
    for position, each in enumerate(parameters):
        place = f" at {position}" if each.kind in (each.POSITIONAL_OR_KEYWORD, each.VAR_POSITIONAL) else ""
        has_default = each.default is not each.empty and not callable(each.default)
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        yield f"{path} takes {stars}{each.name}{place}" + (f" = {each.default!r}" if has_default else "")


def python_lines(path, value):
    yield path
    if inspect.isclass(value) and issubclass(value, Exception):
        yield from (f"{path} is a {base.__name__}" for base in value.__mro__[1:-2])
    elif inspect.isclass(value):
        yield from arguments(path, value)
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for name in sorted({*fields, *dir(value)}):
            if not name.startswith("_"):
                yield f"{path}.{name}"
                if inspect.isfunction(member := getattr(value, name, None)):
                    yield from arguments(f"{path}.{name}", member)
    elif callable(value):
        yield from arguments(path, value)


def command_lines(path, command):
    yield path
    yield f"{path} requires ({', '.join(each.opts[0] for each in command.params if each.required)})"
    for option in (each for each in command.params if isinstance(each, click.Option)):
        kind = "a flag" if option.is_flag else "repeatable" if option.multiple else "a value"
        default = f" = {option.default}" if isinstance(option.default, str | int) else ""
        yield f"{path} {option.opts[0]} is {kind}{default}"
        yield from (f"{path} {option.opts[0]} {choice}" for choice in getattr(option.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(f"{path} {name}", command.get_command(context, name))


def surface():
    lines = [line for path, value in public_objects() for line in python_lines(path, value)]
    return [*lines, *command_lines("$ twinspark", main)]


if __name__ == "__main__":
    print("\n".join(surface()))
