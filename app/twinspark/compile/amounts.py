"""Finds the fields that steps or a query measure, so that a source reads them with room for fractions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlglot import exp

from twinspark.compile.sql_text import has_star, parsed
from twinspark.compile.step import Step
from twinspark.model.field_use import FieldUse, InfersTypes
from twinspark.model.source import Reader, Transform

# A fraction in an operand of these is a fraction in the result. Other functions may insist on a whole number.
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Paren, exp.Coalesce, exp.Greatest, exp.Least, exp.Abs)
_OF_FIRST_OPERAND = (exp.Round, exp.Cast, exp.Nullif, exp.Max, exp.Min, exp.Window)
_Measures = Mapping[str, type[exp.Expr]]  # by their option in steps.aggregate
_TOTALS: _Measures = {"sum": exp.Sum, "avg": exp.Avg, "percentile": exp.Quantile}
_EXTREMES: _Measures = {"min": exp.Min, "max": exp.Max}


def prepare_amounts(reader: Reader, steps: Sequence[Transform]) -> None:
    """Call it before `read`, with the reader's own steps too."""
    if isinstance(reader, InfersTypes):
        reader.use_fields(FieldUse(_measured(steps, _TOTALS), _measured(steps, _EXTREMES), _text_of(steps)))


def use_by_query(query: exp.Expr, text: str) -> FieldUse:
    added_up, compared = (frozenset(_measured_in(query, measures, set())) for measures in (_TOTALS, _EXTREMES))
    return FieldUse(added_up, compared, None if has_star(query) else text.lower())


def _measured(steps: Sequence[Transform], measures: _Measures) -> frozenset[str]:
    """The source's fields that go into these measures."""
    names: set[str] = set()
    for step in reversed([step for step in steps if isinstance(step, Step)]):
        given = step.arguments
        if step.name == "aggregate":
            listed = (name for option in measures for name in _names(given.get(option) or ()))
            names = {_last_part(name.rpartition(":")[0] or name) for name in listed}
        elif step.name == "fill_mean":
            names |= {_last_part(name) for name in given.get("names", ())}
        elif step.name == "rename":
            names |= {_last_part(old) for old, new in given["names"].items() if new.lower() in names}
        elif step.name == "derive" and given["name"].lower() in names:
            names |= {*_operands(parsed(given["expression"]))}
        elif step.name == "sql":
            names = _measured_in(parsed(given["query"]), measures, names)
    return frozenset(names)


def _measured_in(query: exp.Expr, measures: _Measures, results: set[str]) -> set[str]:
    """The operands of its measures, and of those of its `results` that are measured later."""
    names = results | {name for found in query.find_all(*measures.values()) for name in _operands(found.this)}
    for alias in query.find_all(exp.Alias):  # outer queries come first
        if alias.alias.lower() in names:
            names |= {*_operands(alias.this)}
    return names


def _text_of(steps: Sequence[Transform]) -> str | None:
    """The arguments of the steps up to the aggregate, if they name every field that can reach it."""
    texts: list[str | None] = []
    for step in steps:
        if not isinstance(step, Step) or step.name in ("custom", "sql"):
            return None
        texts += _texts(list(step.arguments.values()))
        if step.name == "aggregate":
            return None if None in texts else " ".join(map(str, texts)).lower()
    return None


def _names(given: str | Iterable[str]) -> Iterable[str]:
    return [given] if isinstance(given, str) else given


def _operands(node: exp.Expr | None) -> Iterator[str]:
    if isinstance(node, exp.Column | exp.Dot):
        yield node.name.lower()
    elif isinstance(node, _OF_FIRST_OPERAND):
        yield from _operands(node.this)
    elif isinstance(node, _ARITHMETIC):
        yield from (name for child in node.iter_expressions() for name in _operands(child))
    elif isinstance(node, exp.Case | exp.If):
        outcomes = [*node.args.get("ifs", []), *map(node.args.get, ("true", "false", "default"))]
        yield from (name for outcome in outcomes for name in _operands(outcome))


def _last_part(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _texts(value: Any) -> Iterator[str | None]:
    if isinstance(value, list | tuple | Mapping):
        yield from (text for item in value for text in _texts(item))
    else:
        yield None if callable(value) else str(value)
