"""Distinct counts and percentiles, in state of a bounded size that can be merged.

A Theta sketch keeps the smallest hashes of the values, so it is the same whatever their order. A KLL sketch throws
values away by chance, so two runs may give different estimates.
"""

from decimal import Decimal

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.compile.fields import Field
from twinspark.compile.values import MONEY, convert
from twinspark.errors import UsageError
from twinspark.spark.calls import call_jvm
from twinspark.spark.expressions import is_nested, to_json

FUNCTIONS = ("count_distinct", "percentile")
_RANK_ERROR = 0.0014  # of a KLL sketch of the size in Sketches.java, with 99% confidence


def percentile_prefix(rank: float) -> str:
    """p95 for 0.95, and p99_9 for 0.999."""
    if isinstance(rank, bool) or not isinstance(rank, int | float | Decimal) or not 0 <= rank <= 1:
        raise UsageError(f"a percentile is a number from 0 to 1, such as 0.95, and not {rank!r}.")
    return "p" + format((Decimal(str(rank)) * 100).normalize(), "f").replace(".", "_")


def identity_of(field: Field) -> Column:
    """Text that is equal for equal values, though history and the topic may give them different types."""
    text = to_json(field.value) if is_nested(field.type) else field.value.cast("string")
    if isinstance(field.type, T.FractionalType):
        text = F.coalesce(F.regexp_replace(convert(field, MONEY).cast("string"), r"\.?0*$", ""), text)
    return F.concat(F.lit("="), F.hex(field.value) if isinstance(field.type, T.BinaryType) else text)  # never empty


def register_functions(spark: SparkSession) -> None:
    call_jvm(spark, "twinspark.functions.Sketches")


def sketch(function: str, values: Column, sketches: Column | None = None) -> Column:
    """The aggregate of single values, and of the sketches that earlier runs have left."""
    earlier = F.lit(None).cast("binary") if sketches is None else sketches
    return F.call_udf(f"twinspark_{function}_sketch", values, earlier)


def distinct_count(theta: Column) -> Column:
    return F.call_udf("twinspark_count_distinct", theta)


def percentile(kll: Column, rank: float, shift: int) -> Column:
    """The least value that at least this share of the values do not exceed."""
    shifted = min(1.0, max(0.0, rank + shift * 2 * _RANK_ERROR))
    return F.call_udf("twinspark_percentile", kll, F.lit(float(rank)), F.lit(shifted))
