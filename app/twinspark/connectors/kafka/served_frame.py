"""The table that a topic of results stands for, found in Spark, so that the topic may be of any size."""

import json

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from twinspark.connectors.kafka.client import Kafka, TopicOffsets
from twinspark.connectors.kafka.served import PIPELINE_HEADER, RANK_HEADER
from twinspark.spark.parking import unsplit_if_few
from twinspark.spark.rows import ROWS_FETCHED_AT_ONCE
from twinspark.spark.versions.functions import as_utf8, try_cast

_READER_OPTIONS = {
    "includeHeaders": "true",
    "kafka.isolation.level": "read_committed",
    "kafka.allow.auto.create.topics": "false",
    "kafka.default.api.timeout.ms": "15000",
    "kafka.request.timeout.ms": "15000",
    "kafka.fetch.max.wait.ms": "10",
    "kafkaConsumer.pollTimeoutMs": "30000",
    "fetchOffset.numRetries": "1",
}


def served_records(spark: SparkSession, kafka: Kafka, topic: str, offsets: TopicOffsets) -> DataFrame:
    """The `key`, `value`, `partition`, `rank` and `pipeline` of each key's winner, unless that is a tombstone.

    A record with no rank replaces what came before it, and is replaced by what comes after. The topic is not empty.
    """
    end = {partition: offset for partition, offset in offsets.end.items() if offset > offsets.first[partition]}
    places = {"assign": json.dumps({topic: list(end)}), "endingOffsets": json.dumps({topic: end})}
    records = spark.read.format("kafka").options(**_READER_OPTIONS | kafka.spark_options() | places).load()
    records = unsplit_if_few(records, offsets.size).where(F.length("key") > 0)
    rank = F.when(_header(RANK_HEADER).rlike(r"^\d+$"), try_cast(_header(RANK_HEADER), "long"))
    notes = rank.alias("rank"), _header(PIPELINE_HEADER).alias("pipeline")
    records = records.select("key", "value", "partition", "offset", "timestamp", *notes)

    of_key = Window.partitionBy("key")
    # Offsets order the records of one partition. A key moves to another only when the topic gets more of them.
    began = F.min("timestamp").over(Window.partitionBy("key", "partition")).alias("began")
    records = records.repartition("key") if offsets.size > ROWS_FETCHED_AT_ONCE else records
    records = records.withColumn("order", F.struct(began, "partition", "offset"))
    records = records.withColumn("unranked", F.max(F.when(F.col("rank").isNull(), F.col("order"))).over(of_key))
    standing = records.where(F.col("unranked").isNull() | (F.col("order") >= F.col("unranked")))
    place = F.row_number().over(of_key.orderBy(F.desc_nulls_last("rank"), F.desc("order")))
    winners = standing.withColumn("place", place).where((F.col("place") == 1) & (F.length("value") > 0))
    return winners.select("key", "value", "partition", "rank", "pipeline")


def _header(name: str) -> Column:
    named = F.filter("headers", lambda each: each["key"] == name)
    return as_utf8(F.try_element_at(named, F.lit(-1))["value"])
