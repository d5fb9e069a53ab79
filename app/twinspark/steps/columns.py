"""Steps that choose, name and make columns."""

from collections.abc import Mapping
from dataclasses import replace

from pyspark.sql import functions as F

from twinspark.compile.flow import Flow
from twinspark.compile.step import Expression, Trait, step_that, traced
from twinspark.compile.user_code import apply_function
from twinspark.spark.expressions import column, columns
from twinspark.spark.hidden_columns import hidden

_MOVES = Trait.ONLY_MOVES_COLUMNS | Trait.NEVER_REJECTS


@step_that(_MOVES | Trait.KEEPS_ONLY_NAMED)
def select(flow: Flow, *names: str) -> None:
    """Keeps these columns, in this order. A nested field `a.b` becomes the column `a_b`.

    The other columns are in no later reject.
    """
    fields = [flow.field(name) for name in names]
    flow.redact_rejects({*flow.columns} - {field.name for field in fields}, earlier_too=not flow.has_checked)
    flow.has_chosen_columns = True
    _project(flow, {field.name: field.path for field in fields})


@step_that(_MOVES | Trait.REMOVES_NAMED, no_inputs=["names"])
def drop(flow: Flow, *names: str, missing_ok: bool = False) -> None:
    """Removes these columns, from all rejects too. One that is not there is an error, unless `missing_ok`."""
    present = {name.lower() for name in flow.columns}
    dropped = {_top_level(flow, name) for name in names if not missing_ok or name.lower() in present}
    flow.redact_rejects(dropped, earlier_too=True)
    _project(flow, {name: (name,) for name in flow.columns if name not in dropped})


@step_that(_MOVES, writes=lambda given: given["names"].values())
def rename(flow: Flow, names: Mapping[str, str]) -> None:
    """Renames columns: `rename({"old": "new"})`."""
    new_names = {_top_level(flow, old): new for old, new in names.items()}
    renamed = [new_names.get(name, name) for name in flow.columns]
    if len({name.lower() for name in renamed}) < len(renamed):
        flow.fail(f"two columns would have one name: {', '.join(renamed)}")
    _project(flow, {new: (old,) for new, old in zip(renamed, flow.columns, strict=True)})


@step_that(Trait.NEVER_REJECTS, no_inputs=["name"], writes=lambda given: [given["name"]])
def derive(flow: Flow, name: str, expression: Expression) -> None:
    """Adds or replaces a column: `derive("day", "to_date(measured_at)")`."""
    derived, replaced = traced(flow, expression), [each for each in flow.columns if each.lower() == name.lower()]
    # Only a function's plan is rewritten: to count the rows that explode makes, or to round a product once.
    if derived.trace.effect == "multiplies" or derived.trace.rounds_twice:
        apply_function(flow, lambda frame: frame.withColumn(name, derived.value))
    else:
        flow.assign(name, derived.value, derived.inputs)
        if replaced:
            flow.redact_rejects(replaced)


@step_that(Trait.NEVER_REJECTS, no_inputs=["into", "separator"], writes=lambda given: [given["into"]])
def join_columns(flow: Flow, *names: str, into: str, separator: str = " ") -> None:
    """Joins columns as text. The result is null if any of them is."""
    parts = [part for name in names for part in (F.lit(separator), flow.field(name).value.cast("string"))]
    flow.assign(into, F.concat(*parts[1:]), [flow.field(name).path[0] for name in names])


def _is_in(path: str, outer: str) -> bool:
    return path == outer or path.startswith(f"{outer}.")


def _top_level(flow: Flow, name: str) -> str:
    top, *inner = flow.field(name).path
    if inner:
        flow.fail(f'"{name}" is a nested field. Make it a column first, with select or derive.')
    return top


def _project(flow: Flow, paths: Mapping[str, tuple[str, ...]]) -> None:
    """Makes each path a column, and follows the grouping and changing columns to their new names."""
    flow.grain = flow.grain.renamed({name: path[0] for name, path in paths.items()})
    if any(len(path) > 1 and name in (flow.grain.key or ()) for name, path in paths.items()):
        flow.grain = replace(flow.grain, key=None)  # a part of a key is no key
    flow.earlier_names = {
        name: {path[0], *flow.earlier_names.get(path[0], ())} for name, path in paths.items() if len(path) == 1
    }
    moved = {".".join(path): name for name, path in paths.items()}
    flow.ciphertext = {
        name + secret[len(old) :] for secret in flow.ciphertext for old, name in moved.items() if _is_in(secret, old)
    }
    kept = [
        (column(path[0]) if len(path) == 1 else flow.field(".".join(path)).value).alias(name)
        for name, path in paths.items()
    ]
    flow.frame = flow.frame.select(*kept, *columns(hidden(flow.frame)))
