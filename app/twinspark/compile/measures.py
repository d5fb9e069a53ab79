"""What an aggregate computes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from twinspark.compile import sketches
from twinspark.compile.fields import Field
from twinspark.compile.flow import Flow
from twinspark.errors import UsageError
from twinspark.model.units import as_list


@dataclass(frozen=True)
class Measure:
    function: str
    field: Field | None  # None for the count of rows
    name: str
    rank: float = 0  # of a percentile

    @property
    def is_sketched(self) -> bool:
        return self.function in sketches.FUNCTIONS


def find_measures(flow: Flow, arguments: Mapping[str, Any]) -> list[Measure]:
    def measure(function: str, given: str, prefix: str, rank: float = 0) -> Measure:
        is_renamed = ":" in given and given not in flow.columns
        source, _, name = given.rpartition(":") if is_renamed else (given, "", "")
        field = flow.field(source)
        return Measure(function, field, name or f"{prefix}_{field.name}", rank)

    measures = [
        measure(how, given, how) for how in ("sum", "avg", "min", "max") for given in as_list(arguments.get(how, ()))
    ]
    if count := arguments.get("count"):
        measures.append(Measure("count", None, count if isinstance(count, str) else "count"))
    how = "count_distinct"
    measures += [measure(how, given, how) for given in as_list(arguments.get(how, ()))]
    if not isinstance(percentiles := arguments.get("percentile") or {}, Mapping):
        raise UsageError('percentile= gives each column its share, as in percentile={"amount": 0.95}.')
    for given, ranks in percentiles.items():
        for rank in ranks if isinstance(ranks, list | tuple) else [ranks]:
            measures.append(measure("percentile", given, sketches.percentile_prefix(rank), float(rank)))
    if not measures:
        raise UsageError("there is nothing to compute. Ask for a sum, avg, min, max, count or percentile.")
    return measures
