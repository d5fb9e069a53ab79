"""Finds the amounts that steps or a query measure: to read them with room for fractions, and to weigh the rejects."""

from collections.abc import Iterator, Mapping, Sequence

from sqlglot import exp

from twinspark.compile.flow import Flow
from twinspark.compile.mentions import named_by, query_of, text_up_to_aggregate, wording_of
from twinspark.compile.sql_text import has_star, parsed, summed_in
from twinspark.compile.step import Step, Trait, has_trait
from twinspark.model.field_use import FieldUse, InfersTypes
from twinspark.model.source import Reader, Transform
from twinspark.model.units import as_list

# A fraction in an operand of these is a fraction in the result. Other functions may insist on a whole number.
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Paren, exp.Coalesce, exp.Greatest, exp.Least, exp.Abs)
_OF_FIRST_OPERAND = (exp.Round, exp.Cast, exp.Nullif, exp.Max, exp.Min, exp.Window)
_Measures = Mapping[str, type[exp.Expr]]  # by their option in steps.aggregate
_TOTALS: _Measures = {"sum": exp.Sum, "avg": exp.Avg, "percentile": exp.Quantile}
_EXTREMES: _Measures = {"min": exp.Min, "max": exp.Max}
# An amount is likelier a decimal than the whole number or the text that a condition tests.
_LIKELIEST_FIRST = ["decimal", "double", "float", "derived", "long", "integer"]


def prepare_amounts(reader: Reader, steps: Sequence[Transform]) -> None:
    """Call it before `read`, with the reader's own steps too."""
    if isinstance(reader, InfersTypes):
        reader.use_fields(FieldUse(_measured(steps, _TOTALS), _measured(steps, _EXTREMES), text_up_to_aggregate(steps)))


def use_by_query(query: exp.Expr, text: str) -> FieldUse:
    added_up, compared = (frozenset(_measured_in(query, measures, set())) for measures in (_TOTALS, _EXTREMES))
    return FieldUse(added_up, compared, None if has_star(query) else text.lower())


def sums_of(step: Transform) -> list[str]:
    """The columns of its own input that a step adds up."""
    if query := query_of(step):
        return summed_in(query)
    return _listed(step, "sum") if isinstance(step, Step) and has_trait(step, Trait.AGGREGATES) else []


def may_sum(steps: Sequence[Transform]) -> bool:
    return any(map(sums_of, steps))


def summed_columns(flow: Flow, steps: Sequence[Transform]) -> list[str]:
    """What the first step with a sum adds up. A column that steps derive is traced back to the source's amount."""
    for at, step in enumerate(steps):
        if names := sums_of(step):
            before = [each for each in steps[:at] if isinstance(each, Step)]
            return list(dict.fromkeys(_traced_back(flow, name, before) for name in names))
    return []


def amounts_to_come(flow: Flow) -> list[str]:
    """The columns that the next aggregate sums, and that no step before it can change or pass over."""
    for at, step in enumerate(flow.steps_to_come):
        if has_trait(step, Trait.AGGREGATES):
            names = [name for name in sums_of(step) if name in flow.columns]
            return [name for name in names if not any(named_by(each, [name]) for each in flow.steps_to_come[:at])]
        if has_trait(step, Trait.USERS_OWN | Trait.PASSES_OVER_ROWS):
            break
    return []


def _listed(aggregate: Step, option: str) -> list[str]:
    """Without the names that `amount:total` gives the results."""
    return [name.rpartition(":")[0] or name for name in as_list(aggregate.arguments.get(option) or ())]


def _traced_back(flow: Flow, name: str, steps: Sequence[Step]) -> str:
    """The one likeliest column of the source, where `_measured` finds all that may be."""
    for at, step in reversed(list(enumerate(steps))):
        if step.name == "rename":
            name = next((old for old, new in step.arguments["names"].items() if new.lower() == name.lower()), name)
        elif step.name == "derive" and name.lower() in step.writes:
            kinds = {each: flow.field(each).type.typeName() for each in flow.columns}
            made = [each.arguments["name"] for each in steps[:at] if each.name == "derive"]
            kinds |= {each: "derived" for each in made if each not in kinds}
            inputs = named_by(step, [each for each, kind in kinds.items() if kind in _LIKELIEST_FIRST])
            text = wording_of(step, "expression").lower()
            inputs.sort(key=lambda each: text.find(each.lower()))  # the first is likelier, as in amount - fee
            name = min(inputs, key=lambda each: _LIKELIEST_FIRST.index(kinds[each]), default=name)
    return name


def _measured(steps: Sequence[Transform], measures: _Measures) -> frozenset[str]:
    """The source's fields that go into these measures."""
    names: set[str] = set()
    for step in reversed([step for step in steps if isinstance(step, Step)]):
        given = step.arguments
        if has_trait(step, Trait.AGGREGATES):
            names = {_last_part(name) for option in measures for name in _listed(step, option)}
        elif step.name == "fill_mean":
            names |= {_last_part(name) for name in given.get("names", ())}
        elif step.name == "rename":
            names |= {_last_part(old) for old, new in given["names"].items() if new.lower() in names}
        elif step.name == "derive" and step.writes & names:
            names |= {*_operands(parsed(given["expression"]))}
        elif query := query_of(step):
            names = _measured_in(parsed(query), measures, names)
    return frozenset(names)


def _measured_in(query: exp.Expr, measures: _Measures, results: set[str]) -> set[str]:
    """The operands of its measures, and of those of its `results` that are measured later."""
    names = results | {name for found in query.find_all(*measures.values()) for name in _operands(found.this)}
    for alias in query.find_all(exp.Alias):  # outer queries come first
        if alias.alias.lower() in names:
            names |= {*_operands(alias.this)}
    return names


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
