"""The sum by currency as it is usually written in PySpark: from_avro, and the Kafka source's default options.

Arguments: batch|warm|once|stream TOPIC KAFKA REGISTRY JARS [CASSANDRA TABLE CHECKPOINT]
"""

import json
import sys
import time
from urllib.request import urlopen

from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.avro.functions import from_avro

mode, topic, kafka, registry, jars, *sink = sys.argv[1:]
spark = (
    SparkSession.builder.master("local[2]")
    .config("spark.jars", jars)
    .config("spark.driver.memory", "2g")
    .config("spark.sql.shuffle.partitions", "2")
    .config("spark.ui.enabled", "false")
    .getOrCreate()
)


def payments(reader):
    with urlopen(f"{registry}/subjects/{topic}-value/versions/latest") as response:
        schema = json.load(response)["schema"]
    records = reader.format("kafka").options(
        **{"kafka.bootstrap.servers": kafka}, subscribe=topic, startingOffsets="earliest"
    )
    return records.load().select(from_avro(F.expr("substring(value, 6)"), schema).alias("p")).select("p.*")


def print_totals():
    started = time.perf_counter()
    rows = payments(spark.read).groupBy("currency").sum("amount").collect()
    totals = {currency: str(total) for currency, total in rows}
    print(json.dumps({"seconds": time.perf_counter() - started, "totals": totals}), flush=True)


def stream(cassandra, table, checkpoint):
    def write(totals, _):
        options = {"spark.cassandra.connection.host": cassandra, "keyspace": "bench", "table": table}
        totals.write.format("org.apache.spark.sql.cassandra").options(**options).mode("append").save()

    cleansed = payments(spark.readStream).withColumn("currency", F.upper(F.trim("currency")))
    complete = cleansed.where("currency != '' AND amount IS NOT NULL")
    totals = complete.groupBy("currency").agg(F.sum("amount").alias("agg_amount"))
    query = totals.writeStream.outputMode("update").option("checkpointLocation", checkpoint).foreachBatch(write)
    (query.trigger(availableNow=True) if mode == "once" else query).start().awaitTermination()


if mode == "batch":
    print_totals()
elif mode == "warm":
    for _ in sys.stdin:
        print_totals()
else:
    stream(*sink)
