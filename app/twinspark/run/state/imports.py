"""Which code a step's fingerprint follows beyond the files of the job itself."""

import dis
import functools
import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from types import CodeType, FunctionType, ModuleType

_SURELY_PLATFORM = {"twinspark", "pyspark", "py4j", "pandas", "numpy", "pyarrow", *sys.stdlib_module_names}


def is_platform(module: str) -> bool:
    """Python, twinspark and what twinspark needs. An upgrade of these is no change of a pipeline's logic."""
    package = module.partition(".")[0]
    return package in _SURELY_PLATFORM or package in _packages_of_requirements()


@functools.cache
def _packages_of_requirements() -> set[str]:
    needed, waiting = set(), ["twinspark"]
    while waiting:
        if (name := _normal(waiting.pop())) not in needed:
            needed.add(name)
            with suppress(metadata.PackageNotFoundError):
                lines = (line for line in metadata.requires(name) or () if "extra ==" not in line)
                waiting += [re.split(r"[^\w.-]", line)[0] for line in lines]
    return {
        package for package, owners in metadata.packages_distributions().items() if needed & {*map(_normal, owners)}
    }


def _normal(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def imported_by(function: FunctionType) -> dict[str, ModuleType]:
    """The modules that import statements inside the function name."""
    modules = {}
    for name in _imports(function.__code__):
        # One that fails here may be meant for the executors, or for a branch that is never taken.
        with suppress(ImportError, TypeError):
            if name.startswith(".") or not is_platform(name):
                modules[f"import {name}"] = importlib.import_module(name, function.__globals__.get("__package__"))
    return modules


def _imports(code: CodeType) -> Iterator[str]:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, members, statement in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if statement.opname == "IMPORT_NAME":
            yield (module := "." * level.argval + statement.argval)
            yield from (f"{module}{'.' if statement.argval else ''}{member}" for member in members.argval or ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports(constant)
