"""Cleansing and aggregation. Each step is written once, for batches and streams, and is a DataFrame function too."""

from twinspark.compile.step import Step
from twinspark.steps.aggregation import aggregate
from twinspark.steps.checks import check, drop_incomplete, filter, in_range, required
from twinspark.steps.columns import derive, drop, join_columns, rename, select
from twinspark.steps.duplicates import deduplicate
from twinspark.steps.fill import fill_mean
from twinspark.steps.lookups import lookup
from twinspark.steps.times import parse_timestamp
from twinspark.steps.user_code import custom, sql
from twinspark.steps.values import cast, lower, null_if, trim, upper

__all__ = [
    "Step",
    "aggregate",
    "cast",
    "check",
    "custom",
    "deduplicate",
    "derive",
    "drop",
    "drop_incomplete",
    "fill_mean",
    "filter",
    "in_range",
    "join_columns",
    "lookup",
    "lower",
    "null_if",
    "parse_timestamp",
    "rename",
    "required",
    "select",
    "sql",
    "trim",
    "upper",
]
