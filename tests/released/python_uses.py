"""Follows a program's uses of twinspark through main's modules, signatures and annotations, without running it."""

import ast
import importlib
import inspect
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args, get_origin

import twinspark

_LACKING = object()
# The calls that take `**options`, and those that they hand them to.
_HANDED_TO = {"run_stream": ["Stream"], "aggregate": ["aggregation", "run_batch"]}


@dataclass(frozen=True)
class Known:
    """What an expression stands for: `value` itself, or with `is_instance` some object of that type."""

    path: str  # as a user would write it
    value: Any
    is_instance: bool = False


def _instance(path, annotation, owner):
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, vars(sys.modules[owner.__module__]))
        except NameError:  # imported only for the type checker, as pyspark's types are
            return None
    kind = get_args(annotation)[0] if get_origin(annotation) is list else annotation
    is_ours = getattr(kind, "__module__", "").startswith("twinspark")
    return Known(path, annotation, is_instance=True) if is_ours else None


def _sets(kind, name):
    """Whether a method of the class gives its objects this attribute."""
    is_ours = kind.__module__.startswith("twinspark")
    return is_ours and re.search(rf"\bself\.{name}\b[^=\n(]* = ", inspect.getsource(kind))


def takes(function, keyword):
    parameter = inspect.signature(function).parameters.get(keyword)
    if parameter and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return True
    return any(takes(getattr(twinspark, each), keyword) for each in _HANDED_TO.get(function.__name__, ()))


def binds(function, positional, keywords):
    """An unknown keyword is left out, as `takes` reports it."""
    try:
        inspect.signature(function).bind(*range(positional), **{each: 0 for each in keywords if takes(function, each)})
    except TypeError:
        return False
    return True


class Uses(ast.NodeVisitor):
    """`found` has each use, with whether main allows it. A visit returns what its node stands for, if that is known."""

    def __init__(self, names=()):
        self.names, self.found = dict(names), []
        self.has_whole_calls = True  # a sentence may leave arguments out

    def follow(self, source):
        self.visit(ast.parse(source))
        return self

    def _module(self, path):
        try:
            module = importlib.import_module(path)
        except ImportError:
            module = None
        self.found.append((path, module is not None))
        return module and Known(path, module)

    def member(self, base, name):
        path, owner = f"{base.path}.{name}".removeprefix("twinspark."), base.value
        value = getattr(owner, name, _LACKING)
        if inspect.ismodule(owner) and value is _LACKING:
            with suppress(ImportError):
                value = importlib.import_module(f"{owner.__name__}.{name}")
        for each in getattr(owner, "__mro__", ()):
            if annotation := inspect.get_annotations(each).get(name):
                self.found.append((path, True))
                return _instance(path, annotation, each)
            if value is _LACKING and _sets(each, name):
                self.found.append((path, True))
                return None
        self.found.append((path, value is not _LACKING))
        if isinstance(value, property):
            return _instance(path, inspect.signature(value.fget).return_annotation, value.fget)
        if base.is_instance and inspect.isfunction(value):
            value = value.__get__(object())  # so that its signature has no `self`
        return None if value is _LACKING else Known(path, value)

    def _bind(self, target, known):
        if isinstance(target, ast.Name):
            self.names[target.id] = known
        else:
            self.visit(target)

    def visit_Import(self, node):
        for each in node.names:
            if each.name == "twinspark":
                self.names[each.asname or each.name] = self._module(each.name)

    def visit_ImportFrom(self, node):
        if node.module.partition(".")[0] == "twinspark" and (module := self._module(node.module)):
            self.names |= {each.asname or each.name: self.member(module, each.name) for each in node.names}

    def visit_Name(self, node):
        return self.names.get(node.id) if isinstance(node.ctx, ast.Load) else None

    def visit_Attribute(self, node):
        base = self.visit(node.value)
        is_read = base and isinstance(node.ctx, ast.Load) and get_origin(base.value) is not list
        return self.member(base, node.attr) if is_read else None

    def visit_Call(self, node):
        for each in [*node.args, *node.keywords]:
            self.visit(each)
        called = self.visit(node.func)
        if called is None or called.is_instance or not callable(called.value):
            return None
        path, function, keywords = called.path, called.value, [each.arg for each in node.keywords]
        self.found += [(f"{path}({each}=)", takes(function, each)) for each in keywords]
        if self.has_whole_calls:
            spelled = ", ".join([*"_" * len(node.args), *(f"{each}=_" for each in keywords)])
            self.found.append((f"{path}({spelled})", binds(function, len(node.args), keywords)))
        returned = function if inspect.isclass(function) else inspect.signature(function).return_annotation
        return _instance(f"{path}()", returned, function)

    def visit_Assign(self, node):
        self._bind(node.targets[0], self.visit(node.value))

    def visit_withitem(self, node):
        if known := self.visit(node.context_expr):
            self.member(known, "__enter__")
        if node.optional_vars:
            self._bind(node.optional_vars, known)

    def visit_comprehension(self, node):
        items = self.visit(node.iter)
        is_list = items and get_origin(items.value) is list
        self._bind(node.target, Known(f"{items.path}[]", get_args(items.value)[0], True) if is_list else None)
        for each in node.ifs:
            self.visit(each)

    def visit_ListComp(self, node):
        for each in [*node.generators, node.elt]:
            self.visit(each)

    visit_GeneratorExp = visit_SetComp = visit_ListComp

    def visit_ClassDef(self, node):
        """A connector of the user's own, whose methods twinspark calls."""
        base = next(filter(None, map(self.visit, node.bases)), None)
        methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
        if base is None:
            self.generic_visit(node)
            return
        own = {each.name for each in methods}
        self.found.append((f"class {node.name}({base.path})", base.value.__abstractmethods__ <= own))
        attributes = [each for each in ast.walk(node) if isinstance(each, ast.Attribute)]
        own |= {each.attr for each in attributes if isinstance(each.ctx, ast.Store)}
        inherited = Known(base.path, base.value, is_instance=True)
        for each in attributes:
            owner = ast.unparse(each.value)
            if owner == "super()" or (owner == "self" and each.attr not in own):
                each.value = ast.Name("inherited", ast.Load())
        self.names["inherited"] = inherited
        for method in methods:
            if not method.name.startswith("_"):
                self.overrides(inherited, method.name, [each.arg for each in method.args.args[1:]])
        self.generic_visit(node)

    def overrides(self, base, name, arguments):
        """twinspark may pass all that its own method takes, so an override must take as many."""
        if method := self.member(base, name):
            is_alike = len(inspect.signature(method.value).parameters) == len(arguments)
            self.found.append((f"{method.path}({', '.join(arguments)})", is_alike))
