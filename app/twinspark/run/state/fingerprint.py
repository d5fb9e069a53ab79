"""Describes a pipeline's logic, so that a checkpoint can refuse to go on with other logic.

The description is stored in checkpoints. It must not change with twinspark's version, with comments or with layout.
"""

import ast
import functools
import hashlib
import inspect
import os
import re
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time, timedelta, tzinfo
from numbers import Number
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any
from uuid import UUID

import pyspark
from pyspark.sql import Column
from pyspark.sql.types import DataType

from twinspark.compile.step import Step
from twinspark.model.baseline import Logic
from twinspark.run.state.imports import imported_by, is_platform
from twinspark.run.state.library_values import array_contents, path_contents, value_contents

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = str | bytes | Number | range | date | time | timedelta | tzinfo | UUID | None


@dataclass
class _Found:
    """In the functions described so far."""

    names: set[str] = field(default_factory=lambda: {"__call__"})
    texts: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)

    def add(self, code: CodeType) -> None:
        self.names.update(code.co_names)
        self.files.add(code.co_filename)
        for constant in code.co_consts:
            if isinstance(constant, str):
                self.texts.add(constant)
            elif isinstance(constant, CodeType):
                self.add(constant)

    def __len__(self) -> int:
        return len(self.names) + len(self.texts) + len(self.files)


def fingerprint(steps: Sequence[Any], with_columns: bool = True) -> str:
    """Spark words a Column differently from version to version, so across an upgrade they are left out."""
    return _digest(steps, with_columns, follows_imports=False)


def imports_fingerprint(steps: Sequence[Any]) -> str:
    """Also follows the steps into installed packages, into what a function imports as it runs, and into the values
    of libraries, such as an array or the file at a Path.
    """
    return _digest(steps, with_columns=False, follows_imports=True)


def logic_of(parts: Sequence[Any]) -> Logic:
    return Logic(fingerprint(parts), fingerprint(parts, False), imports_fingerprint(parts), pyspark.__version__)


def _digest(steps: Sequence[Any], with_columns: bool, follows_imports: bool) -> str:
    found, known = _Found(), 0
    while known < len(found):  # a function may use an attribute of something that was described before it
        known = len(found)
        description = _Describer(with_columns, follows_imports, found).describe(list(steps))
    return hashlib.sha256(repr(description).encode()).hexdigest()


class _Describer:
    def __init__(self, with_columns: bool, follows_imports: bool, found: _Found) -> None:
        self._with_columns, self._follows_imports = with_columns, follows_imports
        self._seen: set[int] = set()
        self._found = found
        self._open: set[int] = set()  # the library values that are being described. One may hold itself
        self._kept: list[object] = []  # so that no id in `_seen` is given to another object

    def _is_installed_library(self, file: str, module: str) -> bool:
        if not file.startswith(_LIBRARIES):
            return False
        return not self._follows_imports or is_platform(module)

    def describe(self, value: Any) -> Any:
        match value:
            case Step():
                return [value.name, self.describe(dict(sorted(_deciding_arguments(value).items())))]
            case Column():
                return str(value) if self._with_columns else "Column"
            case Mapping():
                return [[str(key), self.describe(item)] for key, item in value.items()]
            case list() | tuple():
                return [self.describe(item) for item in value]
            case set() | frozenset():
                return sorted(map(repr, map(self.describe, value)))
            case functools.partial():
                return self.describe([value.func, value.args, value.keywords])
            case FunctionType() | functools._lru_cache_wrapper():
                return self._function(value)
            case property():
                return self.describe(value.fget)
            case functools.cached_property():
                return self.describe(value.func)
            case DataType():
                return value.simpleString()
            case re.Pattern():
                return [value.pattern, value.flags]
        if isinstance(value, _PLAIN):
            return str(value)
        if inspect.ismethod(value):
            return self.describe([value.__func__, value.__self__])
        return self._object(value)

    def _object(self, value: Any) -> Any:
        """Of the user's own module, class or instance: the attributes whose names the functions so far have used."""
        owner = value if inspect.ismodule(value) or inspect.isclass(value) else type(value)
        file = getattr(inspect.getmodule(owner), "__file__", "") or ""
        name = owner.__name__ if inspect.ismodule(owner) else owner.__module__
        is_ours_or_pythons = name.partition(".")[0] in ("twinspark", *sys.stdlib_module_names)
        is_library = is_ours_or_pythons or self._is_installed_library(file, name)
        is_data = self._follows_imports and owner is not value and owner is not SimpleNamespace
        if is_data and id(value) not in self._open and (contents := self._contents(value, is_library)):
            self._kept.append(contents)
            self._open.add(id(value))
            described = self.describe(contents)
            self._open.remove(id(value))
            return described
        if id(value) in self._seen or (is_library and owner is not SimpleNamespace):
            return type(value).__name__
        self._seen.add(id(value))
        if owner is not value:
            return self.describe([_state(value), owner])
        members = ((name, getattr(member, "__func__", member)) for name, member in sorted(vars(owner).items()))
        used = {name: member for name, member in members if name in self._found.names}
        return self.describe([used, getattr(owner, "__bases__", ())])

    def _contents(self, value: Any, is_library: bool) -> list[Any] | None:
        if isinstance(value, os.PathLike):
            return path_contents(value, self._found.texts, self._found.files)
        return array_contents(value) or (value_contents(value) if is_library else None)

    def _function(self, function: Any) -> Any:
        """Its source, and the constants and helper functions that it uses."""
        function = inspect.unwrap(function)
        if id(function) in self._seen or not isinstance(function, FunctionType):
            return function.__name__
        module = str(function.__module__)
        if module.startswith("twinspark.") or self._is_installed_library(function.__code__.co_filename, module):
            return function.__name__
        self._seen.add(id(function))
        self._found.add(function.__code__)
        used = {
            name: function.__globals__[name]
            for name in sorted(set(_names(function.__code__)))
            if name in function.__globals__
        }
        if self._follows_imports:
            used |= imported_by(function)
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        return [_source(function), self.describe([used, closure, function.__defaults__, function.__kwdefaults__])]


def _deciding_arguments(step: Step) -> dict[str, Any]:
    """A lookup's source is a part of the logic. Its rows are not, and nor is how often they are read."""
    if step.name != "lookup":
        return step.arguments
    source = step.arguments["source"]
    described = [str(source), *(getattr(source, name, None) for name in ("steps", "selection"))]
    return {name: value for name, value in step.arguments.items() if name != "refresh"} | {"source": described}


def _state(instance: Any) -> dict[str, Any]:
    slots = (name for name, member in inspect.getmembers(type(instance)) if inspect.ismemberdescriptor(member))
    return getattr(instance, "__dict__", {}) | {name: getattr(instance, name, None) for name in slots}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _source(function: FunctionType) -> str:
    try:
        lines, _ = inspect.findsource(function)
        definitions = [
            node
            for node in ast.walk(ast.parse(textwrap.dedent("".join(lines))))
            if isinstance(node, ast.FunctionDef | ast.Lambda) and _first_line(node) == function.__code__.co_firstlineno
        ]
    except (OSError, SyntaxError):  # typed into a shell
        return repr(
            [
                function.__code__.co_code,
                [c for c in function.__code__.co_consts if isinstance(c, _PLAIN)],
                *_names(function.__code__),
            ]
        )
    for node in definitions:
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return "\n".join(map(ast.unparse, definitions))


def _first_line(node: ast.FunctionDef | ast.Lambda) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
