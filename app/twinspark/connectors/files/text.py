"""CSV and JSON Lines, through Spark's readers. A line that cannot be read is rejected, and no number is a double."""

from collections.abc import Callable, Collection

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DecimalType, LongType, StringType, StructField, StructType

from twinspark.errors import DataError, SchemaError
from twinspark.model.column_names import match_names
from twinspark.model.field_use import FieldUse
from twinspark.spark.expressions import column, row_as_origin, text_of
from twinspark.spark.hidden_columns import DROPPED_BY, ORIGIN, REASON
from twinspark.spark.versions.functions import try_cast

Load = Callable[[StructType | None], DataFrame]
_LINE = "_corrupt_record"
OPTIONS = {
    # Without enforceSchema=false, a file whose columns are in another order would be read by position.
    "csv": {"header": "true", "multiLine": "true", "escape": '"', "enforceSchema": "false", "columnPruning": "false"},
    "json": {"prefersDecimal": "true"},
}
_TYPES = {
    r"[+-]?(0|[1-9]\d{0,17})": "bigint",  # not 007, whose zeros would be lost
    r"[+-]?((0|[1-9]\d{0,17})|(0|[1-9]\d{0,19})?\.\d{1,18}|\d(\.\d{1,9})?[eE]-0?\d)": "decimal(38,18)",
    r"\d{4}-\d\d-\d\d": "date",
}


def read_text(load: Load, kind: str, given_schema: StructType | None, label: str) -> DataFrame:
    """`load` reads the files with a schema, or with the one that Spark finds."""
    found = given_schema or load(None).schema
    fields = [each for each in found if each.name != _LINE]
    _refuse_other_dialect([each.name for each in fields], kind, label)
    # Spark would read "12,50" as 1250, and round 1.005.
    decimals = {each.name: each.dataType for each in fields if isinstance(each.dataType, DecimalType)}
    as_read = [StructField(each.name, StringType()) if each.name in decimals else each for each in fields]
    frame = load(StructType([*as_read, StructField(_LINE, StringType())]))
    names = [name for name in frame.columns if name != _LINE]
    texts = [column(each.name) for each in fields if isinstance(each.dataType, StringType)]
    problem = "does not have the header's columns, or their types" if kind == "csv" else "is no JSON object that fits"
    reason = F.coalesce(
        F.when(F.col(_LINE).isNotNull(), f"the line {problem}"),
        # Spark puts this character for bytes that it cannot decode.
        F.when(F.concat_ws("", *texts).contains("\ufffd"), 'the line is not UTF-8. Give options={"encoding": ...}'),
        *(_unless_exact(name, wanted) for name, wanted in decimals.items()),
        # Spark refuses a query that uses no column but the unread line.
        F.when(F.length(column(fields[0].name).cast("string")) < 0, ""),
    )
    origin = row_as_origin(frame.drop(_LINE))
    origin = origin.withField("value", F.coalesce(F.col(_LINE).cast("binary"), origin["value"]))
    frame = frame.withColumns({DROPPED_BY: F.when(reason.isNotNull(), 0), REASON: reason, ORIGIN: origin})
    is_inferred = kind == "csv" and given_schema is None
    types = _types(frame, [each.name for each in fields]) if is_inferred else decimals
    values = (try_cast(F.trim(column(name)), types[name]) if name in types else column(name) for name in names)
    return frame.select(
        *(v.alias(name.strip()) for v, name in zip(values, names, strict=True)), DROPPED_BY, REASON, ORIGIN
    )


