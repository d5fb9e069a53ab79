"""How columns are fitted to a schema or table that exists already."""

from collections.abc import Iterable, Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.errors import DataError, SchemaError, did_you_mean
from twinspark.model.sink import Writer
from twinspark.spark.expressions import column, failure, is_nested, text_of, to_json
from twinspark.spark.keys import with_placeholders
from twinspark.spark.versions.functions import try_cast

_UUID = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_TIMES = T.DateType | T.TimestampType | T.TimestampNTZType


class FittingWriter(Writer):
    def match_names(self, names: Iterable[str], existing: Iterable[str], advice: str) -> dict[str, str]:
        """Each column's name in the sink: its own, or else the only one that differs just in case."""
        existing = list(existing)
        matched: dict[str, str] = {}
        for name in names:
            similar = [name] if name in existing else [other for other in existing if other.lower() == name.lower()]
            if len(similar) != 1 or similar[0] in matched.values():
                raise SchemaError(
                    f'{self.name} has no column "{name}".{did_you_mean(name, existing)}\n'
                    f"Its columns: {', '.join(existing)}\n{advice}"
                )
            matched[name] = similar[0]
        return matched

    def refuse_other_key(self, wanted: Sequence[str], existing: Sequence[Sequence[str]]) -> None:
        if not any(set(wanted) == set(key) for key in existing):
            has = f"is keyed by ({', '.join(existing[0])})" if existing else "has no primary key"
            raise SchemaError(
                f"{self.name} {has}, but the rows are keyed by ({', '.join(wanted)}).\n"
                "Write to another table, or give it that key."
            )

    def fitted(
        self, field: T.StructField, wanted: T.DataType | None, type_name: str, is_key: bool, value: Column | None = None
    ) -> Column:
        """The column as the table's type, with no digit lost. `wanted` is None for a type that cannot be written."""
        value, have = column(field.name) if value is None else value, field.dataType
        if isinstance(wanted, T.StringType) and not isinstance(have, T.BinaryType):
            text = to_json(value) if is_nested(have) else value.cast("string")
            if is_key and type_name.endswith("uuid"):
                advice = '", which is no UUID in lower case with dashes. Two spellings of one would share a row.'
                doubt = failure(DataError, text_of(f'cannot write to {self.name}: key {field.name} is "', text, advice))
                return F.when(text.rlike(_UUID), text).otherwise(doubt)
            return with_placeholders(text) if is_key else text
        if is_key:
            null_key = failure(DataError, F.lit(f"cannot write to {self.name}: a row's key {field.name} is null."))
            value = F.coalesce(value, null_key)
        if have == wanted:
            return value
        are_numbers = isinstance(have, T.NumericType) and isinstance(wanted, T.NumericType)
        if wanted is None or not (are_numbers or (isinstance(have, _TIMES) and isinstance(wanted, _TIMES))):
            raise SchemaError(
                f'column "{field.name}" is {have.simpleString()}, but in {self.name} it is {type_name}.\n'
                "Cast it in a step, or write to another table."
            )
        if isinstance(wanted, T.DoubleType | T.FloatType):
            return value.cast(wanted)
        converted = try_cast(value, wanted)
        loss = text_of(f"cannot write to {self.name}: {field.name} is ", value, f", which {type_name} cannot hold.")
        return F.when(try_cast(converted, have).eqNullSafe(value), converted).otherwise(failure(DataError, loss))
