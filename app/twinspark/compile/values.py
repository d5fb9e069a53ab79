"""Conversions that lose no digit unseen."""

from decimal import Decimal

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DecimalType, FloatType, IntegralType

from twinspark.compile.fields import Field
from twinspark.spark.versions.functions import try_cast

MONEY = DecimalType(38, 18)
Sentinel = str | int | float | Decimal


def convert(field: Field, target: DataType) -> Column:
    """The value as `target`, or null."""
    # As a double, the float 0.1 is 0.10000000149.
    is_float = isinstance(field.type, FloatType) and not isinstance(target, IntegralType)
    return try_cast(field.value.cast("string") if is_float else field.value, target)


def is_sentinel(field: Field, sentinel: Sentinel) -> Column:
    """Never null. A number matches however it is spelled: -200 matches "-200.0"."""
    if isinstance(sentinel, str):
        return field.value.cast("string").eqNullSafe(sentinel)
    return convert(field, MONEY).eqNullSafe(F.lit(str(sentinel)).cast(MONEY))