def read_by_header(load: Load, wanted: StructType, in_folders: Collection[str], label: str) -> DataFrame:
    """The schema's columns of a CSV file, in which `Payment ID` is `payment_id`, as it is for `twinspark load`."""
    header, own = load(None).columns, [name for name in wanted.names if name not in in_folders]
    _refuse_other_dialect(header, "csv", label)
    matches = match_names(header, own)
    if absent := [name for name in own if name not in matches.values()]:
        raise SchemaError(
            f'schema= names "{absent[0]}", and the header of {label} has: {", ".join(header)}.\n'
            'Use those names or, if the file has no header: options={"header": False}'
        )
    as_saved = [
        StructField(name, wanted[matches[name]].dataType if name in matches else StringType()) for name in header
    ]
    rows = read_text(load, "csv", StructType(as_saved), label)
    saved_as = {field: name.strip() for name, field in matches.items()} | {name: name for name in in_folders}
    return rows.select(
        *(column(saved_as[name]).alias(name) for name in [*own, *in_folders]), DROPPED_BY, REASON, ORIGIN
    )


def with_room_for_fractions(rows: DataFrame, use: FieldUse, in_folders: Collection[str]) -> DataFrame:
    """An amount's type becomes that of a new table's column, which must also hold the amounts of later files."""

    def needs_room(name: str, kind: DataType) -> bool:
        if isinstance(kind, DecimalType):  # not by its name alone: Spark rounds the product of two wide decimals
            return use.adds_up([name]) and kind.scale <= 18 and kind.precision - kind.scale <= 20
        return isinstance(kind, LongType) and use.is_amount([name])

    names = [each.name for each in rows.schema if needs_room(each.name, each.dataType)]
    return rows.withColumns({name: column(name).cast("decimal(38,18)") for name in names if name not in in_folders})


def _unless_exact(name: str, wanted: DecimalType) -> Column:
    text = F.nullif(F.trim(column(name)), F.lit(""))
    value, finest = try_cast(text, wanted), DecimalType(38, max(wanted.scale, 18))
    is_unfit = text.isNotNull() & (value.isNull() | (try_cast(value, finest) != try_cast(text, finest)))
    return F.when(is_unfit, text_of(f'{name} is "', text, f'", which is not a {wanted.simpleString()}'))


def refuse_open_quote(lines: DataFrame, rows: DataFrame, quote: str) -> None:
    """Spark would take all the lines after it for one value. `lines` has the files as plain text."""
    quotes = F.length("value") - F.length(F.replace(F.col("value"), F.lit(quote), F.lit("")))
    odd = lines.groupBy(F.col("_metadata.file_path")).agg((F.sum(quotes) % 2).alias("odd")).where("odd = 1").take(1)
    # A lone quote inside a value, as in 5" disk, is harmless.
    if odd and rows.where(F.col(ORIGIN)["value"].cast("string").rlike(r"\\n|\n.")).take(1):
        raise DataError(f"{odd[0][0]} leaves a quote open.\nClose it, and double each quote inside a quoted value.")


def _refuse_other_dialect(names: list[str], kind: str, label: str) -> None:
    if not names:
        advice = '\nFor one JSON array, give options={"multiLine": True}.' if kind == "json" else ""
        raise SchemaError(f"{label} has no {'header' if kind == 'csv' else 'line with a JSON object'}.{advice}")
    if any("\0" in name or "\ufffd" in name for name in names):
        raise SchemaError(f'{label} is not UTF-8.\nName its encoding, as in options={{"encoding": "UTF-16"}}.')
    if kind == "csv" and len(names) == 1 and (others := [mark for mark in ";\t|" if mark in names[0]]):
        raise SchemaError(f"{label} is not separated by commas.\nGive options={{'sep': {others[0]!r}}}.")


def _types(frame: DataFrame, names: list[str]) -> dict[str, str]:
    """A column takes a type only if every one of its values has it."""

    def has_only(name: str, pattern: str, kind: str) -> Column:
        text = F.nullif(F.trim(column(name)), F.lit(""))
        return F.bool_and(F.when(text.isNotNull(), text.rlike(f"^({pattern})$") & try_cast(text, kind).isNotNull()))

    choices = [(name, pattern, kind) for name in names for pattern, kind in _TYPES.items()]
    fits = frame.where(F.col(DROPPED_BY).isNull()).agg(*(has_only(*each) for each in choices)).collect()[0]
    return {name: kind for (name, _, kind), does in reversed(list(zip(choices, fits, strict=True))) if does}
