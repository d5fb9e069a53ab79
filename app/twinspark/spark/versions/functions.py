"""What pyspark 3.5 lacks, or spells otherwise. Spark Connect is never used with it, so its JVM is at hand."""

from collections.abc import Sequence
from typing import Any

import pyspark
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructType, _parse_datatype_string
from pyspark.sql.utils import is_remote

from twinspark.spark.versions.installed import minor_version

_IS_SPARK_3 = minor_version(pyspark.__version__) == "3.5"


def try_cast(value: Column, kind: DataType | str) -> Column:
    """The value as that type, or null."""
    if not _IS_SPARK_3:
        return value.try_cast(kind)
    cast: Any = value.cast(kind)._jc
    jvm: Any = pyspark.SparkContext._jvm
    catalyst, plain = jvm.org.apache.spark.sql.catalyst.expressions, cast.expr()
    tried = catalyst.Cast(plain.child(), plain.dataType(), plain.timeZoneId(), catalyst.EvalMode.TRY())
    return Column(jvm.org.apache.spark.sql.Column(tried))


def frame_of_rows(spark: SparkSession, rows: Sequence[tuple[Any, ...]], schema: StructType) -> DataFrame:
    """Through Arrow, which starts no Python worker. pyspark 3.5 takes no table of Arrow's."""
    if _IS_SPARK_3:
        return spark.createDataFrame(rows, schema)
    import pyarrow
    from pyspark.sql.pandas.types import to_arrow_schema

    by_name = {name: [row[index] for row in rows] for index, name in enumerate(schema.names)}
    return spark.createDataFrame(pyarrow.table(by_name, to_arrow_schema(schema)), schema)


def as_utf8(raw: Column) -> Column:
    """Bytes as text, with the replacement character for those that are not UTF-8."""
    return F.decode(raw, "UTF-8") if _IS_SPARK_3 else F.make_valid_utf8(raw.cast("string"))


def settings_under(spark: SparkSession, prefix: str) -> dict[str, str]:
    if is_remote():
        return {name: value for name, value in spark.conf.getAll.items() if name.startswith(prefix)}
    # As one text, since Py4J would make a call for each setting. Spark 3.5's Python has no getAll.
    pairs = spark._jsparkSession.conf().getAll().mkString("\0").split("\0")
    return dict(pair.split(" -> ", 1) for pair in pairs if pair.startswith(prefix))


def parse_type(text: str) -> DataType:
    """Such as "id bigint, amount decimal(18,2)"."""
    return _parse_datatype_string(text) if _IS_SPARK_3 else DataType.fromDDL(text)


def condition_of(error: PySparkException | Any) -> str:
    """Spark's stable name for an error, in Python or in the JVM."""
    return (error.getErrorClass() if _IS_SPARK_3 else error.getCondition()) or ""


def raised_message(condition: str, parameters: Any, types: tuple[str, ...], message: str) -> str | None:
    """The text that `raise_error` was given, if that is what this error comes from."""
    if _IS_SPARK_3:
        return message if types[:1] == ("java.lang.RuntimeException",) else None
    return str(parameters["errorMessage"]) if condition == "USER_RAISED_EXCEPTION" else None


def start_hive_server(spark: SparkSession) -> None:
    jvm: Any = pyspark.SparkContext._jvm
    server = jvm.org.apache.spark.sql.hive.thriftserver.HiveThriftServer2
    if _IS_SPARK_3:
        server.startWithContext(spark._jsparkSession.sqlContext())
    else:
        server.startWithSparkSession(spark._jsparkSession, False)
