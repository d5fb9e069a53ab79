"""PostgreSQL values that Spark cannot hold (NaN, 1e45, infinity), which its driver would fail on or distort.

Columns of such types are fetched as text and converted in Spark, where a value that does not fit becomes a reject.
"""

from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DateType, DecimalType, StringType, TimestampType

from twinspark.connectors.postgres.client import Postgres, quote
from twinspark.spark.expressions import column
from twinspark.spark.versions.functions import try_cast

_NUMERIC, _MONEY, _DATE, _TIMESTAMP, _TIMESTAMPTZ, _TIME, _TIMETZ = 1700, 790, 1082, 1114, 1184, 1083, 1266
_TEXT, _CHAR, _VARCHAR = 25, 1042, 1043
_FIXED_TYPES: dict[int, DataType] = {
    _CHAR: StringType(),  # as text it loses its padding, which the server too ignores in a comparison
    _MONEY: DecimalType(19, 2),
    _DATE: DateType(),
    _TIMESTAMP: TimestampType(),
    _TIMESTAMPTZ: TimestampType(),
    _TIME: StringType(),
    _TIMETZ: StringType(),
}
_MAX_PRECISION, _OPEN_SCALE = 38, 18


@dataclass(frozen=True)
class PostgresColumn:
    name: str
    type_id: int
    converted_to: DataType | None  # None where Spark's own reading is right

    @property
    def is_plain_text(self) -> bool:
        return self.type_id in (_TEXT, _VARCHAR)

    @property
    def is_time(self) -> bool:
        return self.type_id in (_DATE, _TIMESTAMP, _TIMESTAMPTZ)

    @property
    def has_zone(self) -> bool:
        return self.type_id == _TIMESTAMPTZ

    @property
    def sql(self) -> str:
        return f"{quote(self.name)}::numeric" if self.type_id == _MONEY else quote(self.name)

    @property
    def fetched(self) -> str:
        return f"{self.sql}::text AS {quote(self.name)}" if self.converted_to else self.sql

    @property
    def value(self) -> Column:
        """Null where the fetched text does not fit."""
        text = column(self.name)
        if isinstance(self.converted_to, DecimalType):
            return F.when(~text.rlike(rf"\.\d{{{self.converted_to.scale}}}\d*[1-9]"), try_cast(text, self.converted_to))
        if isinstance(self.converted_to, DateType | TimestampType):
            return F.when(text.rlike(r"^\d{4}-") & ~text.endswith("BC"), try_cast(text, self.converted_to))
        return text

    @property
    def unfit_sql(self) -> str | None:
        """The server's test for a value that may be rejected."""
        if isinstance(self.converted_to, DecimalType):
            digits, scale = self.converted_to.precision - self.converted_to.scale, self.converted_to.scale
            return f"(NOT abs({self.sql}) < 1e{digits} OR {self.sql} <> round({self.sql}, {scale}))"
        if isinstance(self.converted_to, DateType | TimestampType):
            return f"{self.sql} NOT BETWEEN '0001-01-03' AND '9999-12-29'"
        return None


def describe(postgres: Postgres, relation: str) -> list[PostgresColumn]:
    with postgres.transaction() as cursor:
        cursor.execute(f"SELECT * FROM {relation} LIMIT 0")
        described = cursor.description or ()
        return [PostgresColumn(c.name, c.type_code, _conversion(c.type_code, c.precision, c.scale)) for c in described]


def _conversion(type_id: int, precision: int | None, scale: int | None) -> DataType | None:
    if type_id != _NUMERIC:
        return _FIXED_TYPES.get(type_id)
    if precision is None or scale is None or scale > precision:
        return DecimalType(_MAX_PRECISION, _OPEN_SCALE)
    return (
        DecimalType(precision, scale)
        if precision <= _MAX_PRECISION
        else DecimalType(_MAX_PRECISION, min(scale, _OPEN_SCALE))
    )
