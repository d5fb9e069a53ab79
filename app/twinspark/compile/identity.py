"""A record's identity, as columns that are equal for equal values, whatever types the two sources give them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twinspark.compile.constraints import Constraints
from twinspark.compile.event_time import as_timestamp
from twinspark.compile.flow import Flow
from twinspark.compile.values import MONEY
from twinspark.model.counts import Outcome
from twinspark.model.coverage import FOREVER
from twinspark.model.identity import DAY, SECOND, Identity
from twinspark.spark.expressions import column, from_json, is_nested, to_json
from twinspark.spark.versions.functions import try_cast

STEP = "the match with history"
IN_HISTORY = Outcome(STEP, "duplicates")
RECENT_ID, RECENT_VALUES, RECENT_TIME = "__recent_id", "__recent_values", "__recent_time"
_UUID = r"(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_TIMES = (T.TimestampType, T.TimestampNTZType, T.DateType)


def is_time(kind: T.DataType) -> bool:
    return isinstance(kind, _TIMES)


def compared_as(*kinds: T.DataType) -> str:
    if nested := next(filter(is_nested, kinds), None):
        return nested.json()
    is_number = any(isinstance(kind, T.NumericType) for kind in kinds)
    return "time" if any(map(is_time, kinds)) else "number" if is_number else "text"


def _scratch(frame: DataFrame) -> Flow:
    """What is done to it leaves the real flow as it is."""
    return Flow(frame, Constraints(), None)


def time_of(frame: DataFrame, name: str | None, zone: str, formats: Sequence[str] = ()) -> Column:
    """In microseconds, or null where it cannot be read."""
    if name is None:
        return F.lit(None).cast("long")
    flow = _scratch(frame)
    flow.step = STEP
    return F.unix_micros(as_timestamp(flow, flow.field(name), list(formats), zone, optional=True))


def event_time_of(frame: DataFrame, identity: Identity) -> Column:
    return time_of(frame, identity.time, identity.zone, identity.formats)


def key_of(frame: DataFrame, identity: Identity) -> Column:
    """Text, or null where every part is missing."""
    parts = []
    for name, kind in identity.key.items():
        field = _scratch(frame).field(name)
        text = to_json(field.value) if is_nested(field.type) else F.rtrim(field.value.cast("string"))
        if isinstance(field.type, T.BinaryType):
            text = F.hex(field.value)
        elif kind.startswith("{"):  # a table has it as JSON, in a spelling of its own
            wrapper = {
                "type": "struct",
                "fields": [{"name": "key", "type": json.loads(kind), "nullable": True, "metadata": {}}],
            }
            text = to_json(
                from_json(F.concat(F.lit('{"key":'), text, F.lit("}")), T.StructType.fromJson(wrapper))["key"]
            )
        elif kind == "time":  # one source may keep only whole seconds
            text = F.floor(time_of(frame, name, identity.zone) / SECOND).cast("string")
        elif kind == "number":  # text such as 007 meets the number 7, and 7.0 does too
            if isinstance(field.type, T.DoubleType | T.FloatType):
                text = F.coalesce(try_cast(text, MONEY).cast("string"), text)
            text = F.regexp_replace(F.trim(text), r"^0+(?=\d)|\.0*$|(\.\d*[1-9])0+$", "$1")
        else:  # a database spells a UUID in lower case
            text = F.when(text.rlike(_UUID), F.lower(text)).otherwise(text)
        parts.append(F.nullif(text, F.lit("")))
    return F.when(F.coalesce(*parts).isNotNull(), to_json(F.array(*parts))) if parts else F.lit("")


def values_of(frame: DataFrame, identity: Identity) -> Column:
    """A hash of the other columns."""
    present = {name.lower() for name in frame.columns}
    values = []
    for name in identity.others:
        text = column(name).cast("string") if name in present else F.lit(None).cast("string")
        values.append(F.coalesce(try_cast(text, MONEY).cast("string"), F.lower(F.trim(text)), F.lit("")))
    return F.xxhash64(F.lit(0), *values)


def moment_of_match(time: Column, identity: Identity) -> Column:
    """Equal for times that the coarser source cannot tell apart."""
    if not identity.has_time:
        return F.lit(0).cast("long")
    if identity.precision == DAY:
        time = F.unix_micros(F.from_utc_timestamp(F.timestamp_micros(time), identity.zone))
    return time - F.pmod(time, F.lit(identity.precision))


def recent_id(key: Column, time: Column, identity: Identity) -> Column:
    return F.concat(key, F.lit("@"), moment_of_match(time, identity).cast("string"))


@dataclass(frozen=True)
class Matching:
    """What the matching asks of one source's records on their way through the steps."""

    identity: Identity
    is_history: bool = False
    # For records after a baseline's cut, as `Overlap` has them:
    recent: DataFrame | None = None
    recent_from: int = -FOREVER

    def apply(self, flow: Flow) -> None:
        identity, flow.step = self.identity, STEP
        # A record that cannot be recognised might count twice. `deduplicate` rejects such records by itself.
        if identity.time and (identity.by == "time" or (identity.has_time and identity.is_users_own)):
            as_timestamp(flow, flow.field(identity.time), identity.formats, identity.zone, optional=False)
        if identity.is_users_own and identity.key and not self.is_history:
            flow.reject_where(F.when(key_of(flow.frame, identity).isNull(), f"{' and '.join(identity.key)} is missing"))
        if self.recent_from > -FOREVER:
            time = event_time_of(flow.frame, identity)
            flow.keep_where(F.coalesce(time >= self.recent_from, F.lit(True)), "late")
        if self.recent is not None:
            frame = flow.frame
            own = recent_id(key_of(frame, identity), event_time_of(frame, identity), identity)
            is_same = F.array_contains(RECENT_VALUES, values_of(frame, identity)) if identity.has_time else F.lit(True)
            flow.frame, is_new = frame.join(self.recent, own == F.col(RECENT_ID), "left"), F.col(RECENT_ID).isNull()
            if identity.by != "time":  # where two equal records are two payments, one row may stand for only one
                flow.keep_where(is_new | ~is_same, "duplicates")
            flow.keep_where(is_new, "late")  # only a batch can tell a corrected record from another of its time
            flow.frame = flow.frame.drop(*self.recent.columns)
