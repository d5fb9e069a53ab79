"""Which field of its topic each column of an INSERT goes to."""

from contextlib import suppress

from pyspark.sql import DataFrame
from pyspark.sql.types import NullType, StringType

from twinspark.config.settings import Settings
from twinspark.connectors.kafka.topic import Topic
from twinspark.connectors.kafka.writer import MESSAGE_KEY
from twinspark.display.text import plural
from twinspark.errors import NotFoundError, SchemaError, UsageError, did_you_mean
from twinspark.spark.expressions import column
from twinspark.tools.sql.statement import Insert
from twinspark.tools.sql.tables import TopicTable


def as_fields(frame: DataFrame, insert: Insert, settings: Settings, may_add_fields: bool) -> DataFrame:
    """Names the columns as the topic does, and reads text as the dates and times that it has."""
    types = {}
    with suppress(NotFoundError, SchemaError):  # a new or empty topic takes the columns as they come
        table = TopicTable(Topic(insert.topic, envelope="none"), settings, [])
        types = {f.name: f.dataType for f in table.schema(frame.sparkSession)}
    known = {name.lower(): name for name in [MESSAGE_KEY, *types]}
    names = insert.columns or _implied_names(frame.columns, insert, list(types))
    if len(names) != len(frame.columns):
        raise UsageError(f"the INSERT has {plural(len(frame.columns), 'value')} for the columns {', '.join(names)}.")
    # A plain JSON topic has no schema that would refuse a misspelt name.
    if types and not may_add_fields and (new := [name for name in names if name.lower() not in known]):
        raise SchemaError(
            f'topic "{insert.topic}" has no field "{new[0]}".{did_you_mean(new[0], types)}\nTo add it: --evolve-schema'
        )
    frame = frame.toDF(*(known.get(name.lower(), name) for name in names))
    times = {name: kind for name, kind in types.items() if kind.typeName().startswith(("date", "timestamp"))}
    texts = (field.name for field in frame.schema if isinstance(field.dataType, StringType | NullType))
    return frame.withColumns({name: column(name).cast(times[name]) for name in texts if name in times})


def _implied_names(selected: list[str], insert: Insert, fields: list[str]) -> list[str]:
    """The query's own names if all of them are fields, or else the fields in their order."""
    how = f"Name them: INSERT INTO {insert.topic}(a, b) ..."
    known = {MESSAGE_KEY, *map(str.lower, fields)}
    if insert.has_names and (not fields or {name.lower() for name in selected} <= known):
        return selected
    if not fields:
        raise NotFoundError(f'topic "{insert.topic}" has no known fields.\n{how}')
    for name, field in zip(selected, fields, strict=False):
        if insert.has_names and name.lower() in known - {field.lower()}:
            raise UsageError(f'by its position, the column "{name}" would go into the field "{field}".\n{how}')
    return fields
