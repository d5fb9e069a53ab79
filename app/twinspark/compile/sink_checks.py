"""Rejects the records that a sink could not hold, while they can still be told apart."""

from collections.abc import Callable, Iterable

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from twinspark.compile.fields import Field
from twinspark.compile.flow import Flow
from twinspark.model.sink import Writer
from twinspark.spark.expressions import text_of
from twinspark.spark.keys import PLACEHOLDERS


def check_grouping_keys(flow: Flow, names: Iterable[str]) -> None:
    _check(flow, names, lambda writer, name: True)


def check_all_columns(flow: Flow) -> None:
    def is_key(writer: Writer, name: str) -> bool:
        return writer.mode == "upserts" and name.lower() in map(str.lower, writer.key or writer.existing_key)

    _check(flow, flow.columns, is_key)


def _check(flow: Flow, names: Iterable[str], is_key: Callable[[Writer, str], bool]) -> None:
    writers, reasons = flow.constraints.writers, []
    for field in map(flow.field, names if writers else ()):
        if keyed := [writer for writer in writers if is_key(writer, field.name)]:
            reasons.append(_missing_key(field, any(writer.mode == "upserts" for writer in keyed)))
        reasons += [writer.reject_reason(field.name, field.value, field.type, writer in keyed) for writer in writers]
    if given := [reason for reason in reasons if reason is not None]:
        flow.reject_where(F.coalesce(*given))


def _missing_key(key: Field, is_in_table: bool) -> Column | None:
    if isinstance(key.type, StringType):
        reason = text_of(f'key {key.name} is "', key.value, '", which stands for a missing key')
        return F.when(key.value.isin(*PLACEHOLDERS), reason)
    return F.when(key.value.isNull(), f"key {key.name} is null") if is_in_table else None
