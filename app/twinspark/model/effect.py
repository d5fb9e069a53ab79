"""What a step does to rows, and what the rows stand for after it."""

import enum
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

# Each allows what those before it do: a step that multiplies rows may also drop some.
Effect = Literal["keeps", "drops", "multiplies", "combines"]
OTHER_ROWS = "*"  # among a column's inputs: it depends on other rows than its own, as a total does


class Operator(str, enum.Enum):
    """What one of Spark's operators does. Operator.java sorts them into these."""

    KEEPS = "KEEPS"
    FILTERS = "FILTERS"
    DEDUPLICATES = "DEDUPLICATES"
    EXPANDS = "EXPANDS"
    JOINS = "JOINS"
    SORTS_OR_LIMITS = "SORTS_OR_LIMITS"
    WINDOW_FUNCTION = "WINDOW_FUNCTION"
    AGGREGATES = "AGGREGATES"
    FUNCTION_OF_GROUP = "FUNCTION_OF_GROUP"
    UNKNOWN = "UNKNOWN"


_COMBINING = (Operator.AGGREGATES, Operator.FUNCTION_OF_GROUP)


@dataclass(frozen=True)
class Trace:
    """What a user's function, SQL or expression does with its input, as its plan shows."""

    operators: tuple[Operator, ...]  # from the first applied to the last
    reads: int  # how often it reads the input. None of the plan is known if it has taken the rows out of Spark
    inputs: Mapping[str, Collection[str]]  # for each result column, the input columns that it depends on
    unchanged: Collection[str]  # the columns that it passes on as they are
    selects_by: Collection[str]  # the input columns that decide which rows come out
    is_countable: bool = True  # all its rows pass one place before any are combined
    rounds_twice: bool = False  # it rounds a product of decimals that Spark has rounded already
    adds_rows: bool = False  # it unites the input with other rows
    reads_a_stream: bool = False  # beside its input
    groups: Sequence[Collection[str]] = ()  # for each expression that it groups by, the results that show it as it is

    def has(self, *operators: Operator) -> bool:
        return any(operator in self.operators for operator in operators)

    @property
    def is_understood(self) -> bool:
        return self.reads > 0 and not self.has(Operator.UNKNOWN)

    @property
    def before_combining(self) -> "Trace":
        """The part that sees single rows."""
        end = next((at for at, operator in enumerate(self.operators) if operator in _COMBINING), None)
        return replace(self, operators=self.operators[:end])

    @property
    def effect(self) -> Effect:
        if self.has(*_COMBINING):
            return "combines"
        if not self.is_understood or self.has(Operator.EXPANDS, Operator.JOINS):
            return "multiplies"
        return "drops" if self.has(Operator.FILTERS, Operator.DEDUPLICATES, Operator.SORTS_OR_LIMITS) else "keeps"

    @property
    def reads_each_row_once(self) -> bool:
        """A sort reads its input twice, and a limit only in part."""
        return self.reads == 1 and not self.before_combining.has(Operator.SORTS_OR_LIMITS, Operator.UNKNOWN)


@dataclass(frozen=True)
class Grain:
    """What one row stands for: a record, a record with a filled value, a window's total, or an all-time total."""

    kind: Literal["records", "filled", "windows", "totals"] = "records"
    step: str = ""  # the one that combined the records
    key: tuple[str, ...] | None = None  # the grouping columns, where they are known
    window_start: str | None = None  # the column that says which window a row is of
    is_key_unique: bool = True  # false once a step may have changed or repeated a key
    groups: tuple[frozenset[str], ...] = ()  # for each thing that it groups by, the columns that still show it
    changing: frozenset[str] = frozenset()  # the columns that a later record can change
    never_emptied: frozenset[str] = frozenset()  # those of them that keep a value once they have one

    @property
    def is_aggregate(self) -> bool:
        return self.kind in ("windows", "totals")

    def can_change(self, inputs: Collection[str]) -> bool:
        """Whether a later record can change a value that is computed from these columns."""
        return OTHER_ROWS in inputs or not self.changing.isdisjoint(inputs)

    def with_column(self, name: str, inputs: Collection[str]) -> "Grain":
        return replace(
            self,
            window_start=None if name == self.window_start else self.window_start,
            is_key_unique=self.is_key_unique and name not in (self.key or ()),
            groups=tuple(group - {name} for group in self.groups),
            changing=self.changing | {name} if self.can_change(inputs) else self.changing - {name},
            never_emptied=self.never_emptied - {name},
        )

    def renamed(self, sources: Mapping[str, str]) -> "Grain":
        """`sources` has the old name of each column that is left."""
        new_names = {old: new for new, old in reversed(list(sources.items()))}
        has_key = self.key is not None and set(self.key) <= new_names.keys()
        return replace(
            self,
            window_start=new_names.get(self.window_start or ""),
            key=tuple(new_names[name] for name in self.key or ()) if has_key else None,
            groups=tuple(frozenset(new for new, old in sources.items() if old in group) for group in self.groups),
            changing=frozenset(new for new, old in sources.items() if old in self.changing),
            never_emptied=frozenset(new for new, old in sources.items() if old in self.never_emptied),
        )

    def after(self, trace: Trace, effect: Effect) -> "Grain":
        """After a user's step that does not combine rows."""
        key = set(self.key or ())
        changing = frozenset(name for name, inputs in trace.inputs.items() if self.can_change(inputs))
        return replace(
            self,
            window_start=self.window_start if self.window_start in trace.unchanged else None,
            key=self.key if key <= trace.inputs.keys() else None,
            is_key_unique=self.is_key_unique and effect != "multiplies" and key <= set(trace.unchanged),
            groups=tuple(group & set(trace.unchanged) for group in self.groups),
            changing=changing,
            never_emptied=self.never_emptied & set(trace.unchanged),
        )
